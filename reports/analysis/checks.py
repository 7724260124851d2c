"""What a model's other results say about one of them: best known figures, and warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reports.analysis.statistics import scores
from reports.records import WORST_CASE, Model, Result, StoredFinding
from reports.records.collection import Collection
from reports.text import budget

# A lead of this many standard deviations in a sign test arises by luck about once in 200.
CLEAR_LEAD = 2.5

NO_ENSEMBLE_ATTACK = StoredFinding(
    code="no-ensemble-attack",
    message="No attack made for ensembles has met this model. Others can leave many images "
    "standing that such an attack breaks.",
    advice="Add --attack fast or --attack triage.",
)


@dataclass(frozen=True)
class BestKnown:
    """A result's accuracy, once every image that another attack broke counts as broken."""

    accuracy: float
    broken_by: dict[str, int]
    """How many more images fell, by the name of the attack."""
    records: tuple[str, ...]
    """The ids of those attacks' results."""


def best_known(result: Result, others: Sequence[Result]) -> BestKnown:
    """`others` are of the same model. Those count that have this norm and no larger budget."""
    standing, broken_by, records = scores(result), Counter[str](), []
    for other, theirs in _within_budget(result, others):
        if (lost := float(np.fmax(standing - theirs, 0).sum())) > 0:
            smaller = other.eps is not None and other.eps != result.eps
            name = other.suite or other.attack
            broken_by[f"{name} at {budget(other.eps or 0)}" if smaller else name] += round(lost)
            records.append(other.id)
            standing = np.fmin(standing, theirs)
    accuracy = float(standing.mean()) if records else result.accuracy
    return BestKnown(accuracy, dict(broken_by), tuple(records))


def beaten_by_weaker(result: Result, others: Sequence[Result]) -> list[StoredFinding]:
    """Warnings for a many-step white-box result that one step or a black box clearly beats."""
    if result.black_box or result.one_step:
        return []
    weaker = [o for o in others if not o.suite and (o.black_box or o.one_step)]
    findings: dict[str, StoredFinding] = {}
    for other, theirs in _within_budget(result, weaker):
        gaps = scores(result) - theirs
        gained, lost = int((gaps > 0.5).sum()), int((gaps < -0.5).sum())
        if gained - lost > CLEAR_LEAD * (gained + lost) ** 0.5:
            code = "black-box-wins" if other.black_box else "one-step-wins"
            kind = "sees no gradients" if other.black_box else "takes a single step"
            finding = StoredFinding(
                code=code,
                message=f"{other.attack}, which {kind}, broke {gained} images that this left "
                "standing. The gradients mislead, and this accuracy is too high.",
                advice="Do not quote this number. Look for rounding, clipping or saturation in "
                f"the model, and list {other.method} and mora for the worst case.",
            )
            findings.setdefault(code, finding)
    return list(findings.values())


class CrossCheck:
    """Holds each result against all that the stores know of its model, whichever command ran it."""

    def __init__(self, collection: Collection) -> None:
        self._models = collection.models
        self._by_model = defaultdict[str, list[Result]](list)
        for result in collection.stored_results():
            self._by_model[result.model].append(result)

    def best_known(self, result: Result) -> BestKnown:
        return best_known(result, self._by_model[result.model])

    def findings(self, result: Result) -> list[StoredFinding]:
        """Those that were stored with it, and those that come of comparing it."""
        stored = {finding.code for finding in result.flags}
        found = beaten_by_weaker(result, self._by_model[result.model])
        if result.norm and not (result.adaptive or result.black_box):
            found += self._models[result.model].masking
        return [*result.flags, *(finding for finding in found if finding.code not in stored)]

    def met_ensemble_attack(self, model: Model) -> bool:
        results = self._by_model[model.id]
        return any(result.for_ensembles for result in results)

    def checked(self, result: Result, model: Model) -> Result:
        """The result with all of its warnings."""
        findings = self.findings(result)
        if result.attack == WORST_CASE and model.members > 1:
            findings += [] if self.met_ensemble_attack(model) else [NO_ENSEMBLE_ATTACK]
        return result if findings == result.flags else result.model_copy(update={"flags": findings})


def _within_budget(
    result: Result, others: Sequence[Result]
) -> Iterator[tuple[Result, NDArray[np.float64]]]:
    """Each with its scores on the result's images, and NaN for those that it did not attack.
    Single attacks come before suites, and this budget before smaller ones, to get the credit."""
    if (eps := result.eps) is None:
        return
    for other in sorted(others, key=lambda o: (bool(o.suite), -(o.eps or 0), o.attack, o.id)):
        if other.id == result.id or other.norm != result.norm:
            continue
        if other.distances:
            theirs = np.array([found is None or found > eps for found in other.distances], float)
        elif other.eps is not None and other.eps <= eps:
            theirs = scores(other)
        else:
            continue
        if other.indices != result.indices:
            by_index = dict(zip(other.indices, theirs.tolist(), strict=True))
            theirs = np.array([by_index.get(index, np.nan) for index in result.indices])
        yield other, theirs
