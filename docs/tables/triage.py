"""`triage` beside `fast`, from the record of tests/benchmarks/triage_comparison.py."""

from collections.abc import Callable, Iterator
from fnmatch import filter as matching

from docs.tables.measurements import Line
from docs.tables.speeds import Record

DVERGE = "dverge-3xresnet20/softmax/linf"
GROUPS = {
    "DVERGE's weights, L∞ ε = 0.01": DVERGE,
    "DVERGE's weights, other cases": "dverge-3xresnet20/*",
    "The vanilla ResNet-20 ensemble": "vanilla-3xresnet20/*",
    "Both CNN-A": "cnn-a-*",
    "Our defenses on digits": "digits-*",
    "Our defenses on SVHN": "svhn-*",
}


def triage(record: Record) -> Iterator[Line]:
    yield "Models", "Cases", "`fast`", "`triage`", "Worst gap", "Fewer passes", "Fewer seconds"
    left = dict(record)
    for name, pattern in GROUPS.items():
        if not (cases := [left.pop(cell) for cell in matching(left, pattern)]):
            continue
        fast, ours = (
            {key: sum(case[side][key] for case in cases) for key in cases[0][side]}
            for side in ("fast", "triage")
        )
        gap = max((c["triage"]["survivors"] - c["fast"]["survivors"]) / c["images"] for c in cases)
        yield (
            name,
            str(len(cases)),
            *(f"{side['survivors']:,}" for side in (fast, ours)),
            f"{100 * gap:+.1f}".replace("-", "−"),
            *(f"{fast[cost] / ours[cost]:.1f}×" for cost in ("passes", "seconds")),
        )


TABLES: dict[str, Callable[[Record], Iterator[Line]]] = {"triage": triage}
