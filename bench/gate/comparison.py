"""The gate's verdicts: one for each number of the baseline."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bench.gate.baseline import DIGITS, Baseline, GatedModel, Score, Tolerances
from reports.records import TRANSFER_MATRIX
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
        return round(self.found - self.expected, DIGITS)


@dataclass(frozen=True)
class GateResult:
    checks: list[GateCheck]
    unchecked: int
    """How many of the store's results the baseline lacks."""

    @property
    def failures(self) -> list[GateCheck]:
        return [check for check in self.checks if check.failure]


def compare(
    baseline: Baseline, found: Sequence[GatedModel], points: float | None = None
) -> GateResult:
    """`found` has the newest models first. `points` replaces every tolerance of accuracy."""
    expected = baseline.models
    rivals = Counter(entry.description for entry in expected)
    checks: list[GateCheck] = []
    unchecked = sum(len(entry.results) for entry in found)
    for old, title in zip(expected, _titles(expected), strict=True):
        swept = rivals[old.description] > 1
        alike = [entry for entry in found if entry.description == old.description]
        same = [entry for entry in alike if entry.variant == old.variant]
        new = next(iter(same if same or swept else alike), None)
        if new is None:
            wanted = ", ".join(_facts(old).values())
            own = [
                GateCheck("model", failure=f"Missing: the store has no {old.label} with {wanted}.")
            ]
        else:
            tolerances = baseline.tolerances_of(old.label).with_accuracy(points)
            own = [_check_score(score, old, new, tolerances) for score in old.results]
            own += _check_mechanism(old, new, tolerances)
            own += _check_twins(old, new, found)
            asked = {score.question for score in old.results}
            unchecked -= sum(score.question in asked for score in new.results)
        checks += [replace(check, model=title) for check in own]
    return GateResult(checks, max(unchecked, 0))


def _check_score(
    score: Score, old: GatedModel, new: GatedModel, tolerances: Tolerances
) -> GateCheck:
    transfer = score.attack == TRANSFER_MATRIX
    tolerance = tolerances.transfer if transfer else tolerances.accuracy
    check = partial(GateCheck, score.title, score.percent, tolerance=tolerance)
    alike = [other for other in new.results if other.question == score.question]
    if not alike:
        return check(failure="Missing: the store has no such result.")
    if new.fingerprint != old.fingerprint:
        return check(failure=f"Other images: the contents of {new.dataset} have changed.")
    same = next((other for other in alike if not _mismatch(score, other)), None)
    if same is None:
        return check(failure=_mismatch(score, alike[0]))
    change = round(same.percent - score.percent, DIGITS)
    failure = None
    if tolerance is not None and abs(change) > tolerance:
        if transfer:
            failure = f"The rate of transfer between members moved by {change:+g} points."
        elif change < 0:
            failure = f"Accuracy fell by {-change:g} points.{_retuned(old, new)}"
        elif new.weights == old.weights:
            cause = "the scoring has changed" if score.attack == "clean" else "the attack is weaker"
            failure = f"Accuracy rose by {change:g} points on unchanged weights: {cause}."
    return check(same.percent, failure=failure)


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


def _facts(entry: GatedModel) -> dict[str, str]:
    described = {"dataset", "split", "arch", "members", "seed", "rule", "preset"}
    return flattened(entry.model_dump(include=described) | entry.changed)


def _titles(entries: Sequence[GatedModel]) -> Iterator[str]:
    """The label, with whatever tells it from the others of that label."""
    facts: dict[str, list[dict[str, str]]] = {}
    for entry in entries:
        facts.setdefault(entry.label, []).append(_facts(entry))
    details = {label: iter(differing(each)) for label, each in facts.items()}
    for entry in entries:
        detail = ", ".join(next(details[entry.label]))
        yield f"{entry.label} ({detail})" if detail else entry.label
