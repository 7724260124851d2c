"""Tables and figures for `\\input`, and a document that holds them all. They need LaTeX's base
packages and fonts alone."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from reports.formats.fitting import cell_lines, split, wrap
from reports.formats.tex_text import escape
from reports.model.figure import Figure, sheets
from reports.model.section import Section
from reports.model.table import Cell, Row, Table

# In points of \small type. A table wider than a column spans the page, and a wider one is split.
# What is left to shrink keeps 8 pt in the usual two-column classes.
COLUMN_WIDTH, PAGE_WIDTH, COLUMN_GAP = 250, 470, 8
MOST_LINES = 36
# In characters: where a heading wraps; and where a name and a remark after a number do, from the
# roomiest choice to the tightest.
HEADING, WRAPS = 12, ((38, 30), (26, 17), (21, 14))

NEEDS = "% Needs \\usepackage{graphicx}, and uses booktabs if that is loaded.\n"
SHRINK = r"\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi"
END_OF_ROW, RULE = r" \tabularnewline", "\\midrule\n"
CAPTION = r"\caption{@title@}\label{tab:@name@}"
CONTINUED = r"\addtocounter{table}{-1}\caption[]{@title@ (Continued.)}"
FLOAT = rf"""\begin{{table@star@}}
\providecommand\toprule\hline \providecommand\midrule\hline \providecommand\bottomrule\hline
\centering\small\setlength{{\tabcolsep}}{{{COLUMN_GAP // 2}pt}}
@caption@\smallskip
\sbox0{{\begin{{tabular}}{{@spec@}}
\toprule
@head@
\midrule
@body@
\bottomrule
\end{{tabular}}}}%
{SHRINK}
\usebox0\par\smallskip
\parbox{{\ifdim\wd0<.7\linewidth.7\linewidth\else\wd0\fi}}{{\footnotesize\raggedright @notes@}}
\end{{table@star@}}
"""
PREAMBLE = r"""% Compile with: pdflatex main; bibtex main; pdflatex main; pdflatex main
% The next report replaces this file.
\documentclass[10pt]{article}
\usepackage[margin=1in]{geometry}
\usepackage{graphicx,url}
\usepackage[numbers]{natbib}
\IfFileExists{booktabs.sty}{\usepackage{booktabs}}{}
% Tables and figures stay where they are input.
\makeatletter
\def\inplace#1#2{\renewenvironment{#1}
  {\par\bigskip\noindent\begin{minipage}{\linewidth}\def\@captype{#2}}{\end{minipage}\par}}
\inplace{table}{table} \inplace{table*}{table} \inplace{figure}{figure} \inplace{figure*}{figure}
\makeatother
\setlength{\parindent}{0pt}
\setlength{\parskip}{5pt}
\setlength{\emergencystretch}{3em}
\clubpenalty=10000 \widowpenalty=10000
\raggedbottom
"""


@dataclass(frozen=True)
class Column:
    spec: str
    width: float
    """An estimate, in points, with the gap to the next."""
    holds_names: bool = False
    """A variant's name is indented in it."""
    wraps: tuple[int, int] = WRAPS[1]
    after_numbers: float = 0
    """The room, in points, for what follows a number and must not push its digits out of line."""

    @property
    def is_prose(self) -> bool:
        return self.spec.startswith("p")


def table(whole: Table) -> str:
    """One float, or several where the table is wider or taller than a page."""
    widths = [column.width for column in columns_of(whole)]
    parts = [whole] if whole.prose else split(whole, widths, PAGE_WIDTH)
    pages = [page for part in parts for page in _pages(part)]
    # Two-column LaTeX keeps floats in order only among those of one width.
    star = "*" if sum(widths) > COLUMN_WIDTH else ""
    floats = []
    for number, (page, columns) in enumerate(pages):
        lines = [
            RULE * bool(place and row.rule_above)
            + " & ".join(cell(*each, row) for each in zip(row.cells, columns, strict=True))
            + END_OF_ROW
            for place, row in enumerate(page.rows)
        ]
        names = {"title": escape(whole.title), "name": whole.name}
        fields = {
            "star": star,
            "caption": _filled(CONTINUED if number else CAPTION, names),
            "spec": "".join(column.spec for column in columns),
            "head": " & ".join(map(heading, page.columns, columns)) + END_OF_ROW,
            "body": "\n".join(lines),
            "notes": escape(" ".join(whole.all_notes)) * (number == len(pages) - 1),
        }
        floats.append(_filled(FLOAT, fields))
    return "\n".join(floats)


def _filled(template: str, fields: dict[str, str]) -> str:
    return re.sub(r"@(\w+)@", lambda match: fields[match[1]], template)


def _pages(part: Table) -> Iterator[tuple[Table, list[Column]]]:
    columns, start, used = columns_of(part), 0, 0
    for number, row in enumerate(part.rows):
        if used and used + height(row, columns) > MOST_LINES:
            yield replace(part, rows=part.rows[start:number]), columns
            start, used = number, 0
        used += height(row, columns)
    yield replace(part, rows=part.rows[start:]), columns


def columns_of(whole: Table) -> list[Column]:
    indices = range(len(whole.columns))
    if whole.prose:
        longest = [max(len(str(c)) for c in (whole.columns[i], *whole.column(i))) for i in indices]
        weights = [math.sqrt(min(length, 300) + 4) for length in longest]
        shares = [weight / sum(weights) for weight in weights]
        return [
            Column(rf"p{{\dimexpr{share:.3f}\linewidth-{COLUMN_GAP}pt}}", share * PAGE_WIDTH)
            for share in shares
        ]
    choices = [[_column(whole, index, wraps) for index in indices] for wraps in WRAPS]
    fitting = (columns for columns in choices if sum(c.width for c in columns) <= PAGE_WIDTH)
    return next(fitting, choices[1])


def _column(whole: Table, index: int, wraps: tuple[int, int]) -> Column:
    cells, numeric = whole.column(index), whole.numeric(index)
    holds_names = not numeric and all(map(whole.numeric, range(index)))
    numbers = [each for each in cells if each.number]
    after = _width([line for number in numbers for line in _suffix_lines(number, wraps[1])])
    texts = [line for each in cells if not each.number for line in _lines(each, wraps[0])]
    width = max(
        _width([number.main for number in numbers]) + after,
        _width(texts) + 9 * (holds_names and any(row.indented for row in whole.rows)),
        _width(_lines(whole.columns[index], HEADING)),
    )
    return Column("r" if numeric else "l", round(width + COLUMN_GAP), holds_names, wraps, after)


def _lines(text: Cell, width: int) -> list[str]:
    return cell_lines(text, width, whole_words=True)


def _width(lines: Sequence[str]) -> float:
    """The width of the longest line in Computer Modern, which is wider than most fonts."""

    def points(character: str) -> float:
        if character in " .,:;'()[]-fijlrt":
            return 3.1
        return 7 if character.isupper() or character in "±−<=+%≥≤mw" else 4.7

    return max((sum(map(points, line.replace(" ± ", "±."))) for line in lines), default=0)


def height(row: Row, columns: Sequence[Column]) -> int:
    def lines(each: Cell, column: Column) -> int:
        if column.is_prose:
            return math.ceil(1.3 * _width([str(each)]) / column.width)
        name, remark = column.wraps
        return len(_suffix_lines(each, remark) if each.number else _lines(each, name))

    return max(1, *map(lines, row.cells, columns))


def heading(title: Cell, column: Column) -> str:
    return _stacked(
        list(map(escape, _lines(title, HEADING))), "b", column.spec[0].replace("p", "l")
    )


def cell(each: Cell, column: Column, row: Row) -> str:
    if column.is_prose:
        pieces = re.findall(r".{0,13}?[ /+,=_]|.{1,14}", str(each))
        return r"\raggedright " + "".join(
            escape(piece) + (r"\allowbreak{}" if len(piece) == 14 or piece[-1] in "/+" else "")
            for piece in pieces
        )
    if each.number:
        command = r"\textbf" if each.bold else r"\textit" if each.italic else ""
        number = f"{command}{{{escape(each.main)}}}" if command else escape(each.main)
        room, suffix = column.after_numbers / 9, _suffix(each, column.wraps[1])
        return rf"{number}\makebox[{room:.1f}em][l]{{{suffix}}}" if room else number
    text = _stacked(list(map(escape, _lines(each, column.wraps[0]))), "t", column.spec)
    return rf"\quad {text}" if row.indented and column.holds_names else text


def _suffix_lines(number: Cell, width: int) -> list[str]:
    remark = wrap(number.bracketed_detail.strip(), width, whole_words=True)
    remark[0] = number.spread + " " * bool(number.detail) + remark[0]
    remark[-1] += number.signs
    return remark


def _suffix(number: Cell, width: int) -> str:
    first, *others = _suffix_lines(replace(number, footnotes=()), width)
    lines = [re.sub("^ ", "~", escape(first).replace(r" \ensuremath{\pm} ", r"\,$\pm$\,"))]
    lines += [f"~{escape(line)}" for line in others]
    lines[-1] += rf"\textsuperscript{{{escape(number.signs)}}}" if number.footnotes else ""
    return _stacked(lines, "t", "l")


def _stacked(lines: Sequence[str], anchor: str, side: str) -> str:
    if len(lines) == 1:
        return lines[0]
    return (
        rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"
    )


def figure(whole: Figure) -> str:
    return "\n".join(map(_sheet, sheets(whole)))


def _sheet(drawn: Figure) -> str:
    caption, star = escape(drawn.paper_caption), "*" if drawn.spans_page else ""
    return (
        f"\\begin{{figure{star}}}\n\\centering\n"
        f"\\sbox0{{\\includegraphics{{{drawn.name}.pdf}}}}%\n"
        f"{SHRINK}\n"
        "\\ifdim\\ht0>.8\\textheight\\resizebox{!}{.8\\textheight}{\\usebox0}\\else\\usebox0\\fi\n"
        f"\\caption{{{caption}}}\\label{{fig:{drawn.name}}}\n\\end{{figure{star}}}\n"
    )


def document(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """A table that the page folds away is only named."""
    lines = [PREAMBLE, r"\begin{document}", r"\begin{center}"]
    lines += [rf"{{\LARGE {escape(title)}\par}}\smallskip", escape(subtitle), r"\end{center}"]
    for section in sections:
        lines += ["", rf"\section{{{escape(section.title)}}}"]
        tables = [item for item in section.items if isinstance(item, Table)]
        leading = {t.about.dataset: t.ranking.verdict for t in reversed(tables) if t.ranking}
        messages = [*section.messages, *filter(None, reversed(leading.values()))]
        lines += [rf"\textbf{{{escape(message)}}}\par" for message in messages]
        lines += [escape(section.intro) + r"\par\nopagebreak" * bool(section.items), ""]
        folded = [each.name for each in tables if each.folded]
        names = [section.name] * bool(section.bundle)
        names += [i.name for i in section.items if i.name not in (*section.bundle, *folded)]
        lines += [rf"\input{{{name}.tex}}" for name in names]
        if folded:
            lines += ["", rf"{{\small\raggedright More tables: {escape(', '.join(folded))}.\par}}"]
    lines += ["", r"\nocite{*}", r"\bibliographystyle{plainnat}", r"\bibliography{references}"]
    return "\n".join([*lines, r"\end{document}", ""])
