"""The gate's verdicts: one for each number of the baseline."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bench.gate.baseline import Baseline, GatedModel, Score, Tolerances
from bench.gate.measured import FoundModel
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
NO_FLAGS = Tolerances()


def compare(
    baseline: Baseline, found: Sequence[FoundModel], flags: Tolerances = NO_FLAGS
) -> GateResult:
    """Check `found`, latest first, against the baseline. `flags` override all its tolerances."""
    expected = baseline.models
    rivals = Counter(entry.description for entry in expected)
    gated = {(entry.description, entry.variant) for entry in expected}
    checks: list[GateCheck] = []
    unchecked = sum(len(entry.results) for entry in found)
    for old, title in zip(expected, _titles(expected), strict=True):
        swept = rivals[old.description] > 1
        alike = [entry for entry in found if entry.description == old.description]
        same = [entry for entry in alike if entry.variant == old.variant]
        counterparts = same if same or swept else alike[:1]
        if counterparts and not swept and alike[0].measured > counterparts[0].measured:
            counterparts.append(alike[0])  # Its settings have changed, and both must pass.
        tolerances = baseline.tolerances_of(old.label).overridden(flags)
        asked = {score.question for score in old.results}
        for new in counterparts:
            unchecked -= sum(score.question in asked for score in new.results)
            name = title if new is counterparts[0] else f"{title}, now with {new.variant}"
            checks += [replace(c, model=name) for c in _check_model(old, new, tolerances, found)]
        strangers = (
            entry
            for entry in found
            if entry.name == old.name
            and all(entry.measured > new.measured for new in counterparts)
            and rivals[entry.description] != 1
            and (entry.description, entry.variant) not in gated
        )
        reasons = [_superseded(old, stranger) for stranger in strangers][:1]
        if not counterparts:
            wanted = ", ".join(old.facts.values())
            reasons.insert(0, f"Missing: the store has no {old.label} with {wanted}.")
        if reasons:
            checks.append(GateCheck("model", failure=" ".join(reasons), model=title))
    return GateResult(checks, max(unchecked, 0), list(_unwatched(baseline)))


def _superseded(old: GatedModel, new: GatedModel) -> str:
    was, now = differing([old.facts, new.facts])
    how = f"with {', '.join(now)}" if now else f"without {', '.join(was)}"
    other_images = (new.dataset, new.split) != (old.dataset, old.split)
    advice = _how_to_renew(old, new) if other_images else "Use --update, or another --name."
    return f"It was last measured {how}, which the baseline lacks. {advice}"


def _how_to_renew(old: GatedModel, new: GatedModel) -> str:
    if new.weights == old.weights:
        return "The weights are the baseline's. If the change is meant, renew it with --update."
    return (
        "The weights have changed too, so --update could hide a loss. To renew the baseline, "
        "measure its old weights in the new way and --update; then measure and check these."
    )


def blind_spots(baseline: Baseline) -> Iterator[str]:
    """Yield the reasons why a loss of robustness could pass this baseline."""
    for entry, title in zip(baseline.models, _titles(baseline.models), strict=True):
        points = baseline.tolerances_of(entry.label).accuracy
        attacked = [s for s in entry.results if s.attack != CLEAN and s.is_accuracy]
        at_zero = [score for score in attacked if score.percent <= points and not score.median]
        if not attacked:
            yield f"{title} has no result under attack, so a loss of robustness would pass."
        elif at_zero:
            yield (
                f"{title} cannot fall by more than the tolerance of {points:g} under "
                f"{'; '.join(f'{s.title} ({s.percent:g}%)' for s in at_zero)}. "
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
    watched = {"accuracy", "fail_under"}
    for entry in baseline.models:
        named.update(baseline.tolerances_of(entry.label).model_dump(exclude_none=True))
        watched.update(entry.measures)
        watched.update("median" for score in entry.results if score.median is not None)
        watched.update("transfer" for score in entry.results if score.attack == TRANSFER_MATRIX)
    if idle := sorted(named - watched):
        yield f"No model has a value for these, so they are not watched: {', '.join(idle)}."


def _check_model(
    old: GatedModel, new: FoundModel, tolerances: Tolerances, found: Sequence[GatedModel]
) -> Iterator[GateCheck]:
    if new.unfinished:
        yield GateCheck("last command", failure=new.unfinished)
        return
    if new.fingerprint == old.fingerprint:
        yield from (_check_score(score, old, new, tolerances) for score in old.results)
        yield from _check_mechanism(old, new, tolerances)
    else:
        changed = f"Other images: the pixels, labels or preprocessing of {new.dataset} have changed"
        yield GateCheck("images", failure=f"{changed}. {_how_to_renew(old, new)}")
    if tolerances.fail_under is not None:
        yield _check_floor(old, new, tolerances.fail_under)
    if warnings := [code for code in new.warnings if code not in old.warnings]:
        advice = f" {_how_to_renew(old, new)}" if new.weights == old.weights else ""
        failure = f"New warnings about the model: {', '.join(warnings)}.{advice}"
        yield GateCheck("warnings", failure=failure)
    # Equal seeds give equal first weights, so a defense that does nothing ends as vanilla.
    twin = any(entry.defense == "vanilla" and entry.weights == new.weights for entry in found)
    if twin and new.defense != "vanilla" and new.weights != old.weights:
        yield GateCheck("weights", failure="They are vanilla's, so the defense did nothing.")


def _check_floor(old: GatedModel, new: GatedModel, floor: float) -> GateCheck:
    """Every attack at one of the baseline's budgets counts, even one that the baseline lacks."""
    threats = {score.threat for score in old.results if score.is_robust_accuracy}
    robust = (s for s in new.results if s.is_robust_accuracy and s.threat in threats)
    if (lowest := min(robust, key=lambda score: score.percent, default=None)) is None:
        return GateCheck("floor", floor, failure="No valid accuracy under attack was found.")
    under = f"{lowest.percent:g}% is under the floor of {floor:g}%."
    failure = under if lowest.percent < floor else None
    return GateCheck(f"floor: {lowest.title}", floor, lowest.percent, failure=failure)


