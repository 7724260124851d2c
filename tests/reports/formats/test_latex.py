import re
import shutil
import string

from reports.build import write_report
from reports.formats import latex, tex_text
from reports.model.section import Section
from reports.model.table import Cell, Row, Table
from reports.records.collection import Collection
from tests.reports.factory import AWKWARD, FLAG, write_sections


def test_the_main_document_compiles_as_it_is(report, compiled, tmp_path):
    text = compiled(shutil.copytree(report, tmp_path / "copy"))
    assert AWKWARD in text
    assert "$x^2$ [U+9632][U+5FA1]" in text
    assert FLAG.code in text
    assert "Adversarial robustness toolbox" in text
    assert "ukasz Šim" in text


def test_an_empty_report_compiles(compiled, tmp_path):
    write_report(Collection(), tmp_path)
    assert "--attack triage" in compiled(tmp_path)


def test_every_table_and_figure_goes_into_a_two_column_paper_at_a_readable_size(
    report, compiled, run_program, tmp_path
):
    folder = shutil.copytree(report, tmp_path / "copy")
    names = [path.stem for path in sorted(folder.glob("*.tex")) if path.stem != "main"]
    # Scaling that LaTeX had to do is written to the log.
    (folder / "main.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{graphicx}\let\resize\resizebox"
        r"\def\resizebox#1#2#3{\typeout{scaled \the\wd0/\the\linewidth}\resize{#1}{#2}{#3}}"
        r"\begin{document}"
        + "".join(rf"\input{{{name}}}\clearpage" for name in names)
        + r"\end{document}"
    )
    text = compiled(folder, bibliography=False)
    assert len(set(re.findall(r"(?:Table|Figure) \d+:", text))) >= len(names) > 20
    scaled = re.findall(r"scaled ([\d.]+)pt/([\d.]+)pt", (folder / "main.log").read_text("latin-1"))
    assert all(9 * float(line) / float(width) >= 7.5 for width, line in scaled)
    assert r"\begin{figure}" in (folder / "tradeoff-svhn-val.tex").read_text()
    assert r"\begin{table*}" in (folder / "accuracy-svhn-val.tex").read_text()


def test_every_character_that_we_translate_compiles(compiled, tmp_path):
    exact = [*(f"{c}x{c}{c}" for c in string.punctuation if c not in "'`"), r"\input{x}", "Müller"]
    others = [*tex_text.MATH, *tex_text.SYMBOLS, *(f"a{accent}" for accent in tex_text.ACCENTS)]
    rows = [Row([Cell(text)]) for text in [*exact, " ".join(others), "😀 Ж ą\u200b"]]
    write_sections(tmp_path, Section("s", "S", "", [Table("t", "", [Cell("a")], rows)]))
    lines = {line.strip() for line in compiled(tmp_path).splitlines()}
    assert set(exact) <= lines


def test_a_huge_table_is_split_and_loses_no_number(compiled, tmp_path):
    columns = [Cell(f"defense-{column}") for column in range(21)]
    values = [[1000 + 21 * row + column for column in range(21)] for row in range(60)]
    rows = [Row([Cell(value=value / 10, error=0.5) for value in line]) for line in values]
    write_sections(tmp_path, Section("s", "S", "", [Table("t", "T", columns, rows)]))
    text = compiled(tmp_path)
    assert all(f"{value / 10:.1f}" in text for line in values for value in line)
    assert "Table 2" not in text


def test_a_cell_is_mean_and_error_with_the_best_in_bold():
    cells = [
        Cell("pgd"),
        Cell(value=48.48, error=0.09, digits=2, bold=True),
        Cell(),
        Cell(value=-1),
    ]
    source = latex.table(Table("t", "", [Cell("x")] * 4, [Row(cells)]))
    assert (
        r"pgd & \textbf{48.48}\makebox[3.0em][l]{\,$\pm$\,0.09} &  & \ensuremath{-}1.0 " in source
    )
