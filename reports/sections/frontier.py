"""Clean against worst-case accuracy over each defense's tries, and the defenses at equal clean
accuracy."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from reports.analysis.grouping import Series, grouped
from reports.analysis.statistics import scores
from reports.model.figure import Curve, Figure, Plot
from reports.model.palette import distinct
from reports.model.table import About, Cell, Evidence, Footnote, Row, Table
from reports.records import NOT_ATTEMPTED, WORST_CASE, Model, Result
from reports.records.study_record import Measure, StudyEntry, StudyRecord
from reports.sections.cells import model_cell, series_curve
from reports.sections.studies.block_results import BlockResults, attack_name, headings, threat
from reports.text import counted

Numbers = NDArray[np.float64]

RESAMPLES = 1000
FLOOR = Footnote(
    "≥",
    "at least",
    "its most robust try has more clean accuracy than this, and that try's figure is shown.",
)


@dataclass(frozen=True)
class Try:
    entry: StudyEntry
    series: Series
    results: Sequence[Result]
    """One for each seed."""
    clean: Cell
    robust: Cell

    @property
    def point(self) -> tuple[float, float]:
        return self.clean.value or 0, self.robust.value or 0

    @property
    def counts(self) -> bool:
        return not any(footnote.disqualifies for footnote in self.robust.footnotes)


@dataclass(frozen=True)
class Frontier:
    """One defense's tries."""

    heading: Cell
    tries: Sequence[Try]

    @cached_property
    def unbeaten(self) -> list[Try]:
        """Those that no other beats on both counts, by rising clean accuracy."""
        counted_tries = [each for each in self.tries if each.counts]
        return [counted_tries[at] for at in unbeaten([each.point for each in counted_tries])]

    @cached_property
    def _resampled(self) -> Numbers:
        """Resamples×tries×2 accuracies. Every try of every defense gets the same images."""
        points = []
        for each in (each for each in self.tries if each.counts):
            clean = [[mark != NOT_ATTEMPTED for mark in r.outcomes] for r in each.results]
            right = np.array([clean, [scores(result) for result in each.results]], float)
            _, seeds, images = right.shape
            own = _weights(seeds, [ord(letter) for letter in each.entry.series])
            points.append(100 * np.einsum("ksr,rs->rk", right @ _weights(images, 0).T, own))
        return np.stack(points, axis=1)

    def resampled_at(self, clean: float) -> Numbers:
        return np.array([robust_at(clean, points.tolist()) for points in self._resampled])

    def cell_at(self, clean: float) -> Cell:
        """Empty where no try has that much clean accuracy."""
        higher = [each for each in self.unbeaten if each.point[0] >= clean]
        if not higher:
            return Cell()
        lower = [each for each in self.unbeaten if each.point[0] < clean]
        used = higher[:1] if higher[0].point[0] == clean else lower[-1:] + higher[:1]
        footnotes = [footnote for each in used for footnote in each.robust.footnotes]
        if not lower and higher[0].point[0] > clean:
            footnotes.append(FLOOR)
        low, high = np.percentile(self.resampled_at(clean), [2.5, 97.5])
        return Cell(
            value=robust_at(clean, [each.point for each in self.unbeaten]),
            detail=Cell(interval=(low, high)).main,
            footnotes=tuple(dict.fromkeys(footnotes)),
            evidence=Evidence(tuple(result.id for each in used for result in each.results)),
        )


def unbeaten(points: Sequence[Sequence[float]]) -> list[int]:
    """The positions of the (clean, robust) points that no other beats, by rising clean."""
    kept: list[int] = []
    for at in sorted(range(len(points)), key=lambda at: tuple(points[at]), reverse=True):
        if not kept or points[at][1] > points[kept[-1]][1]:
            kept.append(at)
    return kept[::-1]


def robust_at(clean: float, points: Sequence[Sequence[float]]) -> float:
    """On the line between the two nearest unbeaten points. Past an end, it is that end's."""
    x, y = zip(*(points[at] for at in unbeaten(points)), strict=True)
    return float(np.interp(clean, x, y))


def _weights(count: int, seed: int | Sequence[int]) -> Numbers:
    """For each resample with replacement, the share that each of so many things has in it."""
    draws = np.random.default_rng(seed).multinomial(count, [1 / count] * count, RESAMPLES)
    return draws / count


def frontier_items(name: str, study: StudyRecord, block: BlockResults) -> Iterator[Table | Figure]:
    """Nothing while no try has its worst case."""
    for number, measure in enumerate(m for m in block.measures if m.method == WORST_CASE):
        if frontiers := frontiers_of(block, measure):
            stem = f"{name}-{number + 1}" if number else name
            where = (
                f"{attack_name(measure)} at ε = {threat(measure)}, "
                f"{counted(measure.images, 'image')} of {block.dataset}"
            )
            shared = [f"Models: {block.shared}."] if block.shared else []
            for item in (_figure, equal_clean_table, tries_table):
                made = item(stem, where, frontiers)
                notes = [*made.notes, *shared, *study.notes]
                yield replace(made, notes=notes, footnotes=block.footnotes, about=block.about)


