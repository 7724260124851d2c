"""The table of docs/gate.md: how far our gate's numbers move, beside how far they may."""

import json
from collections.abc import Iterator
from pathlib import Path

from bench.gate.baseline import read_baseline
from docs.tables.measurements import Line

COLUMNS = {
    "`fixed`": ("fixed", False),
    "`retrained`": ("retrained", False),
    "Its TRS": ("retrained", True),
}


def spread(gate: Path) -> Iterator[Line]:
    ranges = json.loads((gate / "spread.json").read_bytes())

    def cell(key: str, part: str, of_trs: bool) -> str:
        by_label = ranges[part].get(key, {})
        widths = [width for label, width in by_label.items() if (label == "trs") == of_trs]
        allowed = read_baseline(gate / f"{part}.json").tolerances_of("trs" if of_trs else "")
        return f"{max(widths):.2g} ({getattr(allowed, key):g})" if widths else ""

    yield "Key", *COLUMNS
    for key in ranges["retrained"]:
        yield f"`{key}`", *(cell(key, *column) for column in COLUMNS.values())
