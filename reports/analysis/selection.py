"""The reader's choice of defenses, datasets, attacks and budgets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from reports.analysis.grouping import Condition, Scope, Series, attack_names
from reports.model.choice import Choice
from reports.records import CLEAN
from reports.text import budget, natural, slug


class SelectionError(Exception):
    """A choice that the records do not have."""


@dataclass(frozen=True)
class Selection:
    """An empty field keeps everything. It chooses only what is shown: every name, number and
    warning comes from all of the records."""

    defenses: Sequence[str] = ()
    datasets: Sequence[str] = ()
    attacks: Sequence[str] = ()
    eps: Sequence[float] = ()

    def __bool__(self) -> bool:
        return any((self.defenses, self.datasets, self.attacks, self.eps))

    def wants(self, method: str, suite: str | None, eps: float | None) -> bool:
        names, chosen = attack_names(method, suite), set(map(slug, self.attacks))
        if names and chosen and not chosen.intersection(map(slug, names)):
            return False
        return eps is None or not self.eps or budget(eps) in map(budget, self.eps)

    def of(self, scopes: Sequence[Scope]) -> list[Scope]:
        """The chosen part of these scopes, with datasets and defenses in the order given."""
        if not self:
            return list(scopes)
        found = [_datasets(name, scopes) for name in self.datasets] or [list(scopes)]
        for name, matches in zip(self.datasets, found, strict=False):
            _require(matches, "dataset", name, (scope.slug for scope in scopes))
        scopes = list(dict.fromkeys(scope for matches in found for scope in matches))
        self._check(scopes)
        chosen = [self._narrowed(scope) for scope in scopes]
        if not any(scope.conditions or scope.profiles for scope in chosen):
            raise SelectionError("No result has all that was chosen.")
        return [scope for scope in chosen if scope.series]

    def choice(self, chosen: Sequence[Scope]) -> Choice:
        """The filter that shows these scopes, which `of` returned."""
        conditions = [condition.first for scope in chosen for condition in scope.conditions]
        names = {name for first in conditions for name in attack_names(first.method, first.suite)}
        typed = [*self.attacks, *map(slug, self.attacks)]
        return Choice(
            {s.slug: [each.key for each in s.series] if self.defenses else None for s in chosen},
            [*typed, *(name for name in names if slug(name) in typed)] if self.attacks else None,
            list(map(budget, self.eps)) or None,
        )

    def _check(self, scopes: Sequence[Scope]) -> None:
        series = [each for scope in scopes for each in scope.series]
        firsts = [condition.first for scope in scopes for condition in scope.conditions]
        profiles = [profile for scope in scopes for profile in scope.all_profiles]
        attacks = {CLEAN, *(name for f in firsts for name in attack_names(f.method, f.suite))}
        attacks |= {profile.method for profile in profiles}
        budgets = {budget(f.eps) for f in firsts if f.eps is not None}
        budgets |= {budget(profile.eps) for profile in profiles if profile.eps is not None}
        for name in self.defenses:
            _require(_defenses(name, series), "defense", name, (each.key for each in series))
        for name in self.attacks:
            _require(slug(name) in map(slug, attacks), "attack", name, attacks)
        for eps in map(budget, self.eps):
            _require(eps in budgets, "eps", eps, budgets)

    def _narrowed(self, scope: Scope) -> Scope:
        named = [each for name in self.defenses for each in _defenses(name, scope.series)]
        series = list(dict.fromkeys(named)) if self.defenses else scope.series
        kept: dict[Condition, Condition] = {}
        for condition in scope.conditions:
            first = condition.first
            results = {each: seeds for each, seeds in condition.results.items() if each in series}
            if results and self.wants(first.method, first.suite, first.eps):
                kept[condition] = replace(condition, results=results)
        profiles = {
            each: [p for p in scope.profiles.get(each, []) if self.wants(p.method, None, p.eps)]
            for each in series
        }
        return replace(
            scope,
            series=series,
            conditions=list(kept.values()),
            profiles={each: found for each, found in profiles.items() if found},
            rankings={kept[c]: name for c, name in scope.rankings.items() if c in kept},
        )


def _datasets(name: str, scopes: Sequence[Scope]) -> list[Scope]:
    exact = [scope for scope in scopes if scope.slug == slug(name)]
    return exact or [scope for scope in scopes if scope.data.name.lower() == name.lower()]


def _defenses(name: str, series: Sequence[Series]) -> list[Series]:
    """One series by its key; failing that, all with this label or of this defense."""
    exact = [each for each in series if each.key == name.lower().replace("+", "-")]
    return exact or [
        each
        for each in series
        if name.lower() in map(str.lower, (each.first.label, each.label, each.first.defense))
    ]


def _require(found: object, flag: str, typed: str, known: Iterable[str]) -> None:
    if not found:
        there = ", ".join(sorted(set(known), key=natural)) or "none"
        raise SelectionError(f"No result has --{flag} {typed}. The records have: {there}.")
