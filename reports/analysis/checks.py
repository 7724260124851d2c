"""Each result, checked against the other stored results of its model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reports.analysis.statistics import scores
from reports.records import BROKEN, SURVIVED, Result, StoredFinding
from reports.records.collection import Collection
from reports.text import budget

# A lead of this many standard deviations in a sign test arises by luck about once in 200.
CLEAR_LEAD = 2.5
# Two estimates of an image's share of right answers seldom differ by more than this.
SHARE_NOISE = 0.25


@dataclass(frozen=True)
class BestKnown:
    result: Result
    """A copy of the result, in which every image that another attack broke counts as broken."""
    broken_by: dict[str, int]
    """How many more images fell, by the name of the attack."""
    records: tuple[str, ...]
    """The ids of those attacks' results."""


def best_known(result: Result, others: Sequence[Result]) -> BestKnown:
    """Count the images that `others`, the same model's results, broke within the budget."""
    standing, broken_by, records = scores(result), Counter[str](), []
    outcomes, predicted = list(result.outcomes), list(result.predicted)
    for other, theirs in _within_budget(result, others):
        gaps = standing - theirs
        # The least of several noisy shares is too low, so small gaps go to the stronger attack.
        taken = gaps > (-SHARE_NOISE if np.nansum(gaps) > 0 else SHARE_NOISE)
        if (lost := float(gaps[taken].sum())) > 0:
            smaller = other.eps is not None and other.eps != result.eps
            name = other.suite or other.attack
            name = f"{name} at {budget(other.eps or 0)}" if smaller else name
            broken_by[name] += max(1, round(lost))
            records.append(other.id)
            standing = np.where(taken, theirs, standing)
            answers = dict(zip(other.indices, other.predicted, strict=True))
            for row in np.flatnonzero(taken & (theirs <= 0.5)):
                if outcomes[row] == SURVIVED:
                    outcomes[row], predicted[row] = BROKEN, answers[result.indices[row]]
    if records:
        update = {"outcomes": "".join(outcomes), "predicted": predicted}
        expected = result.expected and standing.tolist()
        result = result.model_copy(update=update | {"expected": expected})
    return BestKnown(result, dict(broken_by), tuple(records))


class CrossCheck:
    """It knows all results that the stores have of a model, whichever command made them."""

    def __init__(self, collection: Collection) -> None:
        self._models = collection.models
        self._by_model = defaultdict[str, list[Result]](list)
        for result in collection.stored_results():
            self._by_model[result.model].append(result)

    def best_known(self, result: Result) -> BestKnown:
        return best_known(result, self._by_model[result.model])

    def checked(self, result: Result) -> Result:
        """Return the result with every warning that applies to it, besides its stored ones."""
        found = []
        if result.is_worst_case:
            found += _partly_attacked(result, self._by_model[result.model])
        if result.norm and not (result.adaptive or result.black_box):
            found += self._models[result.model].masking
        stored = {finding.code for finding in result.flags}
        new = [finding for finding in found if finding.code not in stored]
        return result.model_copy(update={"flags": result.flags + new}) if new else result

    def met_ensemble_attack(self, model_id: str) -> bool:
        return any(result.for_ensembles for result in self._by_model[model_id])


def _partly_attacked(result: Result, others: Sequence[Result]) -> list[StoredFinding]:
    """Warn if an attack clearly lowered the worst case on some images, and never met the rest."""
    rivals = list(_within_budget(result, others))
    whole = [other for other, theirs in rivals if not np.isnan(theirs).any()]
    standing = scores(best_known(result, whole).result)
    for other, theirs in rivals:
        gained, lost = int((standing - theirs > 0.5).sum()), int((theirs - standing > 0.5).sum())
        if gained - lost > CLEAR_LEAD * (gained + lost) ** 0.5:
            message = (
                f"{other.suite or other.attack} met only {(~np.isnan(theirs)).sum()} of the "
                f"{result.images} images, and broke {gained} that had survived. It would break "
                "more of the rest, so this accuracy is too high."
            )
            advice = f"Run that attack again with --images {result.images}."
            return [StoredFinding(code="partly-attacked", message=message, advice=advice)]
    return []


def _within_budget(
    result: Result, others: Sequence[Result]
) -> Iterator[tuple[Result, NDArray[np.float64]]]:
    """Yield each other result in this norm and at no larger ε, with its scores on this result's
    images. An image that it did not attack scores NaN."""
    if (eps := result.eps) is None:
        return
    # The first to break an image gets the credit: single attacks at this budget come first.
    for other in sorted(others, key=lambda o: (bool(o.suite), -(o.eps or 0), o.attack, o.id)):
        if other.id == result.id or other.norm != result.norm:
            continue
        if other.distances and not result.expected:  # A distance gives no share of queries.
            theirs = np.array([found is None or found > eps for found in other.distances], float)
        elif other.eps is not None and other.eps <= eps:
            theirs = scores(other)
        else:
            continue
        if other.indices != result.indices:
            by_index = dict(zip(other.indices, theirs.tolist(), strict=True))
            theirs = np.array([by_index.get(index, np.nan) for index in result.indices])
        yield other, theirs
