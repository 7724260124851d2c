"""A filter hides rows, columns, panels and curves of the finished report. It computes no number,
so it cannot change one. The page does the same in `choice.js`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeVar

from reports.model.figure import Curve, Figure, Panel, Plot
from reports.model.section import Section
from reports.model.table import About, Cell, Row, Table, best_in_bold

Thing = TypeVar("Thing")


@dataclass(frozen=True)
class Choice:
    """Keys as `About` has them. A kind that is None keeps everything."""

    defenses: Mapping[str, Sequence[str] | None]
    """By each dataset that is shown, in the order given."""
    attacks: Sequence[str] | None = None
    eps: Sequence[str] | None = None

    @property
    def _defenses(self) -> list[str] | None:
        if any(keys is None for keys in self.defenses.values()):
            return None
        return [key for keys in self.defenses.values() for key in keys or ()]

    def within(self, abouts: Iterable[About]) -> "Choice":
        """One key can name different models on two datasets."""
        if not (datasets := {key for about in abouts for key in about.dataset}):
            return self
        return replace(self, defenses={k: v for k, v in self.defenses.items() if k in datasets})

    def keeps(self, about: About) -> bool:
        kinds = (
            (about.dataset, self.defenses),
            (about.defense, self.within([about])._defenses),
            (about.attack, self.attacks),
            (about.eps, self.eps),
        )
        return all(not keys or kept is None or set(keys) & set(kept) for keys, kept in kinds)

    def in_order(self, things: Sequence[Thing], about: Callable[[Thing], About]) -> list[Thing]:
        """Things about a defense swap places among themselves, into the order of the choice."""
        order = self._defenses or []
        places = [
            min((order.index(key) for key in about(each).defense if key in order), default=-1)
            for each in things
        ]
        moving = iter(sorted((place, at) for at, place in enumerate(places) if place >= 0))
        return [things[next(moving)[1] if place >= 0 else at] for at, place in enumerate(places)]


def chosen_section(section: Section, choice: Choice) -> Section:
    items = [
        (
            _table(item, choice.within([item.about]))
            if isinstance(item, Table)
            else _figure(item, choice.within([item.about]))
        )
        for item in section.items
        if choice.keeps(item.about)
    ]
    items = [item for item in items if (item.rows if isinstance(item, Table) else item.panels)]
    is_elsewhere = section.items and not items and not section.otherwise
    return replace(section, items=items, messages=() if is_elsewhere else section.messages)


def _table(table: Table, choice: Choice) -> Table:
    headers = range(table.row_headers)
    rows = [chosen for row in table.rows if (chosen := _row(row, choice))]
    if not (table.ranking or table.prose):
        rows = choice.in_order(rows, lambda row: _defense_of(row.cells))
    kept = [i for i, cell in enumerate(table.columns) if choice.keeps(cell.about)]
    rows = [row for row in rows if any(row.cells[i].main for i in kept if i not in headers)]
    kept = [i for i in kept if i in headers or any(row.cells[i].main for row in rows)]
    lists = [thinned for cell in table.lists if (thinned := _cell(cell, choice))]
    shown = replace(table, rows=rows, lists=lists)
    shown = shown.select(choice.in_order(kept, lambda i: table.columns[i].about))
    if table.if_filtered and (len(rows), len(kept)) != (len(table.rows), len(table.columns)):
        shown = replace(shown, notes=[table.if_filtered, *table.notes])
    return shown if table.ranking else _best_shown_in_bold(shown)


def _row(row: Row, choice: Choice) -> Row | None:
    choice = choice.within(cell.about for cell in row.cells)
    cells = [kept for cell in row.cells if (kept := _cell(cell, choice))]
    return replace(row, cells=cells) if len(cells) == len(row.cells) else None


def _cell(cell: Cell, choice: Choice) -> Cell | None:
    parts = tuple(part for part in cell.parts if choice.keeps(part.about))
    if not choice.keeps(cell.about) or (cell.parts and not parts):
        return None
    return replace(cell, parts=parts) if parts else cell


def _defense_of(cells: Sequence[Cell]) -> About:
    return next((cell.about for cell in cells if cell.about.defense), About())


def _best_shown_in_bold(table: Table) -> Table:
    def marked(line: Sequence[Cell]) -> list[Cell]:
        rivals = iter(best_in_bold([cell for cell in line if cell.competes]))
        return [next(rivals) if cell.competes else cell for cell in line]

    grid = [row.cells for row in table.rows]
    if _defense_of(table.columns).defense:
        grid = list(map(marked, grid))
    else:
        grid = list(zip(*map(marked, zip(*grid, strict=True)), strict=True))
    rows = [replace(row, cells=cells) for row, cells in zip(table.rows, grid, strict=True)]
    return replace(table, rows=rows)


def _figure(figure: Figure, choice: Choice) -> Figure:
    panels: list[Panel] = []
    for panel in (panel for panel in figure.panels if choice.keeps(panel.about)):
        if not isinstance(panel, Plot):
            panels.append(panel)
            continue
        own = choice.within([panel.about])
        curves = [kept for curve in panel.curves if (kept := _curve(curve, own))]
        if curves:
            panels.append(replace(panel, curves=own.in_order(curves, lambda curve: curve.about)))
    return replace(figure, panels=choice.in_order(panels, lambda panel: panel.about))


def _curve(curve: Curve, choice: Choice) -> Curve | None:
    if not choice.keeps(curve.about):
        return None
    if not curve.budgets:
        return curve
    stays = [not eps or choice.keeps(About(eps=(eps,))) for eps in curve.budgets]
    if sum(stays) < 2:
        return None
    return replace(
        curve,
        x=list(compress(curve.x, stays)),
        y=list(compress(curve.y, stays)),
        intervals=list(compress(curve.intervals, stays)),
        evidence=list(compress(curve.evidence, stays)),
        budgets=list(compress(curve.budgets, stays)),
    )
