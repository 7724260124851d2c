"""Ours beside the published numbers, with the difference and whether it means anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from reports.analysis.grouping import Condition
from reports.model.table import Cell, Footnote, Row, Table
from reports.records import Model
from reports.records.study_record import Measure, StudyEntry, StudyRecord
from reports.sections.studies.block_results import BlockResults
from reports.sections.studies.published import PAPER, Published, published_tables
from reports.sections.studies.tables import (
    TIME,
    accuracies,
    column_headings,
    one_budget,
    row_heading,
)
from reports.text import assignments

SOURCES = ("ours", "published", "difference")
PAPER_PRESET, PAPER_IMAGES, PAPER_GPU = "paper", 1000, "RTX 3090"


@dataclass(frozen=True)
class OursAndTheirs:
    ours: Cell
    theirs: Cell
    reasons: Sequence[str] = ()
    """Why the two are not comparable."""

    @property
    def compared(self) -> bool:
        return self.ours.number and self.theirs.number

    def cell(self, source: str, footnotes: tuple[Footnote, ...]) -> Cell:
        if source != "difference":
            return replace(self.ours, digits=2) if source == "ours" else self.theirs
        if self.ours.value is None or self.theirs.value is None:
            return Cell()
        difference = round(self.ours.value - self.theirs.value, 2) + 0.0
        return Cell(value=difference, digits=2, footnotes=footnotes if self.reasons else ())


@dataclass(frozen=True)
class Heading:
    """The row headers of our line, and those of the paper's, whose ε is never scaled."""

    ours: Sequence[Cell]
    theirs: Sequence[Cell]


def published_table(name: str, study: StudyRecord, block: BlockResults) -> Table | None:
    models = _models(study, block)
    lines = [line for _, line in models]
    measures = [m for m in accuracies(block) if any(line.accuracy(m).number for line in lines)]
    if not measures:
        return None
    timed = study.timing and any(line.seconds.number for line in lines)
    grid = [
        [_accuracy(block, entry, line, measure) for measure in measures]
        + [_time(block, entry, line)] * timed
        for entry, line in models
    ]
    compared = [pair for pairs in grid for pair in pairs if pair.compared]
    reasons = dict.fromkeys(reason for pair in compared for reason in pair.reasons)
    footnotes = (Footnote("≠", "not comparable", "; ".join(reasons) + "."),) if reasons else ()
    of_table, in_cells = (
        (footnotes, ()) if all(pair.reasons for pair in compared) else ((), footnotes)
    )

    names = [block.heading(entry) if entry else Cell(line.model) for entry, line in models]
    as_written = [_as_written(measure) for measure in measures]
    our_budget = their_budget = ""
    if study.layout == "transposed":
        headers, across = [Cell("Model")], column_headings(measures) + [Cell(TIME)] * timed
        our_budget, their_budget = one_budget(measures), one_budget(as_written)
        down = [
            Heading([ours], [_their_name(ours, line)])
            for ours, line in zip(names, lines, strict=True)
        ]
        rows = _rows(down, grid, in_cells)
    else:
        headers, across = [Cell("Attack"), Cell("ε")], names
        down = list(map(Heading, map(row_heading, measures), map(row_heading, as_written)))
        down += [Heading([Cell(TIME), Cell()], [Cell(TIME), Cell()])] * timed
        rows = _rows(down, list(zip(*grid, strict=True)), in_cells)
    source = f"Table {lines[0].table.removeprefix('table')}"
    datasets = " and ".join(dict.fromkeys(line.dataset for line in lines))
    return Table(
        name,
        f"{study.title}: ours on {block.dataset}{our_budget}, beside the paper's {source} on "
        f"{datasets}{their_budget}.",
        [*headers, Cell("Source"), *across],
        rows,
        row_headers=len(headers) + 1,
        notes=[
            f"Numbers in italics are published in {PAPER}.",
            *dict.fromkeys(filter(None, (x.remark for x in lines))),
        ],
        footnotes=(*block.footnotes, *of_table),
        about=block.about,
    )


def _their_name(ours: Cell, line: Published) -> Cell:
    return Cell(assignments(line.settings), about=ours.about) if line.settings else ours


def _models(study: StudyRecord, block: BlockResults) -> list[tuple[StudyEntry | None, Published]]:
    """Each of our ensembles that the paper has, and then the other papers' models."""
    lines = published_tables().get(study.published or "", [])
    datasets = {entry.written.dataset for entry in block.entries}
    ours = [(e, line) for e in block.entries for line in lines if line.describes(e.written)]
    return [*ours, *((None, line) for line in lines if not line.arch and line.dataset in datasets)]


def _as_written(measure: Measure) -> Measure:
    changes = {"attack": measure.method, "detail": "", "eps": measure.written_eps}
    return measure.model_copy(update=changes)


def _rows(
    headings: Sequence[Heading],
    grid: Sequence[Sequence[OursAndTheirs]],
    footnotes: tuple[Footnote, ...],
) -> list[Row]:
    rows = []
    for heading, pairs in zip(headings, grid, strict=True):
        lines = {source: [pair.cell(source, footnotes) for pair in pairs] for source in SOURCES}
        filled = [source for source, cells in lines.items() if any(c.number for c in cells)]
        for source in filled:
            named = heading.theirs if source == "published" else heading.ours
            rows.append(Row([*named, Cell(source), *lines[source]], rule_above=source == filled[0]))
    return rows


def _accuracy(
    block: BlockResults, entry: StudyEntry | None, line: Published, measure: Measure
) -> OursAndTheirs:
    if not (entry and (series := block.series(entry))):
        return OursAndTheirs(Cell(), line.accuracy(measure))
    reasons = list(_other_model(series.first, line))
    if condition := block.condition(entry, measure):
        reasons += _other_attack(condition, measure)
    return OursAndTheirs(block.accuracy(entry, measure), line.accuracy(measure), reasons)


def _time(block: BlockResults, entry: StudyEntry | None, line: Published) -> OursAndTheirs:
    if not (entry and (series := block.series(entry))):
        return OursAndTheirs(Cell(), line.seconds)
    reasons = list(_other_model(series.first, line))
    if not all(PAPER_GPU in model.provenance.hardware for model in series.models):
        reasons.append(f"the paper's times are of one {PAPER_GPU}")
    return OursAndTheirs(block.seconds_per_epoch(entry), line.seconds, reasons)


def _other_model(model: Model, line: Published) -> Iterator[str]:
    if model.data.name != line.dataset:
        yield f"ours is on {model.data.name}, and the paper's on {line.dataset}"
    elif not model.data.official:
        yield "our images are not the official split"
    if model.preset != PAPER_PRESET:
        yield f"ours has the {model.preset} preset, not the paper's recipe"
    if model.rule != "softmax":
        yield f"our members are combined by {model.rule}"
    changed = {k: v for k, v in model.changed.items() if k.rpartition(".")[2] not in line.settings}
    if changed:
        yield f"ours has {assignments(changed)}"
    if line.caveat:
        yield line.caveat


def _other_attack(condition: Condition, measure: Measure) -> Iterator[str]:
    result = condition.first
    if measure.eps != measure.written_eps:
        yield "ε is scaled to our data"
    if result.shortened:
        yield "attacks are shortened"
    if result.changed:
        yield f"the attack has {assignments(result.changed)}"
    if result.images < PAPER_IMAGES:
        yield f"ours is of {result.images} images, not {PAPER_IMAGES:,}"
