"""The attacks' strength, from the record of tests/benchmarks/adaptive.py."""

from collections.abc import Callable, Iterator

from docs.tables.measurements import Line
from docs.tables.speeds import Record

AUTOATTACK_IMAGES = 20
PUBLISHED = {"CNN-A-Adv": "100", "CNN-A-Mix-4": "115"}


def masks(record: Record) -> Iterator[Line]:
    few = AUTOATTACK_IMAGES
    of_few = f"`triage`, of {few}", f"Stock AutoAttack, of {few}"
    yield "Mask", "`triage`, of 200", "By hand", *of_few, "Planted and found"
    for name, ours in record["masks"].items():
        stock = record["autoattack"].get(name)
        yield (
            name,
            *(str(ours[column]) for column in ("survivors", "by hand", "of the first")),
            str(stock.get("survivors", "crashes")) if stock else "",
            f"{ours['found']} of {ours['planted']}",
        )


def unmasked(record: Record) -> Iterator[Line]:
    yield "Network", "Images", "Survivors", "Best published", "Passes for each image"
    for name, run in record["unmasked"].items():
        yield (
            name,
            str(run["images"]),
            str(run["survivors"]),
            PUBLISHED[name],
            f"{run['passes']:.0f}",
        )
    if not (parts := record["mnist"].values()):
        return
    images, left, passes = (sum(p[key] for p in parts) for key in ("images", "survivors", "passes"))
    passes /= len(parts)
    yield "TRADES, MNIST", f"{images:,}", f"{left:,}", "9,281 (AutoAttack)", f"{passes:.0f}"


def _attacks(part: str) -> Callable[[Record], Iterator[Line]]:
    def table(record: Record) -> Iterator[Line]:
        yield "Attack", "Survivors", "Passes for each image", "Processor seconds"
        for name, run in record[part].items():
            left = f"{run['survivors']} of {run['images']}"
            yield f"`{name.lower()}`", left, f"{run['passes']:.0f}", f"{run['seconds']:.0f}"

    return table


TABLES: dict[str, Callable[[Record], Iterator[Line]]] = {
    "masks": masks,
    "unmasked": unmasked,
    "strength": _attacks("strength"),
    "l1": _attacks("l1"),
}
