"""Where a label goes, so that it covers nothing. The page does the same in `labels.js`."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]
Box = tuple[float, float, float, float]
"""Left, bottom, right and top, in points."""

DISTANCES = np.array([5, 11, 17, 24, 32, 42, 54, 70, 90])
ANGLES = np.radians(np.arange(-180, 180, 15))
# What a place costs, in points of distance: for each piece of a line under the label, for each
# piece of its leader over another label or a marker, and for covering one or leaving the panel.
ON_A_LINE, CROSSING, COVERING = 3, 8, 1000
LEFT_OF_A_LINES_END = 60


@dataclass(frozen=True)
class Place:
    middle: tuple[float, float]
    leader_end: tuple[float, float] | None
    """Set where the label is too far from its point to do without a line."""


@dataclass
class LabelPlacer:
    panel: Box
    lines: Points
    """N×2 points along everything that is drawn."""
    rightward: bool
    """Whether names stand at the ends of lines."""
    taken: list[Box] = field(default_factory=list)

    def reserve(self, x: float, y: float, radius: float) -> None:
        self.taken.append((x - radius, y - radius, x + radius, y + radius))

    def place(
        self, point: Points, width: float, height: float, *, optional: bool = False
    ) -> Place | None:
        """The cheapest place around a point. An optional label stays close, or is left out."""
        distances = DISTANCES[:2] if optional else DISTANCES
        distance, angle = (each.ravel() for each in np.meshgrid(distances, ANGLES))
        direction = np.stack([np.cos(angle), np.sin(angle)], axis=1)
        ends, half = point + distance[:, None] * direction, np.array([width, height]) / 2
        middles = ends + half * (direction * [3, 1.5]).clip(-1, 1)
        low, high, taken = middles - half, middles + half, np.array(self.taken)
        leaders = point + np.linspace(0.3, 1, 8)[:, None, None] * (ends - point)

        covers = _overlaps(low, high, taken[:, :2], taken[:, 2:])
        covers += ((low < self.panel[:2]) | (high > self.panel[2:])).any(axis=1)
        others = taken[~((taken[:, :2] < point) & (point < taken[:, 2:])).all(axis=1)]
        cost = distance + np.abs(angle) + COVERING * covers
        cost += LEFT_OF_A_LINES_END * (self.rightward and not optional) * (direction[:, 0] < 0.4)
        cost += ON_A_LINE * _overlaps(low, high, self.lines, self.lines)
        cost += CROSSING * sum(_overlaps(at, at, others[:, :2], others[:, 2:]) for at in leaders)
        best = int(cost.argmin())
        if optional and covers[best]:
            return None
        self.taken.append((*low[best], *high[best]))
        if distance[best] == DISTANCES[0]:
            return Place(tuple(middles[best]), None)
        for x, y in leaders[:, best]:
            self.reserve(x, y, 0.5)
        return Place(tuple(middles[best]), tuple(ends[best]))


def along(points: Points, step: float = 3) -> Points:
    """Evenly spaced points on the line through these."""
    lengths = np.cumsum([0, *np.linalg.norm(np.diff(points, axis=0), axis=1)])
    at = np.arange(0, np.nan_to_num(lengths[-1]), step)
    return np.stack([np.interp(at, lengths, column) for column in points.T], axis=1)


def _overlaps(low: Points, high: Points, their_low: Points, their_high: Points) -> NDArray[np.int_]:
    """How many of their boxes each of ours overlaps."""
    meets = (low[:, None] < their_high) & (high[:, None] > their_low)
    counts: NDArray[np.int_] = meets.all(axis=2).sum(axis=1)
    return counts
