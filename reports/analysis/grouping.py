"""What may be averaged and what may be compared.

A scope is one set of data. In it, a series is the seeds of one model, and a condition is one
attack with one budget and one set of settings on the same images.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from reports.analysis.facts import hidden_model_facts, model_facts, without_prefix
from reports.analysis.statistics import extra_survivors, mean
from reports.model.palette import BUILT_IN, Style, style_of
from reports.records import CLEAN, WORST_CASE, Data, Model, Result, TransferMatrix
from reports.records.collection import Collection
from reports.records.sealed import digest
from reports.text import NORMS, budget, differing, file_names, flattened, one_line

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

ATTACK_ORDER = (CLEAN, WORST_CASE, "fgsm", "bim", "mim", "pgd", "mora", "mora-mt", "autoattack")
SUITE_ORDER = ("standard", "fast")


@dataclass(eq=False)
class Series:
    models: list[Model]
    style: Style
    detail: str = ""
    """What tells it from the others of its scope."""

    @property
    def first(self) -> Model:
        return self.models[0]

    @property
    def label(self) -> str:
        return one_line(self.first.label)

    @property
    def name(self) -> str:
        return f"{self.label} ({self.detail})" if self.detail else self.label


@dataclass(eq=False)
class Condition:
    first: Result
    results: dict[Series, list[Result]]
    """A result for each seed that has one."""
    detail: str = ""
    undercut: set[Series] = field(default_factory=set)
    """For a worst case: the series that another row, at the same budget, does more harm to."""

    @property
    def name(self) -> str:
        return f"{self.first.attack} ({self.detail})" if self.detail else self.first.attack

    @property
    def threat(self) -> str:
        """As in `L∞ ε = 0.01`; empty without a budget."""
        eps, norm = self.first.eps, self.first.norm
        return f"{NORMS[norm]} ε = {budget(eps)}" if eps is not None and norm else ""

    @property
    def title(self) -> str:
        return f"{self.name} at {self.threat}" if self.threat else self.name

    @property
    def brief(self) -> str:
        eps = self.first.eps
        return self.first.attack + ("" if eps is None else f" at ε = {budget(eps)}")

    def accuracy(self, series: Series) -> float:
        results = self.results[series]
        return round(mean([result.accuracy for result in results]), 12)  # Equal ones must tie.

    def ranked(self) -> list[Series]:
        return sorted(self.results, key=self.accuracy, reverse=True)


@dataclass(eq=False)
class Scope:
    data: Data
    name: str
    slug: str
    series: list[Series]
    """Best first, by the leading worst case."""
    conditions: list[Condition]
    matrices: dict[Series, list[TransferMatrix]] = field(default_factory=dict)

    @property
    def rankings(self) -> list[Condition]:
        """The worst cases, the leading one first: whole attacks, most series, strongest suite."""

        def order(condition: Condition) -> tuple[object, ...]:
            first = condition.first
            strength = _position(str(first.suite).rpartition("-v")[0], SUITE_ORDER)
            return first.shortened, -len(condition.results), strength, first.eps, -first.images

        return sorted((c for c in self.conditions if c.first.attack == WORST_CASE), key=order)

    @property
    def shared(self) -> str:
        """The facts that hold for all of its series."""
        first, *others = (model_facts(series.first) for series in self.series)
        return ", ".join(
            fact for key, fact in first.items() if all(each.get(key) == fact for each in others)
        )


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def scopes_of(collection: Collection) -> list[Scope]:
    """Official test data first, then whichever has the most models."""
    by_data = grouped(collection.models.values(), lambda m: (m.data.fingerprint, m.data.split))
    names = [min(model.data.name for model in models) for models in by_data.values()]
    wishes = [
        n if split == "test" else f"{n}-val" for n, (_, split) in zip(names, by_data, strict=True)
    ]
    slugs = file_names(wishes, list(by_data))
    scopes = []
    for name, wish, slug, models in zip(names, wishes, slugs, by_data.values(), strict=True):
        data = models[0].data
        shown = name if wishes.count(wish) == 1 else f"{name} [{data.fingerprint[:8]}]"
        scopes.append(_scope(data, one_line(shown), slug, models, collection))
    return sorted(
        scopes, key=lambda s: (not s.data.official, s.data.split != "test", -len(s.series), s.slug)
    )


def _scope(data: Data, name: str, slug: str, models: list[Model], collection: Collection) -> Scope:
    series = series_of(models)
    scope = Scope(data, name, slug, series, conditions_of(series, collection.results))
    if scope.rankings:
        scope.series = list(dict.fromkeys([*scope.rankings[0].ranked(), *series]))
    matrices = grouped(sorted(collection.matrices, key=lambda m: m.id), lambda m: m.model)
    for each in scope.series:
        if found := [matrix for model in each.models for matrix in matrices.get(model.id, [])]:
            scope.matrices[each] = found
    return scope


def series_of(models: Iterable[Model]) -> list[Series]:
    """Group models on the same data, and name each group by what sets it apart."""

    def order(model: Model) -> tuple[object, ...]:
        place = _position(model.defense, list(BUILT_IN))
        # A defense as it comes goes before its variants, and so keeps its own marker.
        name = model.label != model.defense, model.label
        size = model.arch, model.members, list(flattened(model.changed).values())
        return place, *name, *size, model.series, model.seed, model.id

    groups = grouped(sorted(models, key=order), lambda m: (m.series, m.revision, m.label, m.rule))
    series = [Series(seeds, _style(seeds[0])) for seeds in groups.values()]
    for alike in grouped(series, lambda each: each.style).values():
        for number, each in enumerate(alike):
            each.style = each.style.variant(number)
    _tell_apart(series, lambda each: model_facts(each.first), everywhere=True)
    _tell_apart(series, lambda each: hidden_model_facts(each.first))
    _tell_apart(series, lambda each: {"revision": f"revision {each.first.revision[:6]}"})
    _tell_apart(series, lambda each: {"series": f"series {each.first.series[:8]}"})
    return series


def conditions_of(series: Sequence[Series], results: Iterable[Result]) -> list[Condition]:
    """Group the results of these series, in the order of a table's rows."""
    owners = {model.id: each for each in series for model in each.models}
    places = {model: place for place, model in enumerate(owners)}
    ours = [result for result in results if result.model in owners]
    ours.sort(key=lambda result: (places[result.model], result.provenance.created, result.id))
    conditions = []
    for alike in grouped(ours, _condition_key).values():
        newest = list({result.model: result for result in alike}.values())
        condition = Condition(newest[0], grouped(newest, lambda result: owners[result.model]))
        changed = without_prefix(flattened(condition.first.changed), condition.first.method)
        condition.detail = ", ".join(filter(None, [condition.first.suite, *changed.values()]))
        conditions.append(condition)
    conditions.sort(key=_condition_order)
    for rivals in grouped(conditions, lambda c: (c.threat, c.first.images)).values():
        _tell_apart(rivals, lambda c: flattened(c.first.settings))
        _tell_apart(rivals, lambda c: {"revision": f"revision {c.first.revision[:6]}"})
        _tell_apart(rivals, lambda c: {"sampling": f"{c.first.sampling} images"})
        _tell_apart(rivals, lambda c: {"images": f"image set {digest(c.first.indices)[:6]}"})
        _tell_apart(rivals, lambda c: {"eps": f"ε = {c.first.eps}"})
    for rivals in grouped(conditions, lambda c: (c.first.eps, c.first.norm)).values():
        for worst in (c for c in rivals if c.first.attack == WORST_CASE):
            worst.undercut = {s for other in rivals for s in _undercut(worst, other)}
    return conditions


