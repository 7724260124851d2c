"""The Fourier heat map: its record, its maps, and the table of its bands."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from reports.analysis.grouping import Scope, Series
from reports.model.figure import Figure, HeatMap
from reports.model.section import THREATS, Section
from reports.model.table import About, Evidence, Table
from reports.records import Profile
from reports.sections.cells import result_footnotes, scope_figure
from reports.sections.profiles import Number, by_protocol, profile_table

FOURIER = "fourier"
BANDS = ("low", "middle", "high")
BANDS_NOTE = (
    "Low frequencies lie within a third of the way from the map's centre to its edge, middle ones "
    "within two thirds, and high ones beyond."
)


class FourierMap(Profile):
    """How many images are wrong once a wave of each frequency is added."""

    method: str = FOURIER
    rows: list[int]
    columns: list[int]
    """The vertical and horizontal frequencies, in cycles over the image."""
    wrong: list[list[int]]
    members_wrong: list[list[list[int]]]

    @property
    def errors(self) -> dict[str, NDArray[np.float64]]:
        """In percent: the ensemble's map under no name, and each member's if there are several."""
        members = self.members_wrong if len(self.members_wrong) > 1 else []
        maps = {"": self.wrong} | {f"member {n}": own for n, own in enumerate(members, 1)}
        return {name: 100 * np.array(wrong) / self.images for name, wrong in maps.items()}

    @property
    def bands(self) -> dict[str, NDArray[np.bool_]]:
        """The cells of each band."""
        down, across = (np.array(axis) / -axis[0] for axis in (self.rows, self.columns))
        band = np.digitize(np.hypot(down[:, None], across), [1 / 3, 2 / 3])
        return {name: band == place for place, name in enumerate(BANDS)}


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "A wave of one frequency is added to every image. The error shows which frequencies a "
        "model relies on, and whether its members rely on different ones."
    )
    items = [make(scope) for scope in scopes for make in (_figure, _table)]
    return Section(FOURIER, "Fourier maps", intro, items, view=THREATS)


def _table(scope: Scope) -> Table:
    def numbers(record: FourierMap) -> Iterator[Number]:
        for whose, errors in record.errors.items():
            for band, cells in ({"all": np.full(errors.shape, True)} | record.bands).items():
                name = f"{whose}, {band}" if whose else f"{band} frequencies"
                yield Number(name, errors[cells].mean(), competes=False, headline=not whose)

    caption = f"Error (%) on {scope.name} under waves, by frequency. Lower is better."
    return profile_table(scope, FourierMap, "fourier-bands", caption, numbers, [BANDS_NOTE])


def _figure(scope: Scope) -> Figure:
    protocols = by_protocol(scope, FourierMap)
    common = f" ({next(iter(protocols))})" if len(protocols) == 1 else ""
    panels = [
        panel
        for protocol, own in protocols.items()
        for series, seeds in own.items()
        for panel in _maps(series, seeds, "" if common else protocol)
    ]
    caption = f"Error (%) on {scope.name} under a wave of each frequency{common}."
    note = (
        "Frequencies are in cycles over the image, with the lowest in the centre. Light is worse."
    )
    return scope_figure(scope, FOURIER, caption, panels, [note])


def _maps(series: Series, seeds: Sequence[FourierMap], protocol: str) -> Iterator[HeatMap]:
    errors = [each.errors for each in seeds]
    for whose in errors[0]:
        yield HeatMap(
            ", ".join(filter(None, [series.name, whose, protocol])),
            "Horizontal frequency",
            "Vertical frequency",
            np.mean([each[whose] for each in errors], axis=0).round(1).tolist(),
            result_footnotes(series, seeds),
            About(defense=(series.key,), attack=(FOURIER,)),
            Evidence(tuple(each.id for each in seeds)),
            x_ticks=_ticks(seeds[0].columns),
            y_ticks=_ticks(seeds[0].rows),
        )


def _ticks(frequencies: Sequence[int]) -> list[tuple[int, str]]:
    centre = frequencies.index(0)
    places = (centre - centre // 2, centre, centre + centre // 2)
    return [(place, str(frequencies[place]).replace("-", "−")) for place in places]
