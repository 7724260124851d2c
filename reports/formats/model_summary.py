"""One model on one page, as a file that can be sent alone."""

from functools import cache

import jinja2

from reports.analysis.grouping import Scope, Series
from reports.model.table import Cell, note_lines
from reports.sections.cells import (
    accuracy_cell,
    condition_cells,
    data_footnotes,
    is_repeat,
)
from reports.sections.ranking import no_worst_case
from reports.text import assignments, counted

MOST_ROWS = 24


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reports"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment


def summary_file(scope: Scope, series: Series) -> str:
    return f"summaries/{scope.slug}--{series.key}.html"


def model_summary(scope: Scope, series: Series) -> str:
    measured = [c for c in scope.conditions if series in c.results and not c.first.distances]
    measured = [c for c in measured if c in scope.rankings or not is_repeat(c, scope)]
    rows = []
    for condition in measured[:MOST_ROWS]:
        cell = accuracy_cell(condition, series)
        rows.append([*condition_cells(condition), cell, Cell(interval=cell.interval)])
    results = [result for condition in measured for result in condition.results[series]]
    findings = [
        *(f for m in series.models for f in m.flags),
        *(f for r in results for f in r.flags),
    ]
    notes = no_worst_case(scope, [series])
    if len(measured) > MOST_ROWS:
        notes.append(f"The full report has {counted(len(measured) - MOST_ROWS, 'more row')}.")
    if len(series.models) > 1:
        notes.append("Accuracies are means over seeds, ± their standard error.")
    footnotes = [*data_footnotes(scope.data), *(f for r in rows for c in r for f in c.footnotes)]
    attacks = (*scope.rankings, *(condition for condition in measured if condition.threat))
    attacked = next((condition for condition in attacks if series in condition.results), None)
    leading = attacked or next(iter(measured), None)
    return (
        templates()
        .get_template("summary.html")
        .render(
            name=series.name,
            data=scope.name,
            headline=attacked and (attacked, accuracy_cell(attacked, series)),
            facts=_facts(series),
            rows=rows,
            notes=note_lines(notes, footnotes),
            warnings=list({finding.code: finding for finding in findings}.values()),
            command=leading and leading.results[series][0].command,
        )
    )


def _facts(series: Series) -> dict[str, str]:
    model, training = series.first, series.first.training
    facts = {
        "Model": f"{model.members} × {model.arch}, combined by {model.combined_by}",
        "Defense": ", ".join(filter(None, [model.defense, assignments(model.settings)])),
        "Training": assignments(training.recipe) if training else "The weights were given.",
        "Changed from the preset": assignments(model.changed),
        "Seeds": ", ".join(str(each.seed) for each in series.models) if training else "",
        "Data": f"{model.data.train_images:,} training and {model.data.test_images:,} test images",
        "Made": f"{model.provenance.created:%Y-%m-%d} on {model.provenance.hardware}",
        "Versions": assignments(model.provenance.versions),
    }
    return {name: fact for name, fact in facts.items() if fact}
