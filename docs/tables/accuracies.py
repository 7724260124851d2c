"""The tables of accuracies, from the studies in results/."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from defenses import DEFENSES
from docs.tables.measurements import Line, Measurements, average, percent, percent_with_noise
from reports.model.table import Table
from reports.records import CLEAN, WORST_CASE, Model
from reports.sections.studies.study_sections import study_sections

RESNETS = ("vanilla, released", "DVERGE, released")


def diversity(measured: Measurements, models: Sequence[Model]) -> Line:
    """The cells under Transfer and Cosine."""
    return (
        average([100 * rate for rate, _ in measured.transfer(models)]),
        average([model.measures["gradient_cosine"] for model in models], 2),
    )


def small_networks(measured: Measurements, dataset: str) -> Iterator[Line]:
    yield "Ensemble", "Clean", "PGD", "Worst case", "Transfer", "Cosine", "Seconds", "Seeds"
    for label in DEFENSES:
        models = measured.models(label, dataset)
        if not (worst := measured.results(models)):
            continue
        # Only the first seeds all trained on one machine.
        costs = [m.training.total_seconds for m in models if m.training and m.seed == 0]
        yield (
            label,
            percent(measured.results(models, CLEAN)),
            percent(measured.results(models, "pgd")),
            percent_with_noise(worst),
            *diversity(measured, models),
            average(costs, 0),
            str(len(worst)),
        )


def resnets(measured: Measurements) -> Iterator[Line]:
    rows = [(CLEAN, 0.0, 200)]
    rows += [(attack, eps, 200) for eps in (0.01, 0.02) for attack in ("pgd", WORST_CASE)]
    rows += [(attack, 0.01, 50) for attack in ("autoattack", WORST_CASE)]
    yield "Attack", "ε", "Images", *RESNETS
    for attack, eps, images in rows:
        cell = percent_with_noise if attack == WORST_CASE else percent
        found = (
            measured.results(measured.models(m, "cifar10"), attack, images, eps) for m in RESNETS
        )
        yield f"`{attack}`", str(eps or ""), str(images), *map(cell, found)


def frontier(measured: Measurements, part: str) -> Iterator[Line]:
    """One of the tables of the frontier's own section."""
    for item in study_sections([measured.study("frontier")], measured.collection)[0].items:
        if isinstance(item, Table) and item.name == f"frontier-{part}":
            for cells in (item.columns, *(row.cells for row in item.rows)):
                yield list(map(str, cells))


TABLES: dict[str, Callable[[Measurements], Iterator[Line]]] = {
    "svhn": partial(small_networks, dataset="svhn"),
    "cifar10": partial(small_networks, dataset="cifar10"),
    "frontier": partial(frontier, part="equal-clean"),
    "resnets": resnets,
}
