"""Certificates by randomised smoothing: their record, table and curves."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from statistics import fmean

import numpy as np

from reports.analysis.grouping import Scope, Series
from reports.model.figure import Curve, Figure, Plot
from reports.model.section import THREATS, Section
from reports.model.table import About, Evidence, Table
from reports.records import Profile
from reports.sections.cells import about_series, result_footnotes, scope_figure
from reports.sections.profiles import Number, by_protocol, profile_table
from reports.text import budget

CERTIFY = "certify"
POINTS = 100
NOTE = (
    "These are results about the smoothed model, which gives the model's commonest answer under "
    "Gaussian noise of deviation sigma. They are no bound on the model itself. Each image's "
    "certificate is wrong with a chance of at most alpha."
)


class Certificates(Profile):
    """Each image's certified L2 radius, for the smoothed model."""

    method: str = CERTIFY
    indices: list[int]
    labels: list[int]
    predicted: list[int]
    """The class that was chosen, even where the smoothed model abstains."""
    hits: list[int]
    """How many of the samples gave that class."""
    radii: list[float | None]
    """None where the smoothed model abstains."""
    largest_radius: float
    """The radius of an image on which all samples agree."""

    def accuracy_at(self, radius: float) -> float:
        return certified_share(self.labels, self.predicted, self.radii, radius)

    @property
    def mean_radius(self) -> float:
        images = zip(self.labels, self.predicted, self.radii, strict=True)
        return fmean((radius or 0) * (label == chosen) for label, chosen, radius in images)


def certified_share(
    labels: Sequence[int], predicted: Sequence[int], radii: Sequence[float | None], least: float
) -> float:
    images = zip(labels, predicted, radii, strict=True)
    return fmean(label == chosen and r is not None and r >= least for label, chosen, r in images)


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "An attack shows how low accuracy can fall, and a certificate how high it must stay. "
        "A model that was not trained under such noise usually certifies little."
    )
    items = [make(scope) for scope in scopes for make in (_table, _figure)]
    return Section("certificates", "Certificates of the smoothed model", intro, items, view=THREATS)


def _table(scope: Scope) -> Table:
    caption = f"Certified accuracy (%) of the smoothed models on {scope.name}, by L2 radius."
    mean = "The mean radius counts a wrong answer or an abstention as 0."
    return profile_table(scope, Certificates, "certificates", caption, _numbers, [NOTE, mean])


def _numbers(record: Certificates) -> Iterator[Number]:
    for line in record.headlines:
        yield Number(f"radius {budget(line.eps or 0)}", 100 * line.share)
    yield Number("abstains", 100 * record.radii.count(None) / record.images, competes=False)
    yield Number("mean radius", record.mean_radius, digits=3)


def _figure(scope: Scope) -> Figure:
    labels, about = ("Radius (L2)", "Certified accuracy (%)"), About(attack=(CERTIFY,))
    panels = [
        Plot(protocol, *labels, list(starmap(_curve, own.items())), from_zero=True, about=about)
        for protocol, own in by_protocol(scope, Certificates).items()
    ]
    caption = f"Certified accuracy of the smoothed models on {scope.name}."
    end = "A curve ends at the largest radius that its number of samples can certify."
    return scope_figure(scope, "certified-curve", caption, panels, [NOTE, end])


def _curve(series: Series, seeds: Sequence[Certificates]) -> Curve:
    radii = np.linspace(0, min(each.largest_radius for each in seeds), POINTS + 1).tolist()
    return Curve(
        series.name,
        series.style,
        radii,
        [100 * fmean(each.accuracy_at(radius) for each in seeds) for radius in radii],
        footnotes=result_footnotes(series, seeds),
        about=about_series(series),
        evidence=[Evidence(tuple(each.id for each in seeds))],
        markers=False,
    )
