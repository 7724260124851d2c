"""Cells from records, each with its caveats and its evidence."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from reports.analysis.grouping import Condition, Scope, Series, attack_names
from reports.analysis.statistics import clean_accuracy, mean, standard_error, wilson
from reports.model.figure import Curve, Figure, Panel
from reports.model.table import About, Cell, Evidence, Footnote, Row, Table
from reports.records import CLEAN, Data, MeasurementRecord, Model, Result
from reports.text import budget, budget_in, counted

SHORTENED = Footnote(
    "†", "shortened attack", "weaker than the standard one, so accuracy is overstated."
)
WARNED = Footnote("!", "warning", "this number may not hold; see the warnings.")
FEWER_SEEDS = Footnote("*", "fewer seeds", "not every seed of this model has this result.")
LOWERED = Footnote(
    "↓",
    "lowered by other attacks",
    "it also counts images that stored attacks outside the suite broke, at this or a smaller ε.",
)
VALIDATION = Footnote("§", "validation split", "held-out training images, not the test images.")

SEEDS_NOTE = "Means over seeds, ± their standard error."


def data_footnotes(data: Data) -> tuple[Footnote, ...]:
    counts = f"{data.train_images:,} training and {data.test_images:,} test images"
    meaning = f"not an official split ({counts}), so not comparable with published results."
    unofficial = () if data.official else (Footnote("‡", "unofficial data", meaning),)
    return unofficial + ((VALIDATION,) if data.split == "val" else ())


def result_footnotes(series: Series, records: Sequence[MeasurementRecord]) -> tuple[Footnote, ...]:
    """The caveats of a number that is averaged over these records of a series."""
    measured = {record.model for record in records}
    models = [model for model in series.models if model.id in measured]
    findings = [*(f for m in models for f in m.flags), *(f for r in records for f in r.flags)]
    holds = {
        SHORTENED: any(record.shortened for record in records),
        WARNED: any(not finding.invalidates for finding in findings),
        FEWER_SEEDS: len(models) < len(series.models),
    }
    reasons = {finding.code: finding.message for finding in findings if finding.invalidates}
    invalid = [Footnote("×", "meaningless, so not ranked", why, True) for why in reasons.values()]
    return (*(footnote for footnote in holds if holds[footnote]), *invalid)


def averaged(values: Iterable[float | None], digits: int = 1, records: Sequence[str] = ()) -> Cell:
    """The mean over seeds and its standard error; empty if no seed has a value. `records` are
    the ids of the records that the values are from."""
    seeds = tuple(None if v is None or math.isnan(v) else round(v, 9) for v in values)
    known = [value for value in seeds if value is not None]
    if not known:
        return Cell()
    evidence = Evidence(tuple(records), seeds) if records else None
    if math.inf in known:
        return Cell("∞", value=math.inf, evidence=evidence)
    error = standard_error(known)
    # Rounded, so that equal results print alike whatever the order of their sums.
    value, error = round(mean(known), 8), error and round(error, 8)
    return Cell(value=value, error=error, digits=digits, evidence=evidence)


def measured_cell(
    condition: Condition, series: Series, read: Callable[[Result], float | None], digits: int = 1
) -> Cell:
    """Something that each seed's result has, with its caveats; empty where there is none."""
    results = condition.results.get(series, [])
    cell = averaged(map(read, results), digits, [result.id for result in results])
    if cell.value is None:
        return cell
    return replace(cell, footnotes=result_footnotes(series, results))


def model_cell(series: Series, read: Callable[[Model], float | None], digits: int = 1) -> Cell:
    """Something that each seed's model has."""
    return averaged(map(read, series.models), digits, [model.id for model in series.models])


def accuracy_cell(condition: Condition, series: Series) -> Cell:
    cell = measured_cell(condition, series, lambda result: 100 * result.accuracy)
    seeds = condition.best_known.get(series, [])
    if cell.evidence and (others := [record for known in seeds for record in known.records]):
        counts = ", ".join(f"{name} {n}" for name, n in _also_broken(condition, series).items())
        note = f"The suite's accuracy, less the images that other attacks broke: {counts}."
        evidence = Evidence((*cell.evidence.records, *others), cell.evidence.values, note)
        cell = replace(cell, footnotes=(*cell.footnotes, LOWERED), evidence=evidence)
    return with_interval(cell, condition.first.images)


def also_broken_cell(condition: Condition, series: Series) -> Cell:
    """Name the attacks outside the suite that lowered a worst case, if any did."""
    if not (counts := _also_broken(condition, series)):
        return Cell()
    (most, _), *rest = counts.most_common()
    seeds = len(condition.results[series])
    images = counted(counts.total(), "image") + (f" over {seeds} seeds" if seeds > 1 else "")
    return Cell(f"{most}{f' and {len(rest)} more' if rest else ''}: {images}")


