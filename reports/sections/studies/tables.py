"""A study's accuracies: attacks down and ensembles across, or the other way round."""

from collections.abc import Sequence
from dataclasses import replace

from reports.model.table import Cell, Row, Table, best_in_bold
from reports.records import CLEAN, TRANSFER_MATRIX, WORST_CASE
from reports.records.study_record import Measure, StudyRecord
from reports.sections.cells import SEEDS_NOTE, count_cell
from reports.sections.studies.block_results import BlockResults, about_measure, threat

TIME = "seconds per epoch"
CURVE_NOTE = "The report draws the curve, which gives an accuracy at every budget."
TIME_NOTE = "Time is for all members, with what they need first, such as a surrogate, on {}."


def accuracy_table(name: str, study: StudyRecord, block: BlockResults) -> Table:
    measures = accuracies(block)
    lines = [best_in_bold([block.accuracy(e, m) for e in block.entries]) for m in measures]
    notes = [f"Models: {block.shared}."] * bool(block.shared)
    notes += [SEEDS_NOTE] * any(cell.spread for line in lines for cell in line)
    notes += [CURVE_NOTE] * any(map(block.is_curve, block.measures))
    if study.timing:
        lines.append([block.seconds_per_epoch(entry) for entry in block.entries])
        if hardware := sorted({model.provenance.hardware for model in block.models}):
            notes.append(TIME_NOTE.format("; ".join(hardware)))

    counts = {measure.images for measure in measures}
    mixed = len(counts) > 1
    images = "" if mixed else f"{counts.pop():,} images of "
    at = one_budget(measures) if study.layout == "transposed" else ""
    caption = f"{study.title}: accuracy (%) on {images}{block.dataset}{at}."
    names = [block.heading(entry) for entry in block.entries]
    table = Table(name, caption, [], [], notes=[*notes, *study.notes], footnotes=block.footnotes)
    table = replace(table, about=block.about)
    if study.layout == "transposed":
        columns = column_headings(measures) + [Cell(TIME)] * study.timing
        rows = [Row(cells) for cells in zip(names, *lines, strict=True)]
        return replace(table, columns=[Cell("Model"), *columns], rows=rows)

    headers = [Cell("Attack"), Cell("ε"), *[Cell("Images")] * mixed]
    rows = [
        Row(
            [*row_heading(measure), *[count_cell(measure.images)] * mixed, *line],
            headline=measure.attack == WORST_CASE,
            rule_above=_starts_a_part(measures, number),
        )
        for number, (measure, line) in enumerate(zip(measures, lines, strict=False))
    ]
    if study.timing:
        rows.append(Row([Cell(TIME), *[Cell()] * (len(headers) - 1), *lines[-1]], rule_above=True))
    return replace(table, columns=[*headers, *names], rows=rows, row_headers=len(headers))


def accuracies(block: BlockResults) -> list[Measure]:
    """Leave out curves and profiles, which have no single accuracy, and the worst case of one
    attack, which repeats that attack's row."""
    rows = {(m.attack, m.eps, m.norm, m.images) for m in block.measures}
    return [
        m
        for m in block.measures
        if m.method != TRANSFER_MATRIX
        and not (block.is_profile(m) or block.is_curve(m))
        and not (m.method == WORST_CASE and (m.detail, m.eps, m.norm, m.images) in rows)
    ]


def row_heading(measure: Measure) -> list[Cell]:
    name = Cell(measure.attack, measure.detail, about=about_measure(measure))
    return [name, Cell(threat(measure), value=measure.eps)]


def column_headings(measures: Sequence[Measure]) -> list[Cell]:
    """Without what the caption says."""
    one_count = len({measure.images for measure in measures}) == 1
    headings = []
    for measure in measures:
        eps = "" if one_budget(measures) else threat(measure)
        images = "" if one_count else f"{measure.images:,} images"
        details = filter(None, [measure.detail, eps and _unbroken(f"ε = {eps}"), images])
        headings.append(Cell(measure.attack, ", ".join(details), about=about_measure(measure)))
    return headings


def one_budget(measures: Sequence[Measure]) -> str:
    """A few words for a caption, if all bounded attacks have the same budget."""
    budgets = set(filter(None, map(threat, measures)))
    return f" at ε = {budgets.pop()}" if len(budgets) == 1 else ""


def _unbroken(text: str) -> str:
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def _starts_a_part(measures: Sequence[Measure], number: int) -> bool:
    before, now = measures[number - 1].method, measures[number].method
    return number > 0 and before != now and (before == CLEAN or now == WORST_CASE)
