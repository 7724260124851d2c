"""Where every number comes from: settings, versions, hardware and the command."""

from collections.abc import Sequence
from dataclasses import replace

from reports.analysis.grouping import Scope, Series
from reports.model.section import Section
from reports.model.table import Cell, Row, Table
from reports.records import Measurement, Model, Provenance
from reports.sections.cells import (
    CONDITION_COLUMNS,
    anchor,
    condition_cells,
    count_cell,
    data_footnotes,
    record_footnotes,
    series_cell,
)
from reports.text import assignments, budget, flattened

Machines = dict[tuple[str, str], int]


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "On the page, each accuracy links to its record, with the command that makes it again. "
        "The file results.csv holds the same for every result."
    )
    machines: Machines = {}
    tables = [_data_table(scopes)]
    for scope in scopes:
        tables += [
            _model_table(scope, machines),
            _attack_table(scope),
            _record_table(scope, machines),
        ]
    rows = [Row([Cell(f"M{n}"), *map(Cell, machine)]) for machine, n in machines.items()]
    columns = [Cell("Machine"), Cell("Hardware"), Cell("Versions")]
    tables.insert(1, Table("machines", "Hardware and software.", columns, rows, prose=True))
    return Section("provenance", "Provenance", intro, [table for table in tables if table.rows])


def _machine(provenance: Provenance, machines: Machines) -> str:
    versions = ", ".join(f"{name} {v}" for name, v in sorted(provenance.versions.items()))
    return f"M{machines.setdefault((provenance.hardware, versions), len(machines) + 1)}"


def _data_table(scopes: Sequence[Scope]) -> Table:
    rows = []
    for scope in scopes:
        data = scope.data
        texts = [data.split, "yes" if data.official else "no", "×".join(map(str, data.shape))]
        counts = map(count_cell, (len(data.class_names), data.train_images, data.test_images))
        name = Cell(scope.name, footnotes=data_footnotes(data))
        rows.append(Row([name, *map(Cell, texts), *counts, Cell(data.fingerprint[:16])]))
    headers = "Dataset", "Split", "Official", "Shape", "Classes", "Train", "Test", "Fingerprint"
    return Table("datasets", "The data.", [Cell(header) for header in headers], rows)


def _model_table(scope: Scope, machines: Machines) -> Table:
    def description(series: Series, model: Model) -> str:
        seeds = ", ".join(str(each.seed) for each in series.models)
        used = ", ".join(dict.fromkeys(_machine(m.provenance, machines) for m in series.models))
        return (
            f"{model.defense}, {model.members} × {model.arch}, {model.rule} rule, "
            f"{model.preset} preset, seed {seeds}, on {used}"
        )

    rows = []
    for series in scope.series:
        model = series.first
        recipe = assignments(model.training.recipe) if model.training else "not trained here"
        texts = description(series, model), assignments(model.settings), recipe
        rows.append(Row([series_cell(series), *map(Cell, texts)]))
    columns = [Cell(header) for header in ("Defense", "Model", "Settings", "Training")]
    caption = f"The models on {scope.name}."
    return Table(f"models-{scope.slug}", caption, columns, rows, prose=True, folded=True)


def _attack_table(scope: Scope) -> Table:
    firsts = [(condition.name, condition.first) for condition in scope.conditions]
    settings = dict.fromkeys((name, assignments(first.settings)) for name, first in firsts)
    for matrices in scope.matrices.values():
        settings |= dict.fromkeys(("transfer matrix", assignments(m.settings)) for m in matrices)
    rows = [Row([Cell(name), Cell(text)]) for name, text in settings if text]
    caption = f"The attacks on {scope.name}."
    columns = [Cell("Attack"), Cell("Settings")]
    return Table(f"attacks-{scope.slug}", caption, columns, rows, prose=True, folded=True)


def _record_table(scope: Scope, machines: Machines) -> Table:
    def origin(record: Measurement) -> list[Cell]:
        return [
            Cell(value=record.seconds),
            Cell(_machine(record.provenance, machines)),
            Cell(f"{record.provenance.created:%Y-%m-%d}"),
            Cell(record.command),
        ]

    rows = []
    for series in scope.series:
        name, models = series_cell(series), {model.id: model for model in series.models}
        seeds = {key: Cell(str(model.seed), value=model.seed) for key, model in models.items()}
        for condition in scope.conditions:
            for result in condition.results.get(series, []):
                footnotes = record_footnotes([models[result.model]], [result])
                correct = replace(count_cell(result.correct), footnotes=footnotes)
                cells = [name, seeds[result.model], *condition_cells(condition), correct]
                rows.append(Row(cells + origin(result), anchor=anchor(result)))
        for matrix in scope.matrices.get(series, []):
            attack = Cell("transfer matrix", ", ".join(flattened(matrix.changed).values()))
            threat = [Cell(budget(matrix.eps), value=matrix.eps), count_cell(matrix.images)]
            rows.append(Row([name, seeds[matrix.model], attack, *threat, Cell(), *origin(matrix)]))
    last = map(Cell, ("Correct", "Seconds", "Machine", "Date", "Command"))
    return Table(
        f"records-{scope.slug}",
        f"Every record on {scope.name}, and its command.",
        [Cell("Defense"), Cell("Seed"), *CONDITION_COLUMNS, *last],
        rows,
        footnotes=data_footnotes(scope.data),
        folded=True,
        page_only=True,
    )
