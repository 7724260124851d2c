"""The paper's claims as gaps between two ensembles, each with its interval and a verdict."""

import math
from collections.abc import Callable, Iterator, Sequence

from docs.tables.full_size import IMAGES
from docs.tables.measurements import Line, Measurements
from reports.analysis.statistics import Z_95, gap_interval, mean, standard_error
from reports.records import CLEAN, WORST_CASE, Model

Interval = tuple[float, float]
HYBRID, TRANSFER, WIDER = "fdt-hybrid", "transfer", "ε = 0.02"
# The claim is that the first ensemble's figure is above the second's.
CLAIMS = [
    *(
        ("FDT beats the baselines", HYBRID, baseline, WORST_CASE)
        for baseline in ("adp", "gal", "dverge", "trs")
    ),
    ("Hybrid beats target", HYBRID, "fdt-target", WORST_CASE),
    ("Target beats random", "fdt-target", "fdt-random", WORST_CASE),
    ("Allocation helps", HYBRID, "no allocation", WORST_CASE),
    ("A larger τ is more robust", "τ₂ = 1.6", "τ₂ = 0.4", WORST_CASE),
    ("A larger τ costs clean accuracy", "τ₂ = 0.4", "τ₂ = 1.6", CLEAN),
    ("More members help", "5 members", HYBRID, WORST_CASE),
    ("More members help", "5 members", HYBRID, WIDER),
    ("Members transfer less", "vanilla", HYBRID, TRANSFER),
]
CONTROLS = (
    *("fdt-hybrid", "no allocation", "weak parts kept", "no targeted attack"),
    *("noise at random frequencies", "Gaussian noise, matched", "pgd-at, matched"),
)
FULL_SIZE_CLAIMS = [
    ("Hybrid beats target", HYBRID, "fdt-target"),
    ("Target beats random", "fdt-target", "fdt-random"),
    ("Hybrid beats plain noise", HYBRID, "gaussian-noise"),
    ("The authors' code beats plain noise", "fdt-released", "gaussian-noise"),
    ("The authors' code beats N-FGSM", "fdt-released", "n-fgsm"),
    ("Our recipe beats five epochs of N-FGSM", "our recipe", "n-fgsm"),
]


def claims(measured: Measurements) -> Iterator[Line]:
    yield "Claim", "Gap", "SVHN", "CIFAR-10"
    for claim, first, second, what in CLAIMS:
        gaps = (
            _gap(measured, measured.models(first, data), measured.models(second, data), what)
            for data in ("svhn", "cifar10")
        )
        of = "" if what == WORST_CASE else f", {what}"
        yield claim, f"{first} − {second}{of}", *map(_verdict, gaps)


def full_size_claims(measured: Measurements) -> Iterator[Line]:
    yield "Claim", "Gap", "Verdict"
    fine_tuned = (*measured.studied("ladder"), *measured.studied("recipe"))
    rungs = {model.label: [model] for model in fine_tuned}
    for claim, first, second in FULL_SIZE_CLAIMS:
        gap = _gap(measured, rungs.get(first, []), rungs.get(second, []), WORST_CASE, IMAGES)
        yield claim, f"{first} − {second}", _verdict(gap)


def controls(measured: Measurements) -> Iterator[Line]:
    yield "Minus fdt-hybrid", "Clean", "Worst case"
    hybrid = measured.models(HYBRID, "svhn")
    for label in CONTROLS[1:]:
        control = measured.models(label, "svhn")
        gaps = (_gap(measured, control, hybrid, what) for what in (CLEAN, WORST_CASE))
        yield label, *(_points(gap) if gap else "" for gap in gaps)


def _gap(
    measured: Measurements, first: list[Model], second: list[Model], what: str, images: int = 500
) -> Interval | None:
    models = first, second
    if what == TRANSFER:
        rates = [measured.transfer(seeds) for seeds in models]
        return _transfer_gap(*rates) if all(rates) else None
    attack, eps = (WORST_CASE, 0.02) if what == WIDER else (what, 0.01)
    results = [measured.results(seeds, attack, images, eps) for seeds in models]
    return gap_interval(*results) if all(results) else None


def _transfer_gap(*sides: Sequence[tuple[float, int]]) -> Interval:
    """A matrix keeps counts alone, so an image is taken to fool all pairs or none: the widest."""
    centres, variance = [], 0.0
    for seeds in sides:
        rates, images = zip(*seeds, strict=True)
        centres.append(rate := mean(rates))
        variance += rate * (1 - rate) / mean(images) + (standard_error(rates) or 0) ** 2
    gap, half = centres[0] - centres[1], Z_95 * math.sqrt(variance)
    return gap - half, gap + half


def _points(gap: Interval) -> str:
    centre, low, high = (f"{100 * share:+z.1f}".replace("-", "−") for share in (mean(gap), *gap))
    return f"{centre} ({low} to {high})"


def _verdict(gap: Interval | None) -> str:
    if gap is None:
        return "not tested"
    word = "**supported**" if gap[0] > 0 else "**contradicted**" if gap[1] < 0 else "within noise"
    return f"{word}: {_points(gap)}"


TABLES: dict[str, Callable[[Measurements], Iterator[Line]]] = {
    "claims": claims,
    "full-size-claims": full_size_claims,
    "control-gaps": controls,
}
