"""The tables of the ResNet-20 that we trained on all of CIFAR-10."""

from collections.abc import Callable, Iterator

from docs.tables.measurements import Line, Measurements, percent, percent_with_noise
from reports.records import CLEAN, Model
from reports.sections.studies.published import published_tables

IMAGES = 1000
STUDIES = ("from-scratch", "ladder")


def ensembles(measured: Measurements) -> dict[str, list[Model]]:
    """By defense and epochs, where + marks those that follow the released vanilla ensemble's."""
    found = {}
    for model in (model for study in STUDIES for model in measured.studied(study)):
        if model.training and measured.results([model], images=IMAGES):
            more = "+" if "init" in model.changed else ""
            found[f"{model.label}, {more}{model.training.epochs}"] = [model]
    return found


def accuracies(measured: Measurements) -> Iterator[Line]:
    yield "Defense, epochs", "Clean", "Worst case", "Published clean", "Published PGD"
    for name, models in ensembles(measured).items():
        yield (
            name,
            percent(measured.results(models, CLEAN, 10_000)),
            percent_with_noise(measured.results(models, images=IMAGES)),
            *_published(models[0].defense),
        )


def _published(defense: str) -> Line:
    for line in published_tables()["table2"]:
        if (line.dataset, line.model) == ("cifar10", defense):
            return [line.figures[condition].main for condition in ((CLEAN, None), ("pgd", 0.01))]
    return "", ""


TABLES: dict[str, Callable[[Measurements], Iterator[Line]]] = {"full-size": accuracies}
