"""The manual's pages, with each marked table as the records have it."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from docs.tables import accuracies, adaptive, claims, full_size, speeds, threats, tolerances, triage
from docs.tables.measurements import Measurements

ROOT = Path(__file__).resolve().parents[2]
MARKED = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
BENCHMARKS = {
    "cpu.json": speeds.TABLES,
    "triage.json": triage.TABLES,
    "adaptive.json": adaptive.TABLES,
}


def rewritten_pages() -> dict[Path, str]:
    measured = Measurements(ROOT / "results")
    of_records = accuracies.TABLES | claims.TABLES | full_size.TABLES | threats.TABLES
    tables = {name: list(make(measured)) for name, make in of_records.items()}
    for file, makers in BENCHMARKS.items():
        timed = json.loads((ROOT / "tests/benchmarks/records" / file).read_bytes())
        tables |= {name: list(make(timed)) for name, make in makers.items()}
    tables["spread"] = list(tolerances.spread(ROOT / "tests/gate"))

    def fill(marked: re.Match[str]) -> str:
        return marked[1] + _markdown(*tables[marked[2]]) + marked[3]

    pages = [ROOT / "README.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]
    return {page: MARKED.sub(fill, page.read_text("utf-8")) for page in pages}


def _markdown(header: Sequence[str], *rows: Sequence[str]) -> str:
    def side(column: Iterable[str]) -> str:
        return "--:" if all(re.match(r"[+−\d]|$", cell) for cell in column) else "---"

    rule = [side(row[index] for row in rows) for index in range(len(header))]
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *rows))
