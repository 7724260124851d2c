"""The tables of the ResNet-20 that we trained on all of CIFAR-10."""

from collections.abc import Callable, Iterator

from defenses import DEFENSES
from docs.tables.accuracies import RESNETS, diversity
from docs.tables.measurements import Line, Measurements, percent, percent_with_noise
from reports.records import CLEAN, SURVIVED, Model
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


def recipe_attacks(measured: Measurements) -> Iterator[Line]:
    """Each attack at 0.01, beside what `triage` leaves of the same images."""
    yield "Attack", "Images", "Correct", "Correct under `triage`"
    models = measured.studied("recipe")
    [triage] = measured.results(models, "triage", IMAGES)
    for attack, images in (("curve", IMAGES), ("pgd", 500), ("autoattack", 50)):
        for result in measured.results(models, attack, images):
            correct = result.correct_at(0.01) if result.distances else result.correct
            yield (
                f"`{attack}`",
                f"{images:,}",
                str(correct),
                str(triage.outcomes[:images].count(SURVIVED)),
            )


def recipe_tries(measured: Measurements) -> Iterator[Line]:
    yield "Try", "Clean", "Worst case", "Seconds"
    for model in measured.studied("recipe-tries"):
        if model.training:
            yield (
                model.label,
                percent(measured.results([model], CLEAN, IMAGES)),
                percent_with_noise(measured.results([model], images=IMAGES)),
                f"{model.training.total_seconds:,.0f}",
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
    "recipe-attacks": recipe_attacks,
    "recipe-tries": recipe_tries,
}
