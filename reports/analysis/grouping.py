"""Records in groups that may be averaged or compared.

A scope is one set of data, on one kind of network where a store compares defenses on several.
In it, a series is the seeds of one model, and a condition is one attack with one budget and one
set of settings on the same images.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from reports.analysis.checks import BestKnown, CrossCheck
from reports.analysis.facts import (
    ESSENTIAL,
    FROM_SCRATCH,
    hidden_model_facts,
    model_facts,
    setting_fact,
    usual_facts,
    without_prefix,
)
from reports.analysis.statistics import mean
from reports.model.palette import BUILT_IN, Style, distinct, style_of
from reports.records import (
    CLEAN,
    LISTED,
    TRANSFER_MATRIX,
    WORST_CASE,
    Data,
    Model,
    Profile,
    Result,
    StoredFinding,
)
from reports.records.collection import Collection
from reports.records.sealed import digest
from reports.text import (
    NORMS,
    budget,
    counted,
    file_names,
    flattened,
    natural,
    one_line,
    slug,
)

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

ATTACK_ORDER = (
    *(CLEAN, WORST_CASE, "fgsm", "bim", "mim", "pgd"),
    *("mora", "mora-mt", "triage", "autoattack"),
)
SUITE_ORDER = ("standard", "fast", "triage")
EXTERNAL, OTHER_NETWORKS = "external", "other networks"
MOST_SETTINGS_IN_A_NAME, LONGEST_SETTING = 2, 24


@dataclass(eq=False)
class Series:
    models: list[Model]
    label: str
    """The model's label. A variant's starts with its defense, as in `fdt-hybrid, no allocation`."""
    style: Style
    detail: str = ""
    """The facts that tell the series from the others of its scope."""
    key: str = ""
    """The name in the page's address, and for `--defense` and `--rename`."""
    title: str = ""
    """The name in the report, once `give_titles` has run."""
    is_renamed: bool = False
    parent: "Series | None" = None
    """For a variant: its defense as it comes."""

    @property
    def first(self) -> Model:
        return self.models[0]

    @property
    def name(self) -> str:
        return self.title or ", ".join(filter(None, [self.label, self.detail]))

    @property
    def in_a_sentence(self) -> str:
        return f"“{self.name}”" if "," in self.name else self.name


@dataclass(eq=False)
class Condition:
    first: Result
    results: dict[Series, list[Result]]
    """A result for each seed that has one. A worst case's also count every other stored attack."""
    detail: str = ""
    best_known: dict[Series, list[BestKnown]] = field(default_factory=dict)
    """For a worst case: what the other attacks added to each of those results."""
    sweep: list["Condition"] = field(default_factory=list, repr=False)
    """The same attack on the same images at every budget, this one included, by rising ε."""

    @property
    def name(self) -> str:
        return f"{self.first.heading} ({self.detail})" if self.detail else self.first.heading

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
        first = self.first
        name = first.attack if first.thorough else first.suite or first.attack
        return name + ("" if first.eps is None else f" at ε = {budget(first.eps)}")

    def accuracy(self, series: Series) -> float:
        accuracies = [result.accuracy for result in self.results[series]]
        return round(mean(accuracies), 12)  # Equal ones must tie.

    def invalid(self, series: Series) -> list[StoredFinding]:
        """The reasons why its number is meaningless, if it is."""
        results = self.results.get(series, [])
        measured = {result.model for result in results}
        models = [model for model in series.models if model.id in measured]
        findings = [*(f for m in models for f in m.flags), *(f for r in results for f in r.flags)]
        return list({finding.code: finding for finding in findings if finding.invalidates}.values())

    def ranked(self) -> list[Series]:
        """Best first, and without those whose number is meaningless."""
        valid = (series for series in self.results if not self.invalid(series))
        return sorted(valid, key=self.accuracy, reverse=True)


@dataclass(eq=False)
class Scope:
    data: Data
    name: str
    slug: str
    series: list[Series]
    """The best defense first, by the leading worst case; its variants by their settings."""
    conditions: list[Condition]
    shared: str
    """The facts that its series' names leave out."""
    profiles: dict[Series, list[Profile]] = field(default_factory=dict)
    rankings: dict[Condition, str] = field(default_factory=dict)
    """The worst cases, each with a name for its files, and the leading one first."""

    @property
    def all_profiles(self) -> list[Profile]:
        return [profile for own in self.profiles.values() for profile in own]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def attack_names(method: str, suite: str | None) -> tuple[str, ...]:
    """The names by which a filter keeps a result. Clean accuracy has none, and always stays."""
    if method == CLEAN:
        return ()
    return (method, named[1]) if (named := re.match(r"(\w+)-v\d", suite or "")) else (method,)


