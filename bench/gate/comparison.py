"""The gate's verdicts: one for each number of the baseline."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bench.gate.baseline import Baseline, FoundModel, GatedModel, Score, Tolerances
from reports.records import CLEAN, TRANSFER_MATRIX
from reports.text import differing, flattened


@dataclass(frozen=True)
class GateCheck:
    name: str
    expected: float | None = None
    found: float | None = None
    tolerance: float | None = None
    failure: str | None = None
    model: str = ""

    @property
    def change(self) -> float | None:
        if self.expected is None or self.found is None:
            return None
        return round(self.found - self.expected, 9)


@dataclass(frozen=True)
class GateResult:
    checks: list[GateCheck]
    unchecked: int
    """How many of the store's results the baseline lacks."""
    remarks: list[str]

    @property
    def failures(self) -> list[GateCheck]:
        return [check for check in self.checks if check.failure]


MEDIAN_PERCENT = 5.0
UNFINISHED = "The last command that measured it failed or was stopped. Run that again."


def compare(
    baseline: Baseline, found: Sequence[FoundModel], points: float | None = None
) -> GateResult:
    """`found` has the last measured first. `points` replaces every tolerance of accuracy."""
    expected = baseline.models
    rivals = Counter(entry.description for entry in expected)
    gated = {(entry.description, entry.variant) for entry in expected}
    checks: list[GateCheck] = []
    unchecked = sum(len(entry.results) for entry in found)
    for old, title in zip(expected, _titles(expected), strict=True):
        swept = rivals[old.description] > 1
        alike = [entry for entry in found if entry.description == old.description]
        same = [entry for entry in alike if entry.variant == old.variant]
        if not (counterparts := same if same or swept else alike[:1]):
            wanted = ", ".join(old.facts.values())
            missing = f"Missing: the store has no {old.label} with {wanted}."
            checks.append(GateCheck("model", failure=missing, model=title))
            continue
        since = counterparts[0].measured
        if not swept and alike[0].measured > since:
            counterparts.append(alike[0])  # Its settings have changed, and both must pass.
        tolerances = baseline.tolerances_of(old.label).with_accuracy(points)
        asked = {score.question for score in old.results}
        for new in counterparts:
            own = [_check_score(score, old, new, tolerances) for score in old.results]
            own += _check_mechanism(old, new, tolerances)
            own += _check_twins(old, new, found)
            unchecked -= sum(score.question in asked for score in new.results)
            name = title if new is counterparts[0] else f"{title}, now with {new.variant}"
            checks += [replace(check, model=name) for check in own]
        strangers = (
            entry
            for entry in found
            if entry.name == old.name
            and entry.measured > counterparts[-1].measured
            and rivals[entry.description] != 1
            and (entry.description, entry.variant) not in gated
        )
        if stranger := next(strangers, None):
            checks.append(GateCheck("model", failure=_superseded(old, stranger), model=title))
        if any(new.failed for new in counterparts):
            checks.append(GateCheck("last command", failure=UNFINISHED, model=title))
    return GateResult(checks, max(unchecked, 0), list(_unwatched(baseline)))


def _superseded(old: GatedModel, new: GatedModel) -> str:
    was, now = differing([old.facts, new.facts])
    how = f"with {', '.join(now)}" if now else f"without {', '.join(was)}"
    return (
        f"It was last measured {how}, which the baseline lacks. "
        "Use --update, or give that model another --name."
    )


def blind_spots(baseline: Baseline) -> Iterator[str]:
    """Why a loss of robustness could pass this baseline."""
    for entry, title in zip(baseline.models, _titles(baseline.models), strict=True):
        points = baseline.tolerances_of(entry.label).accuracy
        attacked = [s for s in entry.results if s.attack not in (CLEAN, TRANSFER_MATRIX)]
        at_floor = [score for score in attacked if score.percent <= points and not score.median]
        if not attacked:
            yield f"{title} has no result under attack, so a loss of robustness would pass."
        elif at_floor:
            yield (
                f"{title} cannot fall by more than the tolerance of {points:g} under "
                f"{'; '.join(f'{s.title} ({s.percent:g}%)' for s in at_floor)}. "
                "Gate it at a smaller --eps, or by the median of --attack curve."
            )
        if attacked and 0 < points < 100 / (images := min(s.images for s in attacked)):
            yield (
                f"{title} has as few as {images} images, and one of them is {100 / images:.3g} "
                f"points. A tolerance of {points:g} needs --images {math.ceil(100 / points)}."
            )
    yield from _unwatched(baseline)