def _check_score(
    score: Score, old: GatedModel, new: FoundModel, tolerances: Tolerances
) -> GateCheck:
    name, expected, what, unit = score.title, score.percent, "Accuracy", " points"
    tolerance = tolerances.transfer if score.attack == TRANSFER_MATRIX else tolerances.accuracy
    if score.median is not None:
        name, expected, what, unit = f"{name}, median ε", score.median, "The median", ""
        percent = MEDIAN_PERCENT if tolerances.median is None else tolerances.median
        tolerance = percent / 100 * expected
    same = next((other for other in new.results if not _mismatch(score, other)), None)
    if same is None:
        return GateCheck(name, expected, None, tolerance, _why_absent(score, old, new))
    found = same.percent if score.median is None else same.median or 0.0
    check = GateCheck(name, expected, found, tolerance)
    change, retrained = check.change or 0.0, new.weights != old.weights
    revised = tolerance is not None and score.revision not in (None, same.revision)
    gained = change > 0 and retrained and same.is_accuracy
    if tolerance is None or abs(change) <= tolerance or gained:
        reasons = []
    elif not same.is_accuracy:
        reasons = [f"The rate moved by {change:+g} points."]
    elif change < 0:
        reasons = [f"{what} fell by {-change:g}{unit}.{_retuned(old, new)}"]
    else:
        cause = "the scoring has changed" if score.attack == CLEAN else "the attack is weaker"
        reasons = [f"{what} rose by {change:g}{unit} on unchanged weights: {cause}."]
    if revised and (reasons or retrained):
        reasons += ["The attack has another version than the baseline's.", _how_to_renew(old, new)]
    elif reasons and score.revision != same.revision:
        reasons += ["The baseline has no version of the attack, which may be stronger by now."]
        reasons += [_how_to_renew(old, new)]
    return replace(check, failure=" ".join(reasons) or None)


def _why_absent(score: Score, old: GatedModel, new: FoundModel) -> str:
    for other, reason in new.invalid:
        if not _mismatch(score, other):
            return reason
    alike = [other for other in new.results if other.question == score.question]
    alike += [other for other in new.results if other.threat == score.threat and other.eps]
    cause = _mismatch(score, alike[0]) if alike else "Missing: the store has no such result."
    attack = f" ({score.cli_name})" if score.sample else ""  # A headline is no name of an attack.
    advice = f"Ask for the baseline's --attack{attack} and --images ({score.images}) again."
    return f"{cause} {advice} {_how_to_renew(old, new)}"


def _mismatch(old: Score, new: Score) -> str | None:
    if new.question != old.question:
        return f"Missing: at this budget the store has other attacks, such as {new.title}."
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


def _titles(entries: Sequence[GatedModel]) -> Iterator[str]:
    """Yield each label, with the facts that distinguish it from others of that label."""
    facts: dict[str, list[dict[str, str]]] = {}
    for entry in entries:
        facts.setdefault(entry.label, []).append(entry.facts)
    details = {label: iter(differing(each)) for label, each in facts.items()}
    for entry in entries:
        detail = ", ".join(next(details[entry.label]))
        yield f"{entry.label} ({detail})" if detail else entry.label
