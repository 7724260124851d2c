"""The report: a page, a LaTeX document, and every table and figure as files of its own."""

import hashlib
import json
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path

from reports.analysis.grouping import scopes_of
from reports.formats import latex, markdown, spreadsheet
from reports.formats.bibtex import bibliography
from reports.formats.flat_rows import MATRIX_COLUMNS, RESULT_COLUMNS, matrix_rows, result_rows
from reports.formats.folder import ReportFolder
from reports.formats.page import page
from reports.model.figure import Figure, Panel
from reports.model.section import Section
from reports.model.table import Table
from reports.records.collection import Collection
from reports.records.study_record import read_studies
from reports.sections import (
    accuracy,
    budgets,
    cost,
    diversity,
    failures,
    flags,
    gallery,
    provenance,
    ranking,
)
from reports.sections.studies.study_sections import study_sections
from reports.text import counted

TITLE = "Adversarial robustness report"
OTHER_FILES = ("main", "results", "matrices")


def write_report(
    collection: Collection, folder: Path, tell: Callable[[str], None] = warnings.warn
) -> Path:
    """Write the report of these records, and of their stores' studies, and return its page."""
    sections = [each for each in _sections(collection) if each.items or each.messages]
    return write_sections(collection, folder, sections, tell)


def write_sections(
    collection: Collection,
    folder: Path,
    sections: list[Section],
    tell: Callable[[str], None] = warnings.warn,
) -> Path:
    subtitle = _subtitle(collection)
    output = ReportFolder(folder)
    on_paper = [_on_paper(section) for section in sections]
    for section in on_paper:
        _add_section(output, section)
    output.add("main.tex", latex.document(TITLE, subtitle, on_paper))
    output.add("references.bib", bibliography(collection))
    for name, columns, rows in (
        ("results.csv", RESULT_COLUMNS, result_rows(collection)),
        ("matrices.csv", MATRIX_COLUMNS, matrix_rows(collection)),
    ):
        output.add(name, spreadsheet.sheet(columns, (row.values() for row in rows)))
    output.add("index.html", page(TITLE, subtitle, sections, partial(_drawn, output)))
    return output.save(tell) / "index.html"


def _sections(collection: Collection) -> list[Section]:
    scopes = scopes_of(collection)
    studies = read_studies(collection)  # Before the warnings, which name the damaged files.
    answer = [
        ranking.section(scopes),
        accuracy.section(scopes),
        flags.section(scopes, collection.damaged),
    ]
    details = [
        budgets.section(scopes),
        failures.section(scopes),
        diversity.section(scopes),
        cost.section(scopes),
        gallery.section(scopes, collection.stores),
        provenance.section(scopes),
    ]
    taken = [part.name for section in (*answer, *details) for part in (section, *section.items)]
    return [*answer, *study_sections(studies, collection, [*taken, *OTHER_FILES]), *details]


def _subtitle(collection: Collection) -> str:
    results, models = len(collection.results), len(collection.models)
    dates = [result.provenance.created for result in collection.results]
    latest = f", the latest from {max(dates):%Y-%m-%d}" if dates else ""
    return f"fdt-bench: {counted(results, 'result')} of {counted(models, 'model')}{latest}."


def _on_paper(section: Section) -> Section:
    items = [item for item in section.items if not (isinstance(item, Table) and item.page_only)]
    return replace(section, items=items)


def _add_section(output: ReportFolder, section: Section) -> None:
    sources = {}
    for item in section.items:
        if isinstance(item, Table):
            sources[item.name] = latex.table(item)
            output.add(f"{item.name}.md", markdown.table(item))
            output.add(f"{item.name}.csv", spreadsheet.table(item))
        else:
            sources[item.name] = latex.figure(item)
            output.add(f"{item.name}.pdf", _drawn(output, item))
    if section.bundle:
        sources[section.name] = "\n".join(sources[name] for name in section.bundle)
    for name, source in sources.items():
        output.add(f"{name}.tex", latex.NEEDS + source)


def _drawn(output: ReportFolder, subject: Figure | Panel) -> bytes:
    """A figure's PDF or a panel's SVG. Importing matplotlib and drawing take most of a
    report's time, so they wait until the data or the drawing code is new."""

    def draw() -> bytes:
        from reports.formats import drawing

        return drawing.pdf(subject) if isinstance(subject, Figure) else drawing.svg(subject)

    data = json.dumps(asdict(subject), default=lambda array: array.tolist())
    return output.drawing(hashlib.sha256(_drawing_code() + data.encode()).hexdigest()[:24], draw)


@cache
def _drawing_code() -> bytes:
    here = Path(__file__).parent
    return b"".join(
        (here / name).read_bytes() for name in ("model/figure.py", "formats/drawing.py")
    )
