"""Intervals from the images, errors from the seeds, and paired comparisons."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from reports.records import BROKEN, NOT_ATTEMPTED, SURVIVED, Result

Z_95 = 1.959963984540054
SIGNIFICANCE = 0.05


def wilson(accuracy: float, images: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    weight = Z_95**2 / images
    centre = (accuracy + weight / 2) / (1 + weight)
    half = math.sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
    return (0.0 if accuracy == 0 else centre - half, 1.0 if accuracy == 1 else centre + half)


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def standard_error(values: Sequence[float]) -> float | None:
    """From the sample deviation; one value has none."""
    count, centre = len(values), mean(values)
    if count < 2:
        return None
    return math.sqrt(math.fsum((value - centre) ** 2 for value in values) / (count - 1) / count)


def scores(result: Result) -> NDArray[np.float64]:
    """Each image's score: 1 or 0, or a randomised model's share."""
    if result.expected:
        return np.array(result.expected)
    return np.array(np.frombuffer(result.outcomes.encode(), np.uint8) == ord(SURVIVED), float)


def clean_accuracy(result: Result) -> float:
    """On the very images of an attack, before it."""
    return 1 - result.outcomes.count(NOT_ATTEMPTED) / result.images


def vulnerability(result: Result) -> float:
    """Vr: the share of all images that are right when clean and wrong under attack."""
    return result.outcomes.count(BROKEN) / result.images


def vulnerability_by_target(result: Result) -> dict[int, float]:
    """Vr split by the class that the broken images were taken for."""
    pairs = zip(result.predicted, result.outcomes, strict=True)
    counts = Counter(predicted for predicted, outcome in pairs if outcome == BROKEN)
    return {target: count / result.images for target, count in sorted(counts.items())}


def unbeaten(points: Sequence[Sequence[float]]) -> list[int]:
    """The positions of the (clean, robust) points that no other beats, by rising clean."""
    kept: list[int] = []
    for at in sorted(range(len(points)), key=lambda at: tuple(points[at]), reverse=True):
        if not kept or points[at][1] > points[kept[-1]][1]:
            kept.append(at)
    return kept[::-1]


@dataclass(frozen=True)
class PairedTest:
    difference: float
    p: float

    @property
    def within_noise(self) -> bool:
        return self.p >= SIGNIFICANCE


def compare(first: Sequence[Result], second: Sequence[Result]) -> PairedTest:
    """Test `first` minus `second`, each the seeds of one series on the same images."""
    gaps, *seeds = _paired(first, second)
    if len(first) == len(second) == 1 and not (first[0].expected or second[0].expected):
        p = mcnemar(int((gaps > 0).sum()), int((gaps < 0).sum()))
    else:
        p = _paired_over_seeds(gaps, *seeds)
    return PairedTest(float(gaps.mean()), p)


@cache
def mcnemar(wins: int, losses: int) -> float:
    """The exact two-sided p-value, from the images that only one side gets right."""
    total = wins + losses
    ways = tail = 1
    for count in range(min(wins, losses)):
        ways = ways * (total - count) // (count + 1)
        tail += ways
    return min(1.0, 2 * tail / (1 << total))


def _paired(first: Sequence[Result], second: Sequence[Result]) -> list[NDArray[np.float64]]:
    """Each image's gap in survival over the seeds; then each side's accuracy for each seed."""
    if any(result.indices != first[0].indices for result in (*first, *second)):
        raise ValueError("A paired comparison needs the same images on both sides.")
    ours, theirs = _survival(first), _survival(second)
    return [ours.mean(axis=0) - theirs.mean(axis=0), ours.mean(axis=1), theirs.mean(axis=1)]


def _survival(results: Sequence[Result]) -> NDArray[np.float64]:
    return np.array([scores(result) for result in results])


def _paired_over_seeds(gaps: NDArray[np.float64], *seeds: NDArray[np.float64]) -> float:
    """A t-test whose variance adds that from the images to that from each side's seeds."""
    from scipy.special import stdtr  # Half a second that a run with one seed need not pay.

    # With m images that differ, no exchange of the two sides is rarer than this.
    floor = min(1.0, 0.5 ** (int(np.count_nonzero(gaps)) - 1))
    error, freedom = _noise(gaps, *seeds)
    return max(floor, 2 * float(stdtr(freedom, -abs(gaps.mean()) / error))) if error else floor


def gap_interval(first: Sequence[Result], second: Sequence[Result]) -> tuple[float, float]:
    """The 95% interval of `first` minus `second`, by the t-test for several seeds."""
    from scipy.special import stdtrit

    gaps, *seeds = _paired(first, second)
    error, freedom = _noise(gaps, *seeds)
    half = error * float(stdtrit(freedom, 1 - SIGNIFICANCE / 2))
    return float(gaps.mean()) - half, float(gaps.mean()) + half


def _noise(*samples: NDArray[np.float64]) -> tuple[float, float]:
    """The standard error of a sum of means, with Welch–Satterthwaite degrees of freedom."""
    parts = [(x.var(ddof=1) / len(x), len(x) - 1) for x in samples if len(x) > 1]
    if (variance := sum(part for part, _ in parts)) == 0:
        return 0.0, 1.0
    return math.sqrt(variance), variance**2 / sum(part**2 / degrees for part, degrees in parts)