def _unwatched(baseline: Baseline) -> Iterator[str]:
    named: set[str] = set()
    watched = {"accuracy"}
    for entry in baseline.models:
        named.update(baseline.tolerances_of(entry.label).model_dump(exclude_none=True))
        watched.update(entry.measures)
        watched.update("median" for score in entry.results if score.median is not None)
        watched.update("transfer" for score in entry.results if score.attack == TRANSFER_MATRIX)
    if idle := sorted(named - watched):
        yield f"No model has a value for these, so they are not watched: {', '.join(idle)}."


def _check_score(
    score: Score, old: GatedModel, new: GatedModel, tolerances: Tolerances
) -> GateCheck:
    transfer = score.attack == TRANSFER_MATRIX
    tolerance = tolerances.transfer if transfer else tolerances.accuracy
    check = partial(GateCheck, score.title, score.percent, tolerance=tolerance)
    if score.median is not None:
        share = (MEDIAN_PERCENT if tolerances.median is None else tolerances.median) / 100
        tolerance = share * score.median
        check = partial(GateCheck, f"{score.title}, median ε", score.median, tolerance=tolerance)
    alike = [other for other in new.results if other.question == score.question]
    if not alike:
        return check(failure="Missing: the store has no such result.")
    if new.fingerprint != old.fingerprint:
        return check(failure=f"Other images: the contents of {new.dataset} have changed.")
    same = next((other for other in alike if not _mismatch(score, other)), None)
    if same is None:
        return check(failure=_mismatch(score, alike[0]))
    found = check(same.percent if score.median is None else same.median or 0.0)
    change, failure = found.change or 0.0, None
    what, unit = ("Accuracy", " points") if score.median is None else ("The median", "")
    if score.revision not in (None, same.revision) and new.weights != old.weights:
        failure = (
            "The attack's code and the weights have both changed, so a weaker attack could hide "
            "a loss. Check the new attack on the old weights, and --update."
        )
    elif tolerance is not None and abs(change) > tolerance:
        if transfer:
            failure = f"The rate of transfer between members moved by {change:+g} points."
        elif change < 0:
            failure = f"{what} fell by {-change:g}{unit}.{_retuned(old, new)}"
        elif new.weights == old.weights:
            cause = "the scoring has changed" if score.attack == "clean" else "the attack is weaker"
            failure = f"{what} rose by {change:g}{unit} on unchanged weights: {cause}."
    return replace(found, failure=failure)


def _mismatch(old: Score, new: Score) -> str | None:
    if new.images != old.images:
        return f"Other images: {new.images}, and the baseline has {old.images}."
    if new.sample != old.sample:
        return f"Other images: another {new.images} of the dataset."
    if (new.attack, new.suite, new.settings) != (old.attack, old.suite, old.settings):
        was, now = differing([flattened(old.settings), flattened(new.settings)])
        return (
            f"Other attack settings: {', '.join(now) or new.title}, "
            f"and the baseline has {', '.join(was) or old.title}."
        )
    return None


def _retuned(old: GatedModel, new: GatedModel) -> str:
    _, now = differing(
        [flattened(entry.settings | {"train": entry.recipe}) for entry in (old, new)]
    )
    return f" New settings: {', '.join(now)}." if now else ""


def _check_mechanism(
    old: GatedModel, new: GatedModel, tolerances: Tolerances
) -> Iterator[GateCheck]:
    for name, tolerance in tolerances.model_dump(exclude_none=True).items():
        if name in old.measures:
            check = GateCheck(name, old.measures[name], new.measures.get(name), tolerance)
            if check.change is None:
                yield replace(check, failure="Missing: the store has no such measure.")
            elif abs(check.change) > tolerance:
                yield replace(check, failure=f"It moved by {check.change:+g}.{_retuned(old, new)}")
            else:
                yield check
    if warnings := [code for code in new.warnings if code not in old.warnings]:
        yield GateCheck("warnings", failure=f"New warnings about the model: {', '.join(warnings)}.")


def _check_twins(
    old: GatedModel, new: GatedModel, found: Sequence[GatedModel]
) -> Iterator[GateCheck]:
    """Equal seeds give equal first weights, so a defense that does nothing ends as vanilla."""
    twin = any(entry.defense == "vanilla" and entry.weights == new.weights for entry in found)
    if twin and new.defense != "vanilla" and new.weights != old.weights:
        yield GateCheck("weights", failure="They are vanilla's, so the defense did nothing.")


def _titles(entries: Sequence[GatedModel]) -> Iterator[str]:
    """The label, with whatever tells it from the others of that label."""
    facts: dict[str, list[dict[str, str]]] = {}
    for entry in entries:
        facts.setdefault(entry.label, []).append(entry.facts)
    details = {label: iter(differing(each)) for label, each in facts.items()}
    for entry in entries:
        detail = ", ".join(next(details[entry.label]))
        yield f"{entry.label} ({detail})" if detail else entry.label
