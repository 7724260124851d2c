"""The layouts that draw a study's results: against ε, against clean accuracy, and heat maps."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from reports.analysis.grouping import grouped
from reports.model.figure import Curve, Figure, HeatMap, Panel, Plot
from reports.model.table import About
from reports.records import TRANSFER_MATRIX, WORST_CASE
from reports.records.study_record import Measure, StudyEntry, StudyRecord
from reports.sections import budgets
from reports.sections.cells import series_curve
from reports.sections.diversity import heat_map
from reports.sections.studies.block_results import (
    BlockResults,
    about_measure,
    attack_name,
    headings,
    threat,
)
from reports.sections.studies.tables import accuracies
from reports.text import counted


def figure(name: str, study: StudyRecord, blocks: Sequence[BlockResults]) -> list[Figure]:
    """One for all datasets; none while there is nothing to draw."""
    draw, note = LAYOUTS[study.layout]
    panels = [
        replace(panel, about=replace(panel.about, dataset=block.about.dataset))
        for block in blocks
        for panel in draw(block)
    ]
    notes = [note, *(f"Models: {block.shared}." for block in blocks if block.shared), *study.notes]
    footnotes = tuple(dict.fromkeys(footnote for block in blocks for footnote in block.footnotes))
    caption = f"{study.title}, on {' and '.join(block.dataset for block in blocks)}."
    return [Figure(name, caption, panels, notes, footnotes)] if panels else []


def _panels(block: BlockResults) -> list[Measure]:
    """List the accuracies at a budget. The worst case of one attack would only repeat its panel."""
    bounded = [measure for measure in accuracies(block) if measure.eps is not None]
    alone = {m.method for m in bounded if m.method != WORST_CASE}
    return [m for m in bounded if re.sub(r"(-v\d+)?(-short)?(,.*)?$", "", m.detail) not in alone]


def _budgets(block: BlockResults) -> Iterator[Plot]:
    # The worst case of the attacks that are drawn anyway is no panel of its own.
    drawn = [m for m in _panels(block) if m.method != WORST_CASE or "+" not in m.detail]
    for sweep in grouped(drawn, lambda m: (attack_name(m), m.norm, m.images)).values():
        first = sweep[0]
        if curves := [curve for e in block.entries for curve in _against_eps(block, e, sweep)]:
            title = f"{attack_name(first)}, {counted(first.images, 'image')} of {block.dataset}"
            about = About(attack=about_measure(first).attack)
            yield budgets.budget_plot(title, first.norm, curves, about)


def _against_eps(
    block: BlockResults, entry: StudyEntry, sweep: Sequence[Measure]
) -> Iterator[Curve]:
    done = [condition for measure in sweep if (condition := block.condition(entry, measure))]
    if done and (series := block.series(entry)):
        curve = budgets.curve_against_eps(series, done, block.conditions)
        yield replace(curve, label=str(block.heading(entry)))


def _tradeoff(block: BlockResults) -> Iterator[Plot]:
    for measure in _panels(block):
        done = [entry for entry in block.entries if block.condition(entry, measure)]
        by_label = grouped(done, lambda entry: entry.facts["label"])
        if curves := [_path(block, entries, measure) for entries in by_label.values()]:
            yield Plot(
                f"{attack_name(measure)} at ε = {threat(measure)}, "
                f"{counted(measure.images, 'image')} of {block.dataset}",
                "Clean accuracy (%)",
                "Accuracy under attack (%)",
                curves,
                least_x_span=5,
                about=about_measure(measure),
            )


def _path(block: BlockResults, entries: Sequence[StudyEntry], measure: Measure) -> Curve:
    """The ensembles of one label, joined in the study's order."""
    series = min(filter(None, map(block.series, entries)), key=lambda each: each.style.hollow)
    clean = [block.clean(entry, measure).value or 0 for entry in entries]
    names = headings([entry.facts for entry in entries]) if len(entries) > 1 else []
    return replace(
        series_curve(series, clean, [block.accuracy(entry, measure) for entry in entries]),
        label=entries[0].facts["label"],
        point_labels=list(map(str, names)),
        about=About(defense=tuple(k for e in entries for k in block.heading(e).about.defense)),
    )


def _transfer(block: BlockResults) -> Iterator[HeatMap]:
    for measure in (measure for measure in block.measures if measure.method == TRANSFER_MATRIX):
        for entry in block.entries:
            # Without an image that every member gets right there is no rate to draw.
            seeds = [matrix for matrix in block.matrices(entry, measure) if matrix.attacked]
            if seeds and (series := block.series(entry)):
                facts = [str(block.heading(entry)), f"ε = {threat(measure)}", measure.detail]
                yield heat_map(", ".join(filter(None, facts)), series, seeds)


LAYOUTS: dict[str, tuple[Callable[[BlockResults], Iterator[Panel]], str]] = {
    "budgets": (_budgets, budgets.NOTE),
    "tradeoff": (_tradeoff, "Up and to the right is better. Bars are 95% intervals."),
    "transfer": (
        _transfer,
        "Accuracy (%) of each member under PGD on another, on the images that every member gets "
        "right. Lighter cells transfer less.",
    ),
}
