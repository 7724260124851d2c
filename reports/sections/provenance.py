"""Where every number comes from: settings, versions, hardware and the command."""

from collections.abc import Sequence
from dataclasses import replace

from reports.analysis.grouping import Scope, Series
from reports.model.section import PAPER, Section
from reports.model.table import ALWAYS, About, Cell, Row, Table
from reports.records import Model, Provenance
from reports.sections.cells import (
    about_attack,
    about_condition,
    count_cell,
    data_footnotes,
    series_cell,
)
from reports.text import assignments, differing, flattened

Machines = dict[tuple[str, str], int]


def section(scopes: Sequence[Scope]) -> Section:
    intro = "The file results.csv has every result, with the command that makes it again."
    machines: Machines = {}
    tables = [_data_table(scopes)]
    for scope in scopes:
        tables += [_model_table(scope, machines), _attack_table(scope)]
    rows = [Row([Cell(f"M{n}"), *map(Cell, machine)]) for machine, n in machines.items()]
    columns = [Cell("Machine"), Cell("Hardware"), Cell("Versions")]
    tables.insert(1, Table("machines", "Hardware and software.", columns, rows, prose=True))
    return Section("provenance", "Provenance", intro, tables, view=PAPER)


def _machine(provenance: Provenance, machines: Machines) -> str:
    versions = ", ".join(f"{name} {v}" for name, v in sorted(provenance.versions.items()))
    return f"M{machines.setdefault((provenance.hardware, versions), len(machines) + 1)}"


def _data_table(scopes: Sequence[Scope]) -> Table:
    rows = []
    for scope in scopes:
        data = scope.data
        texts = [data.split, "yes" if data.official else "no", "×".join(map(str, data.shape))]
        counts = map(count_cell, (len(data.class_names), data.train_images, data.test_images))
        name = Cell(scope.name, footnotes=data_footnotes(data), about=About(dataset=(scope.slug,)))
        rows.append(Row([name, *map(Cell, texts), *counts, Cell(data.fingerprint[:16])]))
    headers = "Dataset", "Split", "Official", "Shape", "Classes", "Train", "Test", "Fingerprint"
    return Table("datasets", "The data.", [Cell(header) for header in headers], rows)


def _model_table(scope: Scope, machines: Machines) -> Table:
    def description(series: Series, model: Model) -> str:
        seeds = ", ".join(str(each.seed) for each in series.models)
        used = ", ".join(dict.fromkeys(_machine(m.provenance, machines) for m in series.models))
        return (
            f"{model.defense}, {model.members} × {model.arch}, {model.combined_by} rule, "
            f"{model.preset} preset, seed {seeds}, on {used}"
        )

    trained = {s: flattened(s.first.training.recipe) for s in scope.series if s.first.training}
    own = dict(zip(trained, differing(list(trained.values())), strict=True)) if trained else {}
    rows = []
    for series in scope.series:
        recipe = ", ".join(own.get(series, ["not trained here"]))
        texts = description(series, series.first), assignments(series.first.settings), recipe
        rows.append(Row([series_cell(series), *map(Cell, texts)]))
    shared = {
        ", ".join(fact for fact in trained[s].values() if fact not in own[s]) for s in trained
    }
    table = _folded(scope, "models", ("Defense", "Model", "Settings", "Training"), rows)
    if not any(cell.text for cell in table.column(3)):
        table = table.select(range(3))
    return replace(table, notes=[f"All were trained with {facts}." for facts in shared if facts])


def _attack_table(scope: Scope) -> Table:
    settings: dict[tuple[str, str], About] = {}
    for condition in scope.conditions:
        first = condition.first
        for name, own in (
            first.settings.items() if first.suite else [(first.method, first.settings)]
        ):
            # A suite's attacks have their own lines, which either name keeps.
            line = name, assignments(own if isinstance(own, dict) else {})
            names = *settings.get(line, ALWAYS).attack, *about_condition(condition).attack
            settings[line] = About(attack=tuple(dict.fromkeys(names)))
    for profile in scope.all_profiles:
        about = about_attack(profile.method, None, None)
        settings[profile.method, assignments(profile.settings)] = about
    rows = [Row([Cell(name, about=a), Cell(text)]) for (name, text), a in settings.items() if text]
    return _folded(scope, "attacks", ("Attack", "Settings"), rows)


def _folded(scope: Scope, kind: str, headers: Sequence[str], rows: Sequence[Row]) -> Table:
    name, caption = f"{kind}-{scope.slug}", f"The {kind} on {scope.name}."
    columns, about = list(map(Cell, headers)), About(dataset=(scope.slug,))
    return Table(name, caption, columns, rows, prose=True, folded=True, about=about)
