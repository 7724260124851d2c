"""The layouts that draw a study's results: against ε, against clean accuracy, and heat maps."""

from collections.abc import Callable, Iterator, Sequence

from reports.analysis.grouping import grouped
from reports.model.figure import Curve, Figure, HeatMap, Panel, Plot, limited
from reports.model.palette import Style
from reports.model.table import Cell, Footnote
from reports.records import TRANSFER_MATRIX, WORST_CASE
from reports.records.study_record import Measure, StudyEntry, StudyRecord
from reports.sections.cells import MOST_CURVES
from reports.sections.diversity import heat_map
from reports.sections.studies.block_results import BlockResults, attack_name, headings, threat
from reports.sections.studies.tables import accuracies
from reports.text import NORMS, budget, counted

PANELS, MOST_TICKS = 24, 6


def figure(name: str, study: StudyRecord, blocks: Sequence[BlockResults]) -> list[Figure]:
    """One for all datasets; none while there is nothing to draw."""
    draw, note = LAYOUTS[study.layout]
    panels = [panel for block in blocks for panel in draw(block)]
    shared = dict.fromkeys(f"Models: {block.shared}." for block in blocks if block.shared)
    notes = [note, *shared, *study.notes]
    if study.layout != "transfer" and any(len(block.entries) > MOST_CURVES for block in blocks):
        notes.append(f"A plot shows the first {MOST_CURVES} curves.")
    footnotes = tuple(dict.fromkeys(footnote for block in blocks for footnote in block.footnotes))
    caption = f"{study.title}, on {' and '.join(block.dataset for block in blocks)}."
    return limited([Figure(name, caption, panels, notes, footnotes)], PANELS)


def _budgets(block: BlockResults) -> Iterator[Plot]:
    bounded = [measure for measure in accuracies(block) if measure.eps is not None]
    # The worst case of the attacks that are drawn anyway is no panel of its own.
    drawn = [m for m in bounded if m.method != WORST_CASE or "+" not in m.detail]
    alone = {m.method for m in drawn if m.method != WORST_CASE}
    drawn = [m for m in drawn if m.detail.removesuffix("-short") not in alone]
    for sweep in grouped(drawn, lambda m: (attack_name(m), m.norm, m.images)).values():
        first, budgets = sweep[0], [0.0, *(measure.eps or 0 for measure in sweep)]
        if curves := [curve for e in block.entries if (curve := _against_eps(block, e, sweep))]:
            yield Plot(
                f"{attack_name(first)}, {counted(first.images, 'image')} of {block.dataset}",
                f"ε ({NORMS[first.norm or 'linf']})",
                "Accuracy (%)",
                curves[:MOST_CURVES],
                x_ticks=[(eps, budget(eps)) for eps in budgets] * (len(budgets) <= MOST_TICKS),
                from_zero=True,
            )


def _against_eps(block: BlockResults, entry: StudyEntry, sweep: Sequence[Measure]) -> Curve | None:
    done = [measure for measure in sweep if block.condition(entry, measure)]
    if not (done and (series := block.series(entry))):
        return None
    cells = [block.clean(entry, done[0]), *(block.accuracy(entry, measure) for measure in done)]
    budgets = [0.0, *(measure.eps or 0 for measure in done)]
    return _curve(str(block.heading(entry)), series.style, budgets, cells)


def _tradeoff(block: BlockResults) -> Iterator[Plot]:
    for measure in (measure for measure in accuracies(block) if measure.eps is not None):
        done = [entry for entry in block.entries if block.condition(entry, measure)]
        by_label = grouped(done, lambda entry: entry.facts["label"])
        curves = [c for entries in by_label.values() for c in _path(block, entries, measure)]
        if curves:
            yield Plot(
                f"{attack_name(measure)} at ε = {threat(measure)}, "
                f"{counted(measure.images, 'image')} of {block.dataset}",
                "Clean accuracy (%)",
                "Accuracy under attack (%)",
                curves[:MOST_CURVES],
                least_x_span=5,
            )


def _path(block: BlockResults, entries: Sequence[StudyEntry], measure: Measure) -> Iterator[Curve]:
    """The ensembles of one label, joined in the study's order."""
    if series := block.series(entries[0]):
        clean = [block.clean(entry, measure).value or 0 for entry in entries]
        cells = [block.accuracy(entry, measure) for entry in entries]
        names = headings([entry.facts for entry in entries]) if len(entries) > 1 else []
        yield _curve(series.label, series.style, clean, cells, [str(name) for name in names])


def _curve(
    label: str, style: Style, x: Sequence[float], cells: Sequence[Cell], names: Sequence[str] = ()
) -> Curve:
    footnotes: tuple[Footnote, ...] = tuple(
        dict.fromkeys(footnote for cell in cells for footnote in cell.footnotes)
    )
    y, intervals = [c.value or 0 for c in cells], [c.interval for c in cells if c.interval]
    return Curve(label, style, x, y, intervals, names, footnotes)


def _transfer(block: BlockResults) -> Iterator[HeatMap]:
    for measure in (measure for measure in block.measures if measure.method == TRANSFER_MATRIX):
        for entry in block.entries:
            # Without an image that every member gets right there is no rate to draw.
            seeds = [matrix for matrix in block.matrices(entry, measure) if matrix.attacked]
            if seeds and (series := block.series(entry)):
                facts = [str(block.heading(entry)), f"ε = {threat(measure)}", measure.detail]
                yield heat_map(", ".join(filter(None, facts)), series, seeds)


LAYOUTS: dict[str, tuple[Callable[[BlockResults], Iterator[Panel]], str]] = {
    "budgets": (_budgets, "ε = 0 is clean accuracy on the same images. Bars are 95% intervals."),
    "tradeoff": (_tradeoff, "Up and to the right is better. Bars are 95% intervals."),
    "transfer": (
        _transfer,
        "Accuracy (%) of each member under PGD on another, on the images that every member gets "
        "right. Lighter cells transfer less.",
    ),
}