def frontiers_of(block: BlockResults, measure: Measure) -> list[Frontier]:
    tries = [
        Try(
            e,
            series,
            condition.results[series],
            block.clean(e, measure),
            block.accuracy(e, measure),
        )
        for e in block.entries
        if (series := block.series(e)) and (condition := block.condition(e, measure))
    ]
    kept = ("label", "arch", "members", "rule")
    groups = grouped(tries, lambda t: tuple((k, t.entry.facts.get(k, "")) for k in kept))
    if not groups:
        return []
    facts = [{key: fact for key, fact in each if fact} for each in groups]
    # One defense still goes by its name.
    names = headings(facts) if len(facts) > 1 else [Cell(facts[0]["label"])]
    styles = distinct([own[0].series.first.defense for own in groups.values()])
    return [
        Frontier(replace(name, style=style, about=_about(own)), own)
        for name, style, own in zip(names, styles, groups.values(), strict=True)
    ]


def _about(tries: Sequence[Try]) -> About:
    return About(defense=tuple(each.series.key for each in tries))


def _settings(frontier: Frontier) -> dict[str, str]:
    """What tells each try from the others, by its series."""
    entries = [each.entry for each in frontier.tries]
    names = headings([entry.facts for entry in entries]) if len(entries) > 1 else [Cell()]
    return {entry.series: str(name) for entry, name in zip(entries, names, strict=True)}


def _figure(name: str, where: str, frontiers: Sequence[Frontier]) -> Figure:
    def curve(frontier: Frontier) -> Curve:
        tries, settings = frontier.unbeaten, _settings(frontier)
        return replace(
            series_curve(tries[0].series, [t.point[0] for t in tries], [t.robust for t in tries]),
            label=str(frontier.heading),
            style=frontier.heading.style or tries[0].series.style,
            point_labels=[settings[each.entry.series] for each in tries],
            about=frontier.heading.about,
        )

    curves = [curve(frontier) for frontier in frontiers if frontier.unbeaten]
    notes = [
        "Up and to the right is better. Bars are 95% intervals. A try that another of the same "
        "defense beats on both counts is only in the table."
    ]
    axes = "Clean accuracy (%)", "Worst-case accuracy (%)"
    plots = [Plot(where, *axes, curves, least_x_span=5)] if curves else []
    return Figure(name, "Each defense's frontier.", plots, notes)


def equal_clean_table(name: str, where: str, frontiers: Sequence[Frontier]) -> Table:
    levels = {math.floor(each.point[0]) for frontier in frontiers for each in frontier.unbeaten}
    rows = []
    for level in sorted(levels, reverse=True):
        cells = [frontier.cell_at(level) for frontier in frontiers]
        ranked = sorted(
            (pair for pair in zip(cells, frontiers, strict=True) if pair[0].number),
            key=lambda pair: -(pair[0].value or 0),
        )
        rows.append(Row([Cell(value=level, digits=0), *cells, *_lead(level, ranked)]))
    return Table(
        f"{name}-equal-clean",
        f"Accuracy (%) at equal clean accuracy: {where}.",
        [Cell("Clean"), *(each.heading for each in frontiers), Cell("Ahead"), Cell("Lead")],
        rows,
        notes=[
            "A figure lies on the line between the defense's two nearest unbeaten tries; a cell "
            "is empty where no try has that much clean accuracy. Brackets hold 95% intervals, "
            "from resampling the images and any seeds, and cover the noise in clean accuracy. "
            "The lead is over the next best."
        ],
    )


def _lead(level: int, ranked: Sequence[tuple[Cell, Frontier]]) -> list[Cell]:
    if len(ranked) < 2:
        return [Cell(), Cell()]
    (best, first), (next_best, second) = ranked[:2]
    gaps = first.resampled_at(level) - second.resampled_at(level)
    low, high = (Cell(value=end) for end in np.percentile(gaps, [2.5, 97.5]))
    clear = (low.value or 0) > 0
    return [
        Cell(str(first.heading), "" if clear else "within noise"),
        Cell(value=(best.value or 0) - (next_best.value or 0), detail=f"{low} to {high}"),
    ]


def _seconds(model: Model) -> float | None:
    return model.training.total_seconds if model.training else None


def tries_table(name: str, where: str, frontiers: Sequence[Frontier]) -> Table:
    rows: list[Row] = []
    for frontier in frontiers:
        settings = _settings(frontier)
        for each in frontier.tries:
            seconds = model_cell(each.series, _seconds, 0)
            cells = [
                replace(frontier.heading, about=_about([each])),
                Cell(settings[each.entry.series], "" if each in frontier.unbeaten else "beaten"),
                *(each.clean, Cell(interval=each.clean.interval)),
                *(each.robust, Cell(interval=each.robust.interval)),
                seconds,
            ]
            rows.append(Row(cells, rule_above=bool(rows) and each is frontier.tries[0]))
    columns = ("Defense", "Setting", "Clean", "95%", "Worst case", "95%", "Training (s)")
    return Table(
        f"{name}-tries",
        f"Every try, with its accuracy (%) and cost: {where}.",
        list(map(Cell, columns)),
        rows,
        row_headers=2,
        notes=["Training time includes any warm start and surrogate."],
    )
