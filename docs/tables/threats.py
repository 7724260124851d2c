"""Our published weights beside the released vanilla ensemble, under every threat."""

from collections.abc import Callable, Iterator

from docs.tables.measurements import Line, Measurements, average, percent
from reports.records import CLEAN, WORST_CASE, Kind, profiles_of
from reports.sections.certificates import Certificates
from reports.sections.corruptions import CorruptionScores
from reports.sections.fourier import FourierMap
from reports.text import NORMS, budget

LABELS = ("vanilla, released", "FDT-hybrid, our weights")
IMAGES = 100


def every_threat(measured: Measurements) -> Iterator[Line]:
    yield "Threat", *LABELS
    models = [measured.models(label, "cifar10") for label in LABELS]
    yield "clean", *(percent(measured.results(own, CLEAN, IMAGES)) for own in models)
    ids = [own[0].id for own in models]
    worst = {
        (result.norm, result.eps, result.model): result
        for result in measured.collection.results
        if result.model in ids and (result.attack, result.images) == (WORST_CASE, IMAGES)
    }
    for norm, name in NORMS.items():
        for eps in sorted({eps for own, eps, _ in worst if own == norm and eps}):
            cells = (percent([r for key, r in worst.items() if key == (norm, eps, i)]) for i in ids)
            yield f"worst case, {name} ε = {budget(eps)}", *cells
    corrupted, maps = _records(measured, CorruptionScores), _records(measured, FourierMap)
    yield "generated corruptions", *(average([each.percent.mean()]) for each in corrupted)
    for band, cells_of_band in maps[0].bands.items():
        errors = (each.errors[""][cells_of_band].mean() for each in maps)
        yield f"waves of {band} frequency", *(average([100 - error]) for error in errors)
    certificates = _records(measured, Certificates)
    for radius in (line.eps or 0 for line in certificates[0].headlines):
        shares = (average([100 * each.accuracy_at(radius)]) for each in certificates)
        yield f"smoothed, certified at L2 {budget(radius)}", *shares


def _records(measured: Measurements, kind: type[Kind]) -> list[Kind]:
    by_model = {each.model: each for each in profiles_of(kind, measured.collection.profiles)}
    return [by_model[measured.models(label, "cifar10")[0].id] for label in LABELS]


TABLES: dict[str, Callable[[Measurements], Iterator[Line]]] = {"every-threat": every_threat}
