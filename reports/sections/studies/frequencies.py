"""The layout that shows what FDT does to an image, and who is left weak to what."""

import zipfile
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from reports.model.figure import Figure, Mosaic, magnified
from reports.model.table import Cell, Row, Table
from reports.records.layout import Layout
from reports.records.study_record import Allocation, Illustration, StudyRecord

NOTE = (
    "“Low 20%” has noise in place of the 20% lowest amplitudes of that image, and “high” in place "
    "of the highest, its mean brightness among them. A change is the difference from the original, "
    "magnified, with grey for none."
)


def pictures_figure(
    name: str, study: StudyRecord, shown: Illustration, stores: Sequence[Layout]
) -> Figure | None:
    """None where no store has the pictures, which are not among its records."""
    for store in stores:
        try:
            with np.load(store.samples / f"{shown.pictures}.npz", allow_pickle=False) as saved:
                original, low, high = saved["original"], saved["low"], saved["high"]
                transformed = saved["transformed"]
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
            continue
        amplitudes = Mosaic(
            "Noise in place of low or high amplitudes",
            list(zip(original, *low, *high, strict=True)),
            ["original", *(f"{end} {share}%" for end in ("low", "high") for share in shown.shares)],
        )
        changes = [list(map(magnified, images - original)) for images in transformed]
        pairs = [column for pair in zip(transformed, changes, strict=True) for column in pair]
        defenses = Mosaic(
            "What a member trains on",
            list(zip(original, *pairs, strict=True)),
            ["original", *(label for defense in shown.defenses for label in (defense, "change"))],
        )
        caption = f"{study.title}, on training images of {shown.dataset}."
        return Figure(name, caption, [amplitudes, defenses], [NOTE, *study.notes])
    return None


def allocation_table(name: str, allocation: Allocation) -> Table:
    directions = list(permutations(range(allocation.classes), 2))
    rows = [
        Row([Cell(str(member)), *(Cell("weak" if d in weak else "trained") for d in directions)])
        for member, weak in enumerate(allocation.weak, start=1)
    ]
    return Table(
        name,
        f"The round-robin allocation for {len(rows)} members and {allocation.classes} classes, "
        "the case of the paper's Figure 2.",
        [Cell("Member"), *(Cell(f"{source + 1} → {target + 1}") for source, target in directions)],
        rows,
        notes=[
            "A column is an attack from one class towards another. A member trains on the images "
            "of the directions that it is not left weak to, so that a majority resists each."
        ],
    )