def _also_broken(condition: Condition, series: Series) -> Counter[str]:
    seeds = condition.best_known.get(series, [])
    return sum((Counter(known.broken_by) for known in seeds), Counter[str]())


def clean_cell(condition: Condition, series: Series, among: Iterable[Condition] = ()) -> Cell:
    """Clean accuracy on the images of a condition; the attack's caveats do not touch it. It is
    read from the clean records `among` these, or else from the attack's own."""
    attacked = condition.results.get(series, [])
    seeds = {result.model for result in attacked}
    for clean in among:
        if clean.first.attack == CLEAN and clean.first.indices == condition.first.indices:
            ours = [result for result in clean.results.get(series, []) if result.model in seeds]
            if len(ours) == len(seeds):
                cell = accuracy_cell(Condition(clean.first, {series: ours}), series)
                return replace(cell, footnotes=tuple(f for f in cell.footnotes if f.disqualifies))
    cell = measured_cell(condition, series, lambda result: 100 * clean_accuracy(result))
    return with_interval(replace(cell, footnotes=()), condition.first.images)


def with_interval(cell: Cell, images: int) -> Cell:
    if cell.value is None:
        return cell
    low, high = wilson(cell.value / 100, images)
    return replace(cell, interval=(100 * low, 100 * high))


def about_series(series: Series) -> About:
    return About(defense=(series.key,))


def about_attack(method: str, suite: str | None, eps: float | None) -> About:
    return About(attack=attack_names(method, suite), eps=() if eps is None else (budget(eps),))


def about_condition(condition: Condition) -> About:
    return about_attack(condition.first.method, condition.first.suite, condition.first.eps)


def series_cell(series: Series) -> Cell:
    return Cell(series.name, style=series.style, about=about_series(series))


def count_cell(count: int) -> Cell:
    return Cell(value=count, digits=0)


CONDITION_COLUMNS = (Cell("Attack"), Cell("ε"), Cell("Images"))


def condition_cells(condition: Condition) -> list[Cell]:
    """The row headers that go under `CONDITION_COLUMNS`."""
    first = condition.first
    eps = "" if first.eps is None else budget_in(first.norm, first.eps)
    name = Cell(first.heading, condition.detail, about=about_condition(condition))
    return [name, Cell(eps, value=first.eps), count_cell(first.images)]


def is_repeat(condition: Condition, scope: Scope) -> bool:
    """Whether it only repeats the row of its one attack."""
    first = condition.first
    lowered = any(known.records for seeds in condition.best_known.values() for known in seeds)
    return not lowered and any(
        (other.first.attack, other.threat, other.first.indices)
        == (first.suite, condition.threat, first.indices)
        and other.first.settings == first.settings.get(other.first.method, {})
        and other.results.keys() >= condition.results.keys()
        for other in scope.conditions
    )


def scope_table(
    scope: Scope,
    kind: str,
    caption: str,
    columns: Sequence[Cell],
    rows: Sequence[Row],
    notes: Sequence[str] = (),
) -> Table:
    """A table about one scope, which says what its models share and marks its data."""
    common = [f"Models: {scope.shared}."] if scope.shared else []
    if any(cell.spread and not cell.italic for row in rows for cell in row.cells):
        common.append(SEEDS_NOTE)
    return Table(
        f"{kind}-{scope.slug}",
        caption,
        columns,
        rows,
        notes=[*common, *notes],
        footnotes=data_footnotes(scope.data),
        about=About(dataset=(scope.slug,)),
    )


def scope_figure(
    scope: Scope, kind: str, caption: str, panels: Sequence[Panel], notes: Sequence[str] = ()
) -> Figure:
    """A figure about one scope. One without panels is left out of the report."""
    footnotes, about = data_footnotes(scope.data), About(dataset=(scope.slug,))
    return Figure(f"{kind}-{scope.slug}", caption, panels, notes, footnotes, about)


def series_curve(series: Series, x: Sequence[float], cells: Sequence[Cell]) -> Curve:
    """The cells' values against x, with their intervals, caveats and evidence."""
    return Curve(
        series.name,
        series.style,
        x,
        [cell.value or 0 for cell in cells],
        [cell.interval for cell in cells if cell.interval],
        footnotes=tuple(dict.fromkeys(footnote for cell in cells for footnote in cell.footnotes)),
        about=about_series(series),
        evidence=[cell.evidence for cell in cells],
    )
