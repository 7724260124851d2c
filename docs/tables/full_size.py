"""The tables of the ResNet-20 that we trained on all of CIFAR-10."""

from collections.abc import Callable, Iterator

from defenses import DEFENSES
from docs.tables.accuracies import RESNETS, diversity
from docs.tables.measurements import Line, Measurements, percent, percent_with_noise
from reports.records import CLEAN, Model
from reports.sections.studies.published import published_tables

IMAGES = 1000
STUDIES = ("from-scratch", "ladder", "recipe")


def ensembles(measured: Measurements) -> dict[str, list[Model]]:
    """By defense and epochs, where + marks those that follow the released vanilla ensemble's."""
    found = {}
    studied = (model for study in STUDIES for model in measured.studied(study))
    for model in sorted(studied, key=lambda model: list(DEFENSES).index(model.defense)):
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


def details(measured: Measurements) -> Iterator[Line]:
    yield "Defense, epochs", "Precision", "PGD", "Worst case at 0.02", "Transfer", "Cosine"
    released = {label: measured.models(label, "cifar10") for label in RESNETS}
    for name, models in (ensembles(measured) | released).items():
        training = models[0].training
        yield (
            name,
            str(training.recipe["precision"]) if training else "",
            percent(measured.results(models, "pgd")),
            percent(measured.results(models, images=IMAGES, eps=0.02)),
            *diversity(measured, models),
        )


def our_weights(measured: Measurements) -> Iterator[Line]:
    yield "Clean", "Worst case at 0.01", "At 0.02"
    models = measured.models("FDT-hybrid, our weights", "cifar10")
    yield (
        percent(measured.results(models, CLEAN)),
        *(percent(measured.results(models, eps=eps)) for eps in (0.01, 0.02)),
    )


def _published(defense: str) -> Line:
    for line in published_tables()["table2"]:
        if (line.dataset, line.model) == ("cifar10", defense):
            return [line.numbers[condition].main for condition in ((CLEAN, None), ("pgd", 0.01))]
    return "", ""


TABLES: dict[str, Callable[[Measurements], Iterator[Line]]] = {
    "full-size": accuracies,
    "full-size-details": details,
    "our-weights": our_weights,
}
