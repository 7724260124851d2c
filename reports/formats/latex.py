"""booktabs tables and figures for `\\input`, and a document that holds them all."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reports.formats.fitting import cell_lines, column_widths, split
from reports.formats.tex_text import escape
from reports.model.figure import Figure, sheets
from reports.model.section import Section
from reports.model.table import Cell, Table

# In characters and lines of \small type. A table past the first width is scaled down to the
# line; one past the second is split.
LINE_WIDTH, WIDEST, TALLEST = 104, 130, 42

NEEDS = "% Needs \\usepackage{booktabs,graphicx}. The next report replaces this file.\n"
SHRINK = r"\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi"
NOTE_BOX = r"\dimen0=\ifdim\wd0<.7\linewidth.7\linewidth\else\wd0\fi\relax\parbox{\dimen0}"
# Justified, with the last line centred.
NOTE_STYLE = r"\footnotesize\leftskip0pt plus1fil\rightskip-\leftskip\parfillskip0pt plus2fil\relax"
PREAMBLE = r"""% Compile with: pdflatex main; bibtex main; pdflatex main; pdflatex main
% The next report replaces this file.
\documentclass[10pt]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern}
\usepackage[margin=1in]{geometry}
\usepackage{booktabs,graphicx,float,url}
\usepackage[numbers]{natbib}
\usepackage[font=small,labelfont=bf,skip=6pt]{caption}
\floatplacement{table}{H}
\floatplacement{figure}{H}
\setlength{\parindent}{0pt}
\setlength{\parskip}{5pt}
\setlength{\emergencystretch}{3em}
\clubpenalty=10000 \widowpenalty=10000
\raggedbottom
"""


def table(whole: Table) -> str:
    """One float, or several where the table is wider or taller than a page."""
    parts = [page for part in split(whole, WIDEST) for page in _pages(part)]
    floats = []
    for number, part in enumerate(parts):
        caption = rf"\caption{{{escape(whole.title)}}}\label{{tab:{whole.name}}}"
        if number:
            caption = (
                rf"\addtocounter{{table}}{{-1}}\caption[]{{{escape(whole.title)} (Continued.)}}"
            )
        lines = [r"\begin{table}", r"\centering\small\setlength{\tabcolsep}{5pt}", caption]
        lines += [r"\sbox0{%", *_tabular(part), "}%", SHRINK, r"\usebox0"]
        if notes := part.all_notes:
            lines.append(rf"\par\smallskip{NOTE_BOX}{{{NOTE_STYLE} {escape(' '.join(notes))}}}")
        floats.append("\n".join([*lines, r"\end{table}", ""]))
    return "\n".join(floats)


def figure(whole: Figure) -> str:
    return "\n".join(map(_sheet, sheets(whole)))


def _sheet(drawn: Figure) -> str:
    caption = escape(" ".join([drawn.title, *drawn.all_notes]))
    return (
        "\\begin{figure}\n\\centering\n"
        f"\\sbox0{{\\includegraphics{{{drawn.name}.pdf}}}}%\n"
        f"{SHRINK}\n"
        "\\ifdim\\ht0>.8\\textheight\\resizebox{!}{.8\\textheight}{\\usebox0}\\else\\usebox0\\fi\n"
        f"\\caption{{{caption}}}\\label{{fig:{drawn.name}}}\n\\end{{figure}}\n"
    )


def document(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    lines = [PREAMBLE, r"\begin{document}", r"\begin{center}"]
    lines += [rf"{{\LARGE {escape(title)}\par}}\smallskip", escape(subtitle), r"\end{center}"]
    for section in sections:
        lines += ["", rf"\section{{{escape(section.title)}}}"]
        rankings = [t for t in section.items if isinstance(t, Table) and t.ranking]
        leading = {t.about.dataset: t.ranking.verdict for t in reversed(rankings) if t.ranking}
        messages = [*section.messages, *filter(None, reversed(leading.values()))]
        lines += [rf"\textbf{{{escape(message)}}}\par\nopagebreak" for message in messages]
        lines += [escape(section.intro) + r"\par\nopagebreak" * bool(section.items), ""]
        names = [section.name] * bool(section.bundle)
        names += [item.name for item in section.items if item.name not in section.bundle]
        lines += [rf"\input{{{name}.tex}}" for name in names]
    lines += ["", r"\nocite{*}", r"\bibliographystyle{plainnat}", r"\bibliography{references}"]
    return "\n".join([*lines, r"\end{document}", ""])


def _pages(part: Table) -> Iterator[Table]:
    widths = column_widths(part, LINE_WIDTH)
    start = height = 0
    for number, row in enumerate(part.rows):
        lines = max(len(_lines(cell, width)) for cell, width in zip(row.cells, widths, strict=True))
        if height and height + lines > TALLEST:
            yield replace(part, rows=part.rows[start:number])
            start, height = number, 0
        height += lines
    yield replace(part, rows=part.rows[start:])


def _tabular(part: Table) -> Iterator[str]:
    indices = range(len(part.columns))
    widths = column_widths(part, LINE_WIDTH)
    sides = ["r" if part.numeric(index) else "l" for index in indices]
    tails = [part.longest_suffix(index) for index in indices]

    def line(cells: Sequence[Cell], anchor: str, indented: bool = False) -> str:
        made = [
            _cell(cells[i], widths[i], tails[i], f"[{anchor}]{{@{{}}{sides[i]}@{{}}}}")
            for i in indices
        ]
        if indented:
            made[sides.index("l")] = rf"\quad {made[sides.index('l')]}"
        return " & ".join(made) + r" \\"

    yield rf"\begin{{tabular}}{{@{{}}{''.join(sides)}@{{}}}}"
    yield from (r"\toprule", line(part.columns, "b"), r"\midrule")
    for number, row in enumerate(part.rows):
        if number and (row.rule_above or part.prose):
            yield r"\midrule" if row.rule_above else r"\addlinespace"
        yield line(row.cells, "t", row.indented and "l" in sides)
    yield from (r"\bottomrule", r"\end{tabular}%")


def _lines(cell: Cell, width: int) -> list[str]:
    return [""] if cell.number else cell_lines(cell, width)


def _cell(cell: Cell, width: int, longest: Cell, stacking: str) -> str:
    if not cell.number:
        lines = [_bold(escape(line), cell) for line in _lines(cell, width)]
        stacked = rf"\begin{{tabular}}{stacking}" + r"\\".join(lines) + r"\end{tabular}"
        return stacked if len(lines) > 1 else lines[0]
    text = _bold(escape(cell.main), cell)
    if (len(cell.spread), cell.tail) == (len(longest.spread), longest.tail):
        return text + _suffix(cell)
    return text + rf"\rlap{{{_suffix(cell)}}}\hphantom{{{_suffix(longest)}}}"


def _suffix(cell: Cell) -> str:
    signs = rf"\textsuperscript{{{escape(cell.signs)}}}" if cell.footnotes else ""
    return cell.spread.replace(" ± ", r"\,$\pm$\,") + escape(cell.bracketed_detail) + signs


def _bold(text: str, cell: Cell) -> str:
    return rf"\textbf{{{text}}}" if cell.bold else text