def _undercut(worst: Condition, other: Condition) -> Iterator[Series]:
    for series in worst.results.keys() & other.results.keys():
        ours = {result.model: result for result in worst.results[series]}
        theirs = (result for result in other.results[series] if result.model in ours)
        if sum(extra_survivors(ours[result.model], result) for result in theirs) > 0:
            yield series


def _condition_key(result: Result) -> Hashable:
    attack = result.attack, result.suite, result.revision, digest(result.settings)
    return attack, result.eps, result.norm, tuple(result.indices)


def _condition_order(condition: Condition) -> tuple[object, ...]:
    first = condition.first
    attack = _position(first.method, ATTACK_ORDER), first.black_box, first.eps is None
    threat = first.norm != "linf", first.eps or 0
    return *attack, first.attack, *threat, -first.images, condition.detail, first.id


def _position(name: str, order: Sequence[str]) -> int:
    return order.index(name) if name in order else len(order)


def _style(model: Model) -> Style:
    return style_of(model.label if model.defense == "external" else model.defense)


Named = TypeVar("Named", bound=Series | Condition)


def _tell_apart(
    things: Sequence[Named], facts: Callable[[Named], dict[str, str]], *, everywhere: bool = False
) -> None:
    """Add to each detail the facts that differ: among namesakes, or else among all."""
    for rivals in grouped(things, lambda thing: everywhere or thing.name).values():
        if len(rivals) > 1:
            for thing, extra in zip(rivals, differing([facts(t) for t in rivals]), strict=True):
                thing.detail = one_line(", ".join(filter(None, [thing.detail, *extra])))
