"""The one table model behind the terminal, HTML, LaTeX, Markdown and CSV.

All text in it is plain; each format does its own escaping.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from reports.model.palette import Style
from reports.text import one_line

MOST_LISTED = 6


@dataclass(frozen=True)
class Footnote:
    """A caveat: a sign beside the number, a word or two in CSV, and a note under the table."""

    sign: str
    name: str
    meaning: str
    disqualifies: bool = False

    @property
    def note(self) -> str:
        return f"{self.sign}\N{NO-BREAK SPACE}{self.name.capitalize()}: {self.meaning}"


@dataclass(frozen=True)
class About:
    """The subjects of a table, row, column or curve. A filter keeps it if, of each kind that it
    names, one is chosen."""

    dataset: tuple[str, ...] = ()
    defense: tuple[str, ...] = ()
    attack: tuple[str, ...] = ()
    eps: tuple[str, ...] = ()
    ranking: tuple[str, ...] = ()


ALWAYS = About()


@dataclass(frozen=True)
class Evidence:
    """The records behind a number, which the page opens in place."""

    records: tuple[str, ...]
    """The ids of results, matrices or models."""
    values: tuple[float | None, ...] = ()
    """Each seed's own value, for the first of the records. The number is their mean."""
    note: str = ""


@dataclass(frozen=True)
class Cell:
    """A number, a text, or nothing: `Cell()` is empty."""

    text: str = ""
    """Shown in place of the value, which then only sorts."""
    detail: str = ""
    """A quieter addition, such as what tells two series apart."""
    value: float | None = None
    error: float | None = None
    digits: int = 1
    bold: bool = False
    italic: bool = False
    """A published number, which we did not measure."""
    footnotes: tuple[Footnote, ...] = ()
    interval: tuple[float, float] | None = None
    """In percent. A cell with an interval and no value shows the interval."""
    style: Style | None = None
    about: About = ALWAYS
    """In a header, this holds for its whole row or column."""
    evidence: Evidence | None = None
    competes: bool = False
    """It is bold when it is the highest among the defenses that are shown."""
    parts: "tuple[Cell, ...]" = ()
    """A list after the text, whose items the filter keeps one by one. Without any left, the cell
    and its row go."""

    @property
    def number(self) -> bool:
        return not self.text and self.value is not None and math.isfinite(self.value)

    @property
    def main(self) -> str:
        """The cell's text, without its error, detail and footnotes."""
        if self.number:
            return f"{self.value:z,.{self.digits}f}".replace("-", "−")
        if self.interval and not self.text:
            return "–".join(f"{end:.{self.digits}f}" for end in self.interval)
        return one_line(self.text + "; ".join(part.text for part in self.parts))

    @property
    def spread(self) -> str:
        return f" ± {self.error:,.{self.digits}f}" if self.number and self.error is not None else ""

    @property
    def bracketed_detail(self) -> str:
        return f" ({one_line(self.detail)})" if self.detail else ""

    @property
    def signs(self) -> str:
        return "".join(footnote.sign for footnote in self.footnotes)

    @property
    def tail(self) -> str:
        """The detail and signs after a number, which must not push its digits out of line."""
        return self.bracketed_detail + self.signs

    def __str__(self) -> str:
        return self.main + self.spread + self.tail


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    headline: bool = False
    rule_above: bool = False
    indented: bool = False
    """A variant, under its defense."""


@dataclass(frozen=True)
class Ranking:
    """Marks a table whose order, ranks and bold type no filter changes."""

    verdict: str


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its files, and its label in LaTeX."""
    caption: str
    columns: Sequence[Cell]
    rows: Sequence[Row]
    row_headers: int = 1
    """How many leading columns name the row; they repeat where a wide table is split."""
    notes: Sequence[str] = ()
    footnotes: tuple[Footnote, ...] = ()
    """Caveats that hold for every number."""
    prose: bool = False
    """Sentences rather than numbers: it does not sort, and a phone stacks its cells."""
    folded: bool = False
    """Closed on the page until it is asked for."""
    about: About = ALWAYS
    ranking: Ranking | None = None
    lists: Sequence[Cell] = ()
    """Notes that end in a list, as cells with `parts`."""
    if_filtered: str = ""
    """A note for when a filter hides some of the rows or columns."""

    @property
    def title(self) -> str:
        return with_caveats(self.caption, self.footnotes)

    @property
    def all_notes(self) -> list[str]:
        cells = [*self.columns, *(cell for row in self.rows for cell in row.cells)]
        footnotes = [*self.footnotes, *(each for cell in cells for each in cell.footnotes)]
        return note_lines([*self.notes, *map(_short_list, self.lists)], footnotes)

    def column(self, index: int) -> list[Cell]:
        return [row.cells[index] for row in self.rows]

    def numeric(self, index: int) -> bool:
        return any(cell.value is not None or cell.interval for cell in self.column(index))

    def longest_tail(self, index: int) -> Cell:
        """The number with the most after it; the others of its column keep that much room."""
        numbers = (cell for cell in self.column(index) if cell.number)
        return max(numbers, key=lambda cell: len(cell.tail), default=Cell())

    def select(self, indices: Sequence[int]) -> "Table":
        rows = [replace(row, cells=[row.cells[index] for index in indices]) for row in self.rows]
        return replace(self, columns=[self.columns[index] for index in indices], rows=rows)


def _short_list(cell: Cell) -> str:
    more = len(cell.parts) - MOST_LISTED
    if more < 2:
        return f"{cell.main}."
    return f"{replace(cell, parts=cell.parts[:MOST_LISTED]).main}; and {more} more."


def note_lines(notes: Sequence[str], footnotes: Iterable[Footnote]) -> list[str]:
    return list(dict.fromkeys(map(one_line, (*notes, *(each.note for each in footnotes)))))


def with_caveats(caption: str, footnotes: Iterable[Footnote]) -> str:
    caveats = "".join(
        f" {footnote.sign}\N{NO-BREAK SPACE}{footnote.name.capitalize()}." for footnote in footnotes
    )
    return one_line(caption) + caveats


def best_in_bold(cells: Sequence[Cell]) -> list[Cell]:
    """Bold the highest value that counts, where there is a lower one to beat."""
    counts = [cell.number and not any(f.disqualifies for f in cell.footnotes) for cell in cells]
    values = {round(cell.value or 0, 7) for cell in compress(cells, counts)}
    best = max(values) if len(values) > 1 else math.nan
    return [
        replace(cell, competes=True, bold=round(cell.value or 0, 7) == best) if competes else cell
        for cell, competes in zip(cells, counts, strict=True)
    ]
