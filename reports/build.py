"""The report: a page, a LaTeX document, and every table and figure as files of its own."""

import hashlib
import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass, replace
from pathlib import Path
from warnings import warn

from reports.analysis.grouping import Scope, scopes_of
from reports.analysis.selection import Selection
from reports.analysis.titles import give_titles
from reports.formats import latex, markdown, spreadsheet
from reports.formats.bibtex import bibliography
from reports.formats.flat_rows import MATRIX_COLUMNS, RESULT_COLUMNS, matrix_rows, result_rows
from reports.formats.folder import ReportFolder
from reports.formats.model_summary import model_summary, summary_file
from reports.formats.page import page, record_details
from reports.model.choice import chosen_section
from reports.model.figure import Figure, sheets
from reports.model.section import Section
from reports.model.table import Table
from reports.records.collection import Collection
from reports.records.study_record import read_studies
from reports.sections import (
    accuracy,
    budgets,
    certificates,
    classes,
    corruptions,
    cost,
    diversity,
    fourier,
    gallery,
    provenance,
    ranking,
    threats,
    warnings,
)
from reports.sections.studies.study_sections import study_sections
from reports.text import counted

TITLE = "Adversarial robustness report"
DRAWING_CODE = ("model/figure.py", "formats/drawing.py", "formats/labels.py")
OTHER_FILES = ("main", "results", "matrices", "images")


def write_report(
    collection: Collection,
    folder: Path,
    log: Callable[[str], None] = warn,
    selection: Selection | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Path:
    """Write the report of these records, and of their stores' studies, and return its page."""
    scopes = scopes_of(collection)
    give_titles(scopes, renamed or {})
    chosen = (selection or Selection()).of(scopes)
    studies = read_studies(collection)  # Before the warnings, which name the damaged files.
    saved = list(gallery.saved_images(chosen, collection.stores))
    own = [
        ranking.section(scopes),
        warnings.section(scopes, collection.damaged),
        accuracy.section(scopes),
        budgets.section(scopes),
        threats.section(scopes),
        corruptions.section(scopes),
        fourier.section(scopes),
        certificates.section(scopes),
        classes.section(scopes),
        diversity.section(scopes),
        diversity.transfer_section(scopes),
        cost.section(scopes),
        gallery.section(scopes, collection.stores, len(saved)),
    ]
    last = provenance.section(scopes)
    taken = [part.name for section in (*own, last) for part in (section, *section.items)]
    of_studies = study_sections(studies, collection, [*taken, *OTHER_FILES], scopes)
    sections = [*own, *of_studies, last]
    if selection:
        sections = [chosen_section(section, selection.choice(chosen)) for section in sections]
    output = ReportFolder(folder)
    if saved:
        lines = (image.line for image in saved)
        output.add(gallery.INDEX, spreadsheet.sheet(gallery.INDEX_COLUMNS, lines))
    for image in saved:
        output.add_picture(image.name, image.png)
    shown = _chosen_records(collection, chosen) if selection else collection
    whole = {scope.slug: scope for scope in scopes}
    for scope in chosen:
        for series in scope.series:
            output.add(summary_file(scope, series), model_summary(whole[scope.slug], series))
    words = ["bench", "report", *(w for s in collection.stores for w in ("--out", str(s.root)))]
    words += [w for old, new in (renamed or {}).items() for w in ("--rename", f"{old}={new}")]
    details = record_details(scopes, collection)
    add_sections(output, sections, shown, chosen, details, shlex.join(words))
    return output.save(log) / "index.html"


def add_sections(
    output: ReportFolder,
    sections: Sequence[Section],
    shown: Collection,
    scopes: Sequence[Scope] = (),
    records: Mapping[str, object] | None = None,
    command: str = "bench report",
) -> None:
    """Add their files, and the page. `records` are what the page shows behind its numbers."""
    sections = [
        section for section in map(_without_empty, sections) if section.items or section.messages
    ]
    subtitle = _subtitle(shown)
    output.add("main.tex", latex.document(TITLE, subtitle, sections))
    output.add("references.bib", bibliography(shown))
    for name, columns, rows in (
        ("results.csv", RESULT_COLUMNS, result_rows(shown)),
        ("matrices.csv", MATRIX_COLUMNS, matrix_rows(shown)),
    ):
        output.add(name, spreadsheet.sheet(columns, (row.values() for row in rows)))
    files = [name for name in output.files if "/" not in name]
    output.add("index.html", page(TITLE, subtitle, sections, scopes, records or {}, command, files))
    for section in sections:
        _add_section(output, section)


def _without_empty(section: Section) -> Section:
    items = [
        item for item in section.items if (item.rows if isinstance(item, Table) else item.panels)
    ]
    otherwise = [section.otherwise] if section.otherwise and not items else []
    bundle = [item.name for item in items if item.name in section.bundle]
    return replace(section, items=items, messages=[*section.messages, *otherwise], bundle=bundle)


def _chosen_records(collection: Collection, scopes: Sequence[Scope]) -> Collection:
    conditions = [condition for scope in scopes for condition in scope.conditions]
    ids = {r.id for condition in conditions for seeds in condition.results.values() for r in seeds}
    return Collection(
        collection.stores,
        {model.id: model for scope in scopes for series in scope.series for model in series.models},
        [result for result in collection.results if result.id in ids],
        [profile for scope in scopes for profile in scope.all_profiles],
    )


def _subtitle(collection: Collection) -> str:
    results, models = len(collection.results), len(collection.models)
    dates = [result.provenance.created for result in collection.results]
    latest = f", the latest from {max(dates):%Y-%m-%d}" if dates else ""
    return f"fdt-bench: {counted(results, 'result')} of {counted(models, 'model')}{latest}."


def _add_section(output: ReportFolder, section: Section) -> None:
    sources = {}
    for item in section.items:
        if isinstance(item, Table):
            sources[item.name] = latex.table(item)
            output.add(f"{item.name}.md", markdown.table(item))
            output.add(f"{item.name}.csv", spreadsheet.table(item))
        else:
            sources[item.name] = latex.figure(item)
            for sheet in sheets(item):
                output.add(f"{sheet.name}.pdf", _drawn(output, sheet))
    if section.bundle:
        if len(section.bundle) > 1 and section.name in sources:  # The bundle takes its name.
            sources[f"{section.name}-figure"] = sources[section.name]
        sources[section.name] = "\n".join(sources[name] for name in section.bundle)
    for name, source in sources.items():
        output.add(f"{name}.tex", latex.NEEDS + source)


def _drawn(output: ReportFolder, figure: Figure) -> bytes:
    """Importing matplotlib and drawing take most of a report's time. So a PDF holds a hash of its
    data and of the drawing code, and the last report's is kept if that agrees."""
    data = json.dumps(
        figure, default=lambda part: vars(part) if is_dataclass(part) else part.tolist()
    )
    code = b"".join((Path(__file__).parent / name).read_bytes() for name in DRAWING_CODE)
    key = hashlib.sha256(code + data.encode()).hexdigest()[:24]
    if key.encode() in (earlier := output.untouched(f"{figure.name}.pdf") or b""):
        return earlier
    from reports.formats import drawing

    return drawing.pdf(figure, key)
