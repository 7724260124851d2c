"""Ours beside the published figures, with the difference and whether it means anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from reports.grouping import Condition
from reports.records import Model
from reports.studies.measured import Measured
from reports.studies.published import PAPER, Published, published_tables
from reports.studies.record import Entry, Measure, StudyRecord
from reports.studies.tables import TIME, accuracies, column_heading, row_heading
from reports.table import Cell, Mark, Row, Table
from reports.text import assignments

SOURCES = ("ours", "published", "difference")
PAPER_PRESET, PAPER_IMAGES, PAPER_GPU = "paper", 1000, "RTX 3090"


@dataclass(frozen=True)
class Pair:
    ours: Cell
    theirs: Cell
    reasons: Sequence[str] = ()
    """Why the two are not comparable."""

    @property
    def compared(self) -> bool:
        return self.ours.number and self.theirs.number

    def cell(self, source: str, marks: tuple[Mark, ...]) -> Cell:
        if source != "difference":
            return replace(self.ours, digits=2) if source == "ours" else self.theirs
        if self.ours.value is None or self.theirs.value is None:
            return Cell()
        difference = round(self.ours.value - self.theirs.value, 2) + 0.0
        return Cell(value=difference, digits=2, marks=marks if self.reasons else ())


def published_table(name: str, study: StudyRecord, block: Measured) -> Table | None:
    """Folded, unless it has other papers' models, which are in no other table."""
    datasets = {entry.written.dataset for entry in block.entries}
    lines = [
        line
        for line in published_tables().get(study.published or "", [])
        if line.dataset in datasets
    ]
    others = [line for line in lines if not line.arch]
    ours = [(e, line) for e in block.entries for line in lines if line.describes(e.written)]
    used = [*(line for _, line in ours), *others]
    measures = [m for m in accuracies(block) if any(line.accuracy(m).number for line in used)]
    if not measures:
        return None

    timed = study.timing and any(line.seconds.number for line in used)
    grid = [
        [_accuracy(block, entry, line, measure) for measure in measures]
        + [_time(block, entry, line)] * timed
        for entry, line in ours
    ]
    grid += [[Pair(Cell(), o.accuracy(m)) for m in measures] + [Pair(Cell(), Cell())] * timed
             for o in others]  # fmt: skip
    names = [*(block.heading(entry) for entry, _ in ours), *(Cell(line.model) for line in others)]
    compared = [pair for pairs in grid for pair in pairs if pair.compared]
    reasons = dict.fromkeys(reason for pair in compared for reason in pair.reasons)
    marks = (Mark("≠", "not comparable", "; ".join(reasons) + "."),) if reasons else ()
    everywhere = all(pair.reasons for pair in compared)
    in_cells = () if everywhere else marks

    if study.layout == "transposed":
        headers, across = [Cell("Model")], [*map(column_heading, measures), *[Cell(TIME)] * timed]
        rows = _rows([[name] for name in names], grid, in_cells)
    else:
        headers, across = [Cell("Attack"), Cell("ε")], names
        down = [*map(row_heading, measures), *[[Cell(TIME), Cell()]] * timed]
        rows = _rows(down, list(zip(*grid, strict=True)), in_cells)
    source = f"Table {used[0].table.removeprefix('table')}"
    notes = [f"Published: {source} of {PAPER}, on {' and '.join(sorted(datasets))}."]
    return Table(
        name,
        f"{study.title}: ours on {block.dataset} beside the paper's {source}.",
        [*headers, Cell("Source"), *across],
        rows,
        row_headers=len(headers) + 1,
        notes=[*notes, *dict.fromkeys(line.remark for line in used if line.remark)],
        marks=(*block.marks, *(marks if everywhere else ())),
        folded=not others,
    )


def _rows(
    headings: Sequence[Sequence[Cell]], grid: Sequence[Sequence[Pair]], marks: tuple[Mark, ...]
) -> list[Row]:
    rows = []
    for heading, pairs in zip(headings, grid, strict=True):
        lines = {source: [pair.cell(source, marks) for pair in pairs] for source in SOURCES}
        filled = [source for source, cells in lines.items() if any(c.number for c in cells)]
        rows += [
            Row([*heading, Cell(source), *lines[source]], rule_above=source == filled[0])
            for source in filled
        ]
    return rows


def _accuracy(block: Measured, entry: Entry, line: Published, measure: Measure) -> Pair:
    series, condition = block.series(entry), block.condition(entry, measure)
    if not (series and condition):
        return Pair(Cell(), line.accuracy(measure))
    reasons = [*_other_model(series.first, line), *_other_attack(condition, measure)]
    return Pair(block.accuracy(entry, measure), line.accuracy(measure), reasons)


def _time(block: Measured, entry: Entry, line: Published) -> Pair:
    if not (series := block.series(entry)):
        return Pair(Cell(), line.seconds)
    reasons = list(_other_model(series.first, line))
    if not all(PAPER_GPU in model.provenance.hardware for model in series.models):
        reasons.append(f"the paper's times are of one {PAPER_GPU}")
    return Pair(block.seconds_per_epoch(entry), line.seconds, reasons)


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