def under_their_defense(series: Sequence[Series], natural_order: Sequence[Series]) -> list[Series]:
    """In the order given, but with each variant after its defense, if that is among them."""
    variants = grouped((s for s in natural_order if s in series), lambda each: each.parent)
    heads = [each for each in series if each.parent not in series]
    return [each for head in heads for each in (head, *variants.get(head, []))]


def scopes_of(collection: Collection) -> list[Scope]:
    """Test data before validation data, and then whichever has the most models."""
    by_data = grouped(collection.models.values(), lambda m: (m.data.fingerprint, m.data.split))
    names = {key: one_line(min(m.data.name for m in models)) for key, models in by_data.items()}
    remarks = _namesake_data({key: (names[key], models) for key, models in by_data.items()})
    parts = []
    for key, models in by_data.items():
        wish = names[key] if key[1] == "test" else f"{names[key]}-val"
        for network, alike in _by_network(models).items():
            detail = ", ".join(filter(None, [network, remarks.get(key)]))
            title = f"{names[key]} ({detail})" if detail else names[key]
            parts.append((f"{wish} {network}", key, one_line(title), alike))
    slugs = file_names([part[0] for part in parts], [part[1] for part in parts])
    check = CrossCheck(collection)
    scopes = [
        _scope(title, slug, models, collection, check)
        for slug, (*_, title, models) in zip(slugs, parts, strict=True)
    ]
    return sorted(scopes, key=lambda s: (s.data.split != "test", -len(s.series), s.slug))


def _namesake_data(
    datasets: Mapping[tuple[str, str], tuple[str, list[Model]]],
) -> dict[tuple[str, str], str]:
    """A few words for each dataset that shares its name and split. The official one needs none."""
    remarks: dict[tuple[str, str], str] = {}
    for keys in grouped(datasets, lambda key: (datasets[key][0], key[1])).values():
        keys.sort(key=lambda key: min(model.provenance.created for model in datasets[key][1]))
        data = [datasets[key][1][0].data for key in keys]
        official = [each for each in data if each.official]
        candidates = (
            [counted(each.test_images, "test image") for each in data],
            [counted(each.train_images, "training image") for each in data],
            ["×".join(map(str, each.shape)) for each in data],
            [f"version {number + 1}" for number in range(len(data))],
        )
        words = next(each for each in candidates if len(set(each)) == len(data))
        if len(keys) > 1:
            remarks |= {k: w for k, w, d in zip(keys, words, data, strict=True) if official != [d]}
    return remarks


def _by_network(models: list[Model]) -> dict[str, list[Model]]:
    """Where defenses are compared on two kinds of network, each kind is ranked by itself."""
    by_arch = grouped(models, lambda model: model.arch)
    compared = [arch for arch, alike in by_arch.items() if len({m.series for m in alike}) > 1]
    if len(compared) < 2:
        return {"": models}
    return grouped(models, lambda model: model.arch if model.arch in compared else OTHER_NETWORKS)


def _scope(
    name: str, slug: str, models: list[Model], collection: Collection, check: CrossCheck
) -> Scope:
    series = series_of(models)
    usual = usual_facts([each.first for each in series])
    if "start" in usual and not all(each.first.training for each in series):
        said = usual | {"start": f"{usual['start']} if trained here"}
    else:
        said = usual
    shared = ", ".join(fact for fact in said.values() if not fact.startswith(FROM_SCRATCH))
    if any(model_facts(s.first).get(k, fact) != fact for s in series for k, fact in usual.items()):
        shared += ", unless a name says otherwise"
    conditions = conditions_of(series, collection.results, check)
    scope = Scope(models[0].data, name, slug, series, conditions, shared)
    scope.rankings = _rankings(conditions)
    if scope.rankings:
        ranked = under_their_defense([*next(iter(scope.rankings)).ranked(), *series], series)
        families = list(dict.fromkeys(map(_family, ranked)))
        scope.series = sorted(series, key=lambda each: families.index(_family(each)))
    profiles = grouped(sorted(collection.profiles, key=lambda p: p.id), lambda p: p.model)
    for each in scope.series:
        if found := [
            _checked(p, model) for model in each.models for p in profiles.get(model.id, [])
        ]:
            scope.profiles[each] = found
    return scope


