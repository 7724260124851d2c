"""The tables of docs/performance.md, from the benchmarks' record."""

from collections.abc import Callable, Iterator
from typing import Any

from docs.tables.measurements import Line

Record = dict[str, dict[str, Any]]
TARGETS = {
    "training[vanilla]": ("vanilla", 1.7, 5),
    "training[adp]": ("ADP", 1.7, 5),
    "training[fdt-hybrid]": ("FDT-hybrid, against attacking every batch", 3, 10),
    "fdt_hybrid_against_our_vanilla": ("FDT-hybrid, against our vanilla", 0.8, 0.8),
    "training[dverge]": ("DVERGE, at its middle layer", 2, 4),
    "training[gal]": ("GAL", 1.2, 2),
    "training[trs]": ("TRS", 1.2, 2),
    "pgd": ("PGD 50 × 5, at ε = 0.01 and 0.02", 4, 4),
    "standard_suite": ("`standard`, against AutoAttack alone, at ε = 0.01", 2, 2),
    "fgsm_on_photos": ("FGSM on 40 photos with timm's ResNet-18, against plain torch", 0.5, 0.5),
}


def ratios(record: Record) -> Iterator[Line]:
    yield "Work", "Baseline, images/s", "Ours", "Ratio", "Target", "Target on a GPU"
    for key, (name, target, on_gpu) in TARGETS.items():
        entry = record[key]
        rates = (f"{entry[side]:g}" for side in ("baseline", "ours"))
        missed = ", missed" * (entry["ratio"] < target)
        yield name, *rates, f"{entry['ratio']:.2f}×", f"{target}×{missed}", f"{on_gpu}×"


def commands(record: Record) -> Iterator[Line]:
    yield "Work", "Seconds", "Peak memory (GB)"
    bare = record["the_bare_command"]
    rows = {
        "`bench --help`": bare["help"],
        "`bench run` (timed above)": {"peak_gigabytes": bare["first"]["peak_gigabytes"]},
        "`bench run` again, with all cached": bare["again"],
        "A report of 5,000 made-up results": record["a_report_of_5000_results"],
        **{
            f"Two steps of `{name}`, three ResNet-20 on CIFAR-10": record[
                f"memory_on_cifar10[{name}]"
            ]
            for name in ("dverge", "gal", "trs")
        },
    }
    for name, entry in rows.items():
        yield name, *(str(entry.get(figure, "")) for figure in ("seconds", "peak_gigabytes"))


def release(record: Record) -> Iterator[Line]:
    yield "Work", "Release 0.1.0", "Now", "Ratio", "Target"
    names = {
        "the_bare_command": "`bench run`",
        "triage": "`triage` on DVERGE's weights, 200 images",
    }
    for key, name in names.items():
        if entry := record.get(f"{key}_against_the_release"):
            seconds = (f"{entry[side]:.0f}" for side in ("baseline", "ours"))
            yield (
                name,
                *seconds,
                f"{entry['ratio']:.2f}×",
                "1.3×" + ", missed" * (entry["ratio"] < 1.3),
            )


TABLES: dict[str, Callable[[Record], Iterator[Line]]] = {
    "ratios": ratios,
    "commands": commands,
    "release": release,
}
