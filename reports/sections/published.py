"""The FDT paper's numbers beside a ranking, wherever it has the same defense, dataset and ε."""

from collections.abc import Iterator
from dataclasses import replace

from reports.analysis.grouping import Condition, Scope, Series
from reports.analysis.titles import title_of
from reports.model.table import Cell, Footnote, Row, Table
from reports.records import CLEAN
from reports.sections.cells import accuracy_cell, clean_cell, scope_table, series_cell
from reports.sections.studies.ours_and_published import PAPER_PRESET
from reports.sections.studies.published import PAPER, Published, published_tables
from reports.text import counted

ATTACKS = {"pgd": "PGD", "autoattack": "AutoAttack"}


def published_table(scope: Scope, condition: Condition) -> Table:
    eps, ranked = condition.first.eps, condition.ranked()
    lines = {series: line for series in ranked if (line := _nearest(series, condition))}
    rows = []
    for series, line in lines.items():
        theirs = [line.numbers.get((attack, eps), Cell()) for attack in ATTACKS]
        cells = [
            series_cell(series),
            clean_cell(condition, series, scope.conditions),
            line.numbers.get((CLEAN, None), Cell()),
            accuracy_cell(condition, series),
            *theirs,
        ]
        rows.append(Row(cells))
    columns = [Cell("Defense"), Cell("Clean", "ours"), Cell("Clean", "published")]
    columns += [Cell("Worst case", "ours"), *(Cell(name, "published") for name in ATTACKS.values())]
    caption = (
        f"Our accuracy (%) on {counted(condition.first.images, 'image')} of {scope.name} at "
        f"{condition.threat}, under {condition.detail}, beside the published one."
    )
    builds = dict.fromkeys(f"{each.members} × {title_of(each.arch)}" for each in lines.values())
    note = f"Numbers in italics are published in {PAPER}, for {' or '.join(builds)}."
    table = scope_table(scope, "published", caption, columns, rows, [note])
    differences = dict.fromkeys(what for pair in lines.items() for what in _differences(*pair))
    meaning = f"some or all of our models differ from the paper's in {', '.join(differences)}."
    unlike = (Footnote("≠", "not comparable", meaning),) if differences else ()
    return replace(table, footnotes=(*table.footnotes, *unlike))


def _nearest(series: Series, condition: Condition) -> Published | None:
    """The line with our architecture and size, or else that of the paper's main comparison."""
    model, first = series.first, condition.first
    lines = [
        line
        for name, table in published_tables().items()
        for line in table
        if name != "table1"  # It repeats the others' lines with fewer attacks.
        and (line.dataset, line.model, line.settings) == (model.data.name, model.defense, {})
        and any((attack, first.eps) in line.numbers for attack in ATTACKS)
    ]
    if series.parent or first.norm != "linf":
        return None
    return max(
        lines, key=lambda x: (x.arch == model.arch, x.members == model.members), default=None
    )


def _differences(series: Series, line: Published) -> Iterator[str]:
    model = series.first
    if (model.arch, model.members, model.combined_by) != (line.arch, line.members, "softmax"):
        yield "architecture"
    if model.preset != PAPER_PRESET or model.changed or line.caveat:
        yield "training"
    if not model.data.official or model.data.split != "test":
        yield "images"
