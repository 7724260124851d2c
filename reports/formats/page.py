"""The self-contained page: the report's tables and figures as data, and a script that shows the
reader's choice of them."""

import base64
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from importlib import resources
from typing import Any

from reports.analysis.grouping import Scope, under_their_defense
from reports.formats.fragments import FORMATS, fragments
from reports.formats.model_summary import summary_file, templates
from reports.model.figure import (
    MOST_LINES,
    MOST_POINTS,
    SPLIT_NOTE,
    Figure,
    Mosaic,
    png,
    sheets,
    tiled,
)
from reports.model.palette import Style, on_dark
from reports.model.section import PAPER, Section
from reports.model.table import Cell, Evidence, Footnote, Table
from reports.records import MeasurementRecord, Model, Result, StoredFinding
from reports.records.collection import Collection
from reports.sections.cells import about_attack, about_condition
from reports.text import assignments, budget, counted, one_line

LARGEST_PICTURE = 128
SCRIPTS = ("choice", "tables", "labels", "figures", "exports", "page")


def page(
    title: str,
    subtitle: str,
    sections: Sequence[Section],
    scopes: Sequence[Scope],
    records: Mapping[str, object],
    command: str,
    files: Sequence[str],
) -> str:
    """`files` are those beside the page that belong to the whole report."""
    footnotes: dict[Footnote, int] = {}
    used = {id_ for evidence in _evidence(sections) for id_ in evidence.records}
    data = {
        "sections": _plain(sections, footnotes),
        "datasets": _plain(list(map(_choices, scopes)), footnotes),
        "footnotes": [
            {"sign": each.sign, "name": each.name, "note": one_line(each.note)}
            for each in footnotes
        ],
        "records": {id_: record for id_, record in records.items() if id_ in used},
        "command": command,
        "files": files,
        "paperView": PAPER,
        "formats": FORMATS,
        "most": {"lines": MOST_LINES, "points": MOST_POINTS},
        "splitNote": SPLIT_NOTE,
    }
    folder = resources.files("reports") / "templates"
    script = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    template = templates().get_template("page.html")
    return template.render(title=title, subtitle=subtitle, data=data, script=script)


def _evidence(sections: Sequence[Section]) -> Iterator[Evidence]:
    for item in (item for section in sections for item in section.items):
        if isinstance(item, Table):
            yield from filter(None, (cell.evidence for row in item.rows for cell in row.cells))
        else:
            yield from filter(None, (each for curve in item.curves for each in curve.evidence))
            yield from filter(None, (getattr(panel, "evidence", None) for panel in item.panels))


def _plain(value: Any, footnotes: dict[Footnote, int]) -> Any:
    """As JSON, without the fields that have their default. Footnotes go by their number."""
    if isinstance(value, str):
        return one_line(value)
    if isinstance(value, float):
        return round(value, 9) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Footnote):
        return footnotes.setdefault(value, len(footnotes))
    if isinstance(value, Mapping):
        return {key: _plain(item, footnotes) for key, item in value.items()}
    if not is_dataclass(value):
        return [_plain(item, footnotes) for item in value]
    own = {
        name: field
        for name, default in _defaults(value.__class__).items()
        if (field := getattr(value, name)) is not default
        and (default is MISSING or field != default)
    }
    if isinstance(value, Cell):
        own |= {
            "text": value.text if value.parts else value.main,
            "spread": value.spread,
            "number": value.number,
        }
        own = {name: field for name, field in own.items() if field is not False and field != ""}
    elif isinstance(value, Table):
        return _plain(own, footnotes) | {"written": fragments(value)}
    elif isinstance(value, Style):
        own["on_dark"] = on_dark(value.colour)
    elif isinstance(value, Figure):
        own["pdfs"] = [f"{sheet.name}.pdf" for sheet in sheets(value)]
    elif isinstance(value, Mosaic):
        step = math.ceil(max(value.pictures[0][0].shape) / LARGEST_PICTURE)
        own["pictures"] = [
            [base64.b64encode(png(tiled([[each[:, ::step, ::step]]]))).decode() for each in row]
            for row in value.pictures
        ]
    return _plain(own, footnotes)


