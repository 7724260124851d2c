"""The tables of accuracies, one or two for each study in results/."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from defenses import DEFENSES
from docs.tables.measurements import Line, Measurements, average, percent, percent_with_noise
from reports.analysis.facts import without_prefix
from reports.model.table import Table
from reports.records import CLEAN, WORST_CASE, Model
from reports.sections.studies.study_sections import study_sections
from reports.text import flattened

CONTROLS = (
    *("fdt-hybrid", "no allocation", "weak parts kept", "no targeted attack"),
    *("noise at random frequencies", "Gaussian noise, matched", "pgd-at, matched"),
)
TRENDS = ("τ₂ = 0.4", "fdt-hybrid", "τ₂ = 1.6", "5 members")
RESNETS = ("vanilla, released", "DVERGE, released")
DEAR = ("pgd", "mora", "mora-mt", "autoattack", "spsa", "spsa-surrogate", "transfer", WORST_CASE)


def diversity(measured: Measurements, models: Sequence[Model]) -> Line:
    """The cells under Transfer and Cosine."""
    return (
        average([100 * rate for rate, _ in measured.transfer(models)]),
        average([model.measures["gradient_cosine"] for model in models], 2),
    )


def small_networks(measured: Measurements, dataset: str, labels: Sequence[str]) -> Iterator[Line]:
    yield (
        "Ensemble",
        "Clean",
        "PGD",
        "Worst case",
        "Transfer",
        "Cosine",
        "Confidence",
        "Seconds",
        "Seeds",
    )
    for label in labels:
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
            average([model.measures["confidence"] for model in models], 2),
            average(costs, 0),
            str(len(worst)),
        )


def attacks(measured: Measurements, names: Sequence[str], images: int) -> Iterator[Line]:
    yield "Ensemble", *(f"`{name}`" for name in names)
    for label in DEFENSES:
        first = [model for model in measured.models(label, "svhn") if model.seed == 0]
        if all(cells := [percent(measured.results(first, name, images)) for name in names]):
            yield label, *cells


def resnets(measured: Measurements) -> Iterator[Line]:
    bounded = ("fgsm", "bim", "mim", "pgd", WORST_CASE)
    rows = [(CLEAN, 0.0, 200), *((name, eps, 200) for name in bounded for eps in (0.01, 0.02))]
    rows += [("cw", 0.0, 200), *((name, 0.01, 50) for name in ("pgd", "autoattack", WORST_CASE))]
    yield "Attack", "ε", "Images", *RESNETS
    for attack, eps, images in rows:
        cell = percent_with_noise if attack == WORST_CASE else percent
        found = (
            measured.results(measured.models(m, "cifar10"), attack, images, eps) for m in RESNETS
        )
        yield f"`{attack}`", str(eps or ""), str(images), *map(cell, found)


def akamaster(measured: Measurements) -> Iterator[Line]:
    yield "Weights", "Correct here"
    models = measured.models("akamaster's ResNet-20", "cifar10")
    for result in measured.results(models, CLEAN, 10_000):
        yield models[0].label, f"{result.correct:,}"


def tries(measured: Measurements, attack: str, images: int) -> Iterator[Line]:
    """The ensembles that were scored on so many held-out images."""
    attacked = [attack] * (attack != CLEAN)
    yield "Defense", "Settings other than `quick`'s", "Clean", *(name.upper() for name in attacked)
    held_out = [m for m in measured.collection.models.values() if m.data.split == "val"]
    for model in sorted(
        held_out, key=lambda m: (list(DEFENSES).index(m.defense), str(m.changed)[1:-1])
    ):
        if measured.results([model], attack, images):
            changed = without_prefix(flattened(model.changed), model.defense).values()
            cells = (
                percent(measured.results([model], each, images)) for each in (CLEAN, *attacked)
            )
            yield model.label, ", ".join(f"`{each}`" for each in changed), *cells


def frontier(measured: Measurements, part: str) -> Iterator[Line]:
    """One of the tables of the frontier's own section."""
    for item in study_sections([measured.study("frontier")], measured.collection)[0].items:
        if isinstance(item, Table) and item.name == f"frontier-{part}":
            for cells in (item.columns, *(row.cells for row in item.rows)):
                yield list(map(str, cells))


TABLES: dict[str, Callable[[Measurements], Iterator[Line]]] = {
    "svhn": partial(small_networks, dataset="svhn", labels=list(DEFENSES)),
    "cifar10": partial(small_networks, dataset="cifar10", labels=list(DEFENSES)),
    "controls": partial(small_networks, dataset="svhn", labels=CONTROLS),
    "trends": partial(small_networks, dataset="svhn", labels=TRENDS),
    "cheap-attacks": partial(attacks, names=("fgsm", "bim", "mim", "pgd", "cw"), images=500),
    "dear-attacks": partial(attacks, names=DEAR, images=50),
    "frontier": partial(frontier, part="equal-clean"),
    "resnets": resnets,
    "akamaster": akamaster,
    "tries": partial(tries, attack="bim", images=200),
    "matching": partial(tries, attack=CLEAN, images=799),
}