def _checked(profile: Profile, model: Model) -> Profile:
    """A transfer matrix follows the members' own gradients, so signs of masking apply to it."""
    masking = model.masking if profile.method == TRANSFER_MATRIX else []
    return profile.model_copy(update={"flags": profile.flags + masking})


def _rankings(conditions: Sequence[Condition]) -> dict[Condition, str]:
    """Whole attacks lead, then the most series, and then the strongest suite."""

    def order(condition: Condition) -> tuple[object, ...]:
        first = condition.first
        strength = _position(str(first.suite).rpartition("-v")[0], SUITE_ORDER)
        return first.shortened, -len(condition.results), strength, first.eps, -first.images

    worst = sorted((c for c in conditions if c.first.is_worst_case), key=order)
    firsts = [condition.first for condition in worst]
    wishes = [f"{first.norm}-{budget(first.eps or 0)}-{first.suite}" for first in firsts]
    identities = [(f.suite, f.revision, f.eps, f.settings, f.indices) for f in firsts]
    return dict(zip(worst, file_names(wishes, identities), strict=True))


def series_of(models: Iterable[Model]) -> list[Series]:
    """Group models on the same data, and name each group by what sets it apart."""
    in_order = sorted(models, key=lambda model: (model.series, model.seed, model.id))
    groups = grouped(in_order, lambda m: (m.series, m.revision, m.label, m.rule)).values()
    series = [Series(seeds, one_line(seeds[0].label), style_of("")) for seeds in groups]
    families = grouped(series, _family)
    usual = usual_facts([each.first for each in series]) if series else {}
    plain = []
    for family in families.values():
        plain += _name_family(family, usual)
        if len(families) > 1 and plain and plain[-1] in family:
            for each in family:
                each.parent = None if each is plain[-1] else plain[-1]
    _disambiguate(series, lambda each: model_facts(each.first))
    _disambiguate(series, lambda each: hidden_model_facts(each.first))
    _number(series, "revision", lambda each: each.first.revision)
    _number(series, "model", lambda each: each.first.series)

    def order(each: Series) -> tuple[object, ...]:
        family = _family(each)
        named = each.first.label != each.first.defense
        return _position(family, list(BUILT_IN)), family, named, natural(each.name)

    series.sort(key=order)
    labels = Counter(each.label for each in series)
    labelled = [s for s in series if labels[s.label] == 1 and s.label != s.first.defense]
    wishes = [s.label if s in plain or s in labelled else s.name for s in series]
    for each, key in zip(series, file_names(wishes, [s.name for s in series]), strict=True):
        each.key = key
    # A defense as it comes goes before its variants, and so keeps its own style.
    styled = sorted(series, key=lambda each: each not in plain)
    for each, style in zip(styled, distinct([_family(s) for s in styled]), strict=True):
        each.style = style
    return series


def _family(series: Series) -> str:
    return series.first.label if series.first.defense == EXTERNAL else series.first.defense


def _name_family(family: Sequence[Series], usual: dict[str, str]) -> list[Series]:
    """Name the series of one defense. Return the one that is the defense as it comes, if any."""
    defense = _family(family[0])
    unnamed = [each for each in family if each.first.label == defense]
    own = {
        each: {key: fact for key, fact in model_facts(each.first).items() if usual.get(key) != fact}
        for each in family
    }
    essential = {s: [own[s][key] for key in ESSENTIAL if key in own[s]] for s in family}
    # A label stands for its settings, so only the others show theirs.
    settings: dict[Series, list[str]] = {}
    for sweep in grouped(unnamed, lambda each: tuple(essential[each])).values():
        changed = {s: {k: f for k, f in own[s].items() if k not in ESSENTIAL} for s in sweep}
        settings |= _settings_in_names(changed, has_other_facts=bool(essential[sweep[0]]))
    for each in family:
        facts = [*essential[each], *settings.get(each, [])]
        if len(family) > 1 and slug(defense) not in slug(each.label):
            each.label = f"{one_line(defense)}, {each.label}"
        unsaid = (fact for fact in facts if fact not in each.label.split(", "))
        each.detail = one_line(", ".join(unsaid))
    plain = [each for each in unnamed if not own[each]]
    return plain if len(plain) == 1 else []