@cache
def _defaults(kind: Any) -> dict[str, object]:
    return {field.name: field.default for field in fields(kind)}


def _choices(scope: Scope) -> dict[str, object]:
    abouts = list(map(about_condition, scope.conditions))
    abouts += [about_attack(profile.method, None, profile.eps) for profile in scope.all_profiles]
    budgets = {
        budget(c.first.eps): c.first.eps for c in scope.conditions if c.first.eps is not None
    }
    budgets |= {budget(p.eps): p.eps for p in scope.all_profiles if p.eps is not None}
    leaders = [series for condition in scope.rankings for series in condition.ranked()[:1]]
    return {
        "key": scope.slug,
        "name": scope.name + (", validation split" if scope.data.split == "val" else ""),
        "models": counted(len(scope.series), "model"),
        "defense": [
            {"key": s.key, "name": s.name, "style": s.style, "variant": s.parent in scope.series}
            | {"leads": s in leaders, "summary": summary_file(scope, s)}
            for s in under_their_defense(scope.series, scope.series)
        ],
        "attack": [{"key": name} for name in dict.fromkeys(n for a in abouts for n in a.attack)],
        "eps": [{"key": name} for name in sorted(budgets, key=budgets.__getitem__)],
        "ranking": [
            {"key": key, "name": f"{c.detail}, {c.threat}, {c.first.images:,} images"}
            | {"models": counted(len(c.results), "model")}
            for c, key in scope.rankings.items()
        ],
    }


def record_details(scopes: Sequence[Scope], collection: Collection) -> dict[str, object]:
    return dict(_records(scopes, collection))


def _records(scopes: Sequence[Scope], collection: Collection) -> Iterator[tuple[str, object]]:
    """The facts that the page shows of each record. A model's command is its cheapest result's."""
    shown = {m.id: series for scope in scopes for series in scope.series for m in series.models}
    conditions = [condition for scope in scopes for condition in scope.conditions]
    flags = {r.id: r.flags for c in conditions for seeds in c.results.values() for r in seeds}
    flags |= {profile.id: profile.flags for scope in scopes for profile in scope.all_profiles}
    commands: dict[str, str] = {}
    measured = collection.measured
    for record in sorted((r for r in measured if r.model in shown), key=lambda r: r.seconds):
        model, name = collection.models[record.model], shown[record.model].name
        facts: dict[str, object] = {"Settings": assignments(record.settings)}
        what, findings = record.method, [*model.flags, *flags.get(record.id, record.flags)]
        if isinstance(record, Result):
            at = "" if record.eps is None else f" at ε = {budget(record.eps)}"
            what = f"{record.suite or record.attack}{at}"
            facts = {"Right": _outcome(record), "Passes": record.passes, **facts}
        facts["Seconds"] = f"{record.seconds:,.1f}"
        commands.setdefault(model.id, record.command)
        yield record.id, _record(f"{name}, {what}", model, record, facts, findings, record.command)
    for id_, series in shown.items():
        model = collection.models[id_]
        facts = {"Settings": assignments(model.settings)}
        facts["Training"] = model.training and assignments(model.training.recipe)
        yield id_, _record(series.name, model, model, facts, model.flags, commands.get(id_, ""))


def _outcome(result: Result) -> str:
    share = f"{100 * result.accuracy:.1f}%"
    if result.expected:
        return f"{share} of queries, on {result.images:,} images"
    return f"{result.correct:,} of {result.images:,} images ({share})"


def _record(
    title: str,
    model: Model,
    record: Model | MeasurementRecord,
    facts: dict[str, object],
    findings: Sequence[StoredFinding],
    command: str,
) -> dict[str, object]:
    made = f"{record.provenance.created:%Y-%m-%d} on {record.provenance.hardware}"
    return {
        "title": title,
        "seed": model.seed,
        "facts": {name: fact for name, fact in (facts | {"Made": made}).items() if fact},
        "warnings": list(
            dict.fromkeys(f"{finding.message} {finding.advice}" for finding in findings)
        ),
        "command": command,
    }
