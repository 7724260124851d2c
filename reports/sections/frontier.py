"""Clean against robust accuracy over each defense's tries, and the defenses at equal clean
accuracy."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from reports.analysis.facts import model_facts
from reports.analysis.grouping import Series, grouped
from reports.analysis.statistics import scores, unbeaten
from reports.model.figure import Curve, Figure, Plot
from reports.model.palette import distinct
from reports.model.table import About, Cell, Evidence, Footnote, Row, Table
from reports.records import NOT_ATTEMPTED, WORST_CASE, Model, Result
from reports.records.study_record import Measure, StudyEntry, StudyRecord
from reports.sections.cells import model_cell, series_curve
from reports.sections.studies.block_results import (
    NO_SETTING,
    BlockResults,
    about_measure,
    attack_name,
    headings,
    threat,
)
from reports.text import counted

Numbers = NDArray[np.float64]

RESAMPLES = 1000
FLOOR = Footnote(
    "≥",
    "at least",
    "its most robust try has more clean accuracy than this, and that try's accuracy is shown.",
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
        """The tries that no other beats on both axes, by rising clean accuracy."""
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
            own = _weights(seeds, list(each.series.first.weights.encode()))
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
            about = replace(about_measure(measure), dataset=block.about.dataset)
            for item in (_figure, equal_clean_table, tries_table, _beaten_table):
                made = item(stem, where, frontiers)
                notes = [*made.notes, *shared, *study.notes]
                yield replace(made, notes=notes, footnotes=block.footnotes, about=about)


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
    defenses = grouped(tries, lambda each: each.series.first.defense).values()
    groups = [sweep for alike in defenses for sweep in _sweeps(alike)]
    if not groups:
        return []
    facts = list(map(_common_facts, groups))
    # One defense still goes by its name.
    names = headings(facts) if len(facts) > 1 else [Cell(facts[0]["label"])]
    styles = distinct([own[0].series.first.defense for own in groups])
    return [
        Frontier(replace(name, style=style, about=_about(own)), own)
        for name, style, own in zip(names, styles, groups, strict=True)
    ]


def _sweeps(tries: Sequence[Try]) -> list[list[Try]]:
    """Group one defense's tries by all but the swept setting. Their labels play no part."""
    facts = [each.entry.facts for each in tries]
    keys = [key for key in facts[0] if key not in NO_SETTING and all(key in f for f in facts)]
    swept = max(keys, key=lambda key: len({each[key] for each in facts}), default="")

    def others(each: Try) -> tuple[str, ...]:
        own = model_facts(each.series.first).items()
        return tuple(fact for key, fact in own if key.rpartition(".")[2].lower() != swept)

    return list(grouped(tries, others).values())


def _common_facts(tries: Sequence[Try]) -> dict[str, str]:
    label = Counter(each.entry.facts["label"] for each in tries).most_common(1)[0][0]
    first = tries[0].entry.facts
    common = {k: v for k, v in first.items() if all(t.entry.facts.get(k) == v for t in tries)}
    if len(tries) == 1:
        common = {key: fact for key, fact in common.items() if key in NO_SETTING}
    return common | {"label": label}


def _about(tries: Sequence[Try]) -> About:
    """Choosing the defense, or any of its tries, shows the whole frontier."""
    series = [each.series for each in tries]
    series += [each.parent for each in series if each.parent]
    return About(defense=tuple(dict.fromkeys(each.key for each in series)))


def _settings(frontier: Frontier) -> dict[str, str]:
    """The settings that tell each try from the others, by its series."""
    entries = [each.entry for each in frontier.tries]
    names = headings([entry.facts for entry in entries]) if len(entries) > 1 else [Cell()]
    return {entry.series: str(name) for entry, name in zip(entries, names, strict=True)}


def _figure(name: str, where: str, frontiers: Sequence[Frontier]) -> Figure:
    def curve(frontier: Frontier) -> Curve:
        tries, settings = frontier.unbeaten, _settings(frontier)
        labels, name = [settings[each.entry.series] for each in tries], str(frontier.heading)
        keys = {label.partition("=")[0] for label in labels}
        if len(keys) == 1 and all(label.count("=") == 1 for label in labels):
            labels, name = [label.partition("=")[2] for label in labels], f"{name} ({keys.pop()})"
        return replace(
            series_curve(tries[0].series, [t.point[0] for t in tries], [t.robust for t in tries]),
            label=name,
            style=frontier.heading.style or tries[0].series.style,
            point_labels=labels,
            about=frontier.heading.about,
        )

    curves = [curve(frontier) for frontier in frontiers if frontier.unbeaten]
    notes = [
        "Up and to the right is better. Bars are 95% intervals. Numbers are values of the setting "
        "in brackets. A try that another of the same defense beats on both axes is not drawn."
    ]
    axes = "Clean accuracy (%)", "Robust accuracy (%)"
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
            "A value lies on the line between the defense's two nearest unbeaten tries; a cell "
            "is empty where no try has that much clean accuracy. Brackets hold 95% intervals, "
            "from resampling the images and any seeds, and cover the noise in clean accuracy. "
            "The lead is over the next best."
        ],
        if_filtered=f"The lead is among all {counted(len(frontiers), 'defense')} of the study.",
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
    caption = f"The tries on each frontier, with their accuracy (%) and cost: {where}."
    return _tries(f"{name}-tries", caption, frontiers, beaten=False)


def _beaten_table(name: str, where: str, frontiers: Sequence[Frontier]) -> Table:
    caption = f"The tries that another of the same defense beats on both axes: {where}."
    return replace(_tries(f"{name}-beaten", caption, frontiers, beaten=True), folded=True)


def _tries(name: str, caption: str, frontiers: Sequence[Frontier], *, beaten: bool) -> Table:
    rows: list[Row] = []
    for frontier in frontiers:
        settings = _settings(frontier)
        listed = [each for each in frontier.tries if (each not in frontier.unbeaten) == beaten]
        for each in listed:
            cells = [
                *(frontier.heading, Cell(settings[each.entry.series])),
                *(each.clean, Cell(interval=each.clean.interval)),
                *(each.robust, Cell(interval=each.robust.interval)),
                model_cell(each.series, _seconds, 0),
            ]
            rows.append(Row(cells, rule_above=bool(rows) and each is listed[0]))
    columns = "Defense", "Setting", "Clean", "95% interval", "Robust", "95% interval"
    return Table(
        name,
        caption,
        [*map(Cell, columns), Cell("Training (s)")],
        rows,
        row_headers=2,
        notes=["Training time includes any warm start and surrogate."],
    )