def _settings_in_names(
    changed: Mapping[Series, dict[str, str]], *, has_other_facts: bool
) -> dict[Series, list[str]]:
    """In a sweep, each model carries the swept values. A long list of settings is left out."""
    swept = sorted({key for own in changed.values() for key in own})
    # The default is part of the sweep only if each setting is also varied alone.
    with_default = all(any(list(own) == [key] for own in changed.values()) for key in swept)
    shown = {}
    for each, own in changed.items():
        values = [own.get(key) or setting_fact(each.first, key) or "" for key in swept]
        if len(values) > MOST_SETTINGS_IN_A_NAME or not (own or with_default):
            values = list(own.values())
        values = list(filter(None, values))
        short = [value for value in values if len(value) <= LONGEST_SETTING]
        short = short[:MOST_SETTINGS_IN_A_NAME]
        shown[each] = [] if has_other_facts and short != values else short
    return shown


def conditions_of(
    series: Sequence[Series], results: Iterable[Result], check: CrossCheck
) -> list[Condition]:
    """Group the results of these series, in the order of a table's rows."""
    owners = {model.id: each for each in series for model in each.models}
    places = {model: place for place, model in enumerate(owners)}
    ours = [check.checked(result) for result in results if result.model in owners]
    ours.sort(key=lambda result: (places[result.model], result.provenance.created, result.id))
    conditions = []
    for alike in grouped(ours, lambda result: (_attack_key(result), result.eps)).values():
        newest = list({result.model: result for result in alike}.values())
        condition = Condition(newest[0], grouped(newest, lambda result: owners[result.model]))
        changed = without_prefix(flattened(condition.first.changed), condition.first.method)
        condition.detail = ", ".join(filter(None, [condition.first.suite, *changed.values()]))
        if condition.first.is_worst_case:
            for each, seeds in condition.results.items():
                condition.best_known[each] = list(map(check.best_known, seeds))
                condition.results[each] = [known.result for known in condition.best_known[each]]
        conditions.append(condition)
    conditions.sort(key=_condition_order)
    for rivals in grouped(conditions, lambda c: (c.threat, c.first.images)).values():
        _disambiguate(rivals, lambda c: {"norm": NORMS.get(c.first.norm or "", "")})
        _disambiguate(rivals, lambda c: flattened(c.first.settings))
        _number(rivals, "revision", lambda c: c.first.revision)
        _disambiguate(rivals, lambda c: {"sampling": f"{c.first.sampling} images"})
        _number(rivals, "image set", lambda c: tuple(c.first.indices))
        _disambiguate(rivals, lambda c: {"eps": f"ε = {c.first.eps}"})
    for sweep in grouped(conditions, lambda condition: _attack_key(condition.first)).values():
        for condition in sweep:
            condition.sweep = sweep
    return conditions


def _attack_key(result: Result) -> Hashable:
    attack = result.attack, result.suite, result.revision, digest(result.settings)
    return attack, result.norm, tuple(result.indices)


def _condition_order(condition: Condition) -> tuple[object, ...]:
    first = condition.first
    attack = _position(first.method, ATTACK_ORDER), first.black_box, first.eps is None
    threat = first.norm != "linf", first.eps or 0
    return (
        *attack,
        first.attack,
        first.heading == LISTED,
        *threat,
        -first.images,
        condition.detail,
        first.id,
    )


def _position(name: str, order: Sequence[str]) -> int:
    return order.index(name) if name in order else len(order)


Named = TypeVar("Named", bound=Series | Condition)


def _disambiguate(things: Sequence[Named], facts: Callable[[Named], dict[str, str]]) -> None:
    """Add to the details of namesakes the fewest facts that tell them apart."""
    for rivals in grouped(things, lambda thing: thing.name).values():
        own = list(map(facts, rivals)) if len(rivals) > 1 else []
        kinds = {key: len({each.get(key) for each in own}) for one in own for key in one}
        if max(kinds.values(), default=1) > 1:
            key = max(kinds, key=kinds.__getitem__)
            for thing, each in zip(rivals, own, strict=True):
                _add_detail(thing, each.get(key, ""))
            for alike in grouped(rivals, lambda thing: facts(thing).get(key)).values():  # noqa: B023
                _disambiguate(alike, facts)


def _number(things: Sequence[Named], noun: str, identity: Callable[[Named], Hashable]) -> None:
    """Number namesakes that differ in nothing that has a name, from the oldest on."""
    for rivals in grouped(things, lambda thing: thing.name).values():
        kinds = grouped(sorted(rivals, key=lambda thing: thing.first.provenance.created), identity)
        for number, alike in enumerate(kinds.values() if len(kinds) > 1 else (), start=1):
            for thing in alike:
                _add_detail(thing, f"{noun} {number}")


def _add_detail(thing: Series | Condition, fact: str) -> None:
    thing.detail = one_line(", ".join(filter(None, [thing.detail, fact])))
