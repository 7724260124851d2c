import csv
import html
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

from reports.analysis.grouping import series_of
from reports.build import write_report
from reports.formats.bibtex import bibliography
from reports.model.figure import Curve, Figure, Plot, sheets, spectrum
from reports.model.palette import BUILT_IN, style_of
from reports.model.section import Section
from reports.records.collection import Collection
from reports.records.sealed import write_bytes
from tests.reports.factory import (
    AWKWARD,
    FOREIGN,
    collect,
    make_data,
    make_model,
    make_result,
    write_sections,
    write_store,
)

RANKING = "ranking-svhn-val-linf-0-01-fast-v1"
PLOT = Plot("", "x", "y", [Curve("a", style_of("a"), [0, 1], [1, 2])])


def clean_only(dataset="cifar10"):
    """Records that need no figure, so their report is quick."""
    model = make_model(data=make_data(dataset), training=None)
    return collect(model, make_result(model, "clean"))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_markdown_renders_labels_as_their_text(report):
    source = (report / f"{RANKING}.md").read_text(encoding="utf-8")
    cells = re.findall(r"<td[^>]*>(.*)</td>", MarkdownIt().enable("table").render(source))
    assert {html.escape(AWKWARD), FOREIGN} <= set(cells)


def test_csv_has_plain_numbers_and_no_formula(report):
    rows = {row["Defense"]: row for row in read_csv(report / f"{RANKING}.csv")}
    seeds = [
        100 * float(row["accuracy"])
        for row in read_csv(report / "results.csv")
        if (row["label"], row["attack"], row["eps"]) == ("fdt-hybrid", "worst-case", "0.01")
    ]
    assert float(rows["FDT-hybrid"]["Worst case"]) == pytest.approx(np.mean(seeds))
    assert float(rows["FDT-hybrid"]["Worst case standard error"]) == pytest.approx(
        np.ptp(seeds) / 2
    )
    assert float(rows["Vanilla"]["Gap to first"]) < 0
    assert "shortened attack in Worst case" in rows[f"'{AWKWARD}"]["Caveats"]
    for path in report.glob("*.csv"):
        assert not re.search(r'(^|,)"?=', path.read_text(encoding="utf-8"), re.MULTILINE)


def test_every_file_with_measurements_marks_the_data(report, run_program):
    settings = ("models-", "attacks-", "terms-")
    paths = [path for path in report.glob("*-svhn-val*") if not path.name.startswith(settings)]
    assert {path.suffix for path in paths} == {".tex", ".md", ".csv", ".pdf"}
    for path in paths:
        drawn = path.suffix == ".pdf"
        text = run_program(report, "pdfinfo", path.name) if drawn else path.read_text("utf-8")
        assert "unofficial data" in text.lower(), path.name
        assert "validation split" in text.lower(), path.name


def test_figures_are_vectors_with_labels_as_their_text(report, run_program):
    text = " ".join(run_program(report, "pdftotext", "-raw", "tradeoff-svhn-val.pdf", "-").split())
    assert f"{AWKWARD}†!" in text
    assert "Müller τ₂ $x^2$ [U+9632][U+5FA1]" in text
    for name in ("tradeoff", "budgets", "transfer", "loss"):
        content = (report / f"{name}-svhn-val.pdf").read_bytes()
        assert b"/Subtype /Image" not in content
        assert b"/Type3" not in content


def test_the_same_report_again_needs_neither_torch_nor_matplotlib(report, tmp_path):
    again = shutil.copytree(report, tmp_path / "again")
    program = (
        "import sys, pathlib, reports.build, reports.summary, reports.records.collection as c\n"
        "store, folder = map(pathlib.Path, sys.argv[1:])\n"
        "reports.build.write_report(c.Collection.load([store]), folder)\n"
        "print({'torch', 'matplotlib', 'pandas'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, report.parent, again], capture_output=True, text=True
    )
    assert done.stdout == "set()\n", done.stderr
    for name in ("index.html", "tradeoff-svhn-val.pdf"):
        assert (again / name).read_bytes() == (report / name).read_bytes()


def test_a_figure_is_drawn_again_when_its_data_changes_or_its_copy_is_damaged(tmp_path):
    def drawn(plot):
        write_sections(tmp_path, Section("s", "S", "", [Figure("f", "", [plot])]))
        return (tmp_path / "f.pdf").read_bytes()

    first = drawn(PLOT)
    (tmp_path / "f.pdf").write_bytes(first[:-100])
    assert drawn(PLOT) == first
    assert drawn(replace(PLOT, curves=[replace(PLOT.curves[0], y=[1, 3])])) != first


def test_stale_files_go_and_the_users_stay(tmp_path):
    write_report(clean_only("cifar10"), tmp_path)
    (tmp_path / "accuracy-mine.tex").write_text("mine")
    (tmp_path / "accuracy-cifar10.md").write_text("edited")
    write_report(clean_only("svhn"), tmp_path)
    assert sorted(path.name for path in tmp_path.glob("accuracy-*")) == [
        "accuracy-cifar10.md",
        "accuracy-mine.tex",
        *(f"accuracy-svhn.{suffix}" for suffix in ("csv", "md", "tex")),
    ]


def test_writers_at_once_leave_one_whole_report(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: write_report(clean_only(name), tmp_path), "abcd"))
    (table,) = tmp_path.glob("accuracy-*.tex")
    assert table.name in (tmp_path / "main.tex").read_text()


def test_a_dataset_name_cannot_leave_the_folder(tmp_path):
    write_report(clean_only("../../My Data%"), tmp_path / "report")
    assert (tmp_path / "report" / "accuracy-my-data.tex").is_file()


@pytest.mark.parametrize(
    "collection", [Collection(), collect(make_model(training=None)), clean_only()]
)
def test_a_store_without_attacks_says_what_to_run(collection, tmp_path):
    assert "add --attack triage" in write_report(collection, tmp_path).read_text(encoding="utf-8")


def test_damaged_records_are_named_and_damaged_samples_are_passed_over(tmp_path):
    model = make_model(training=None)
    result = make_result(model)
    store = write_store(tmp_path, model, result)
    (store.results / "cut.json").write_text("{")
    store.samples.mkdir()
    (store.samples / f"{result.id}.npz").write_bytes(b"PK\x03\x04")
    page = write_report(Collection.load([tmp_path]), store.report).read_text(encoding="utf-8")
    assert "cut.json" in page
    assert "samples-cifar10" not in page


def test_the_bibliography_has_what_was_used_once():
    def keys(attack, citations):
        model = make_model(citations=citations)
        text = bibliography(collect(model, make_result(model, attack, citations=citations)))
        return re.findall(r"^@\w+{(.*),", text, re.MULTILINE)

    twice = ["@misc{a, title={A}}\n@misc{b, title={{B}}}", "@MISC{b,\n title={B}}"]
    assert keys("cw", [*twice, "", "Smith 2020", "@misc{open, title={"]) == ["a", "b", "fdtbench"]
    assert keys("pgd", []) == ["fdtbench", "nicolae2018adversarial"]


def test_a_long_figure_goes_on_several_sheets_and_names_what_is_left_out():
    panels = [replace(PLOT, title=f"panel {number}") for number in range(26)]
    assert [len(sheet.panels) for sheet in sheets(Figure("f", "", panels[:13]))] == [6, 6, 1]
    *_, last = sheets(Figure("f", "", panels))
    assert last.name == "f-part4"
    assert last.notes[0].startswith("2 more panels, from “panel 24” on")


def test_the_spectrum_of_a_wave_is_its_two_frequencies():
    wave = np.cos(2 * np.pi * 3 * np.arange(16) / 16) * np.ones((3, 16, 1))
    assert np.argwhere(spectrum(wave)[0] > 0.01).tolist() == [[8, 5], [8, 11]]


def test_a_defense_keeps_its_style_and_no_two_series_share_one():
    variants = [make_model("adp", label=f"a{number}") for number in range(15)]
    series = series_of([*variants, make_model("adp"), make_model("vanilla")])
    assert {each.label: each.style for each in series}["adp"] == BUILT_IN["adp"]
    assert len({each.style for each in series}) == 17
    assert len({each.style.colour for each in series}) > 10


def test_a_folder_with_someones_own_report_keeps_it(tmp_path):
    (tmp_path / "main.tex").write_text("my thesis")
    told = []
    pages = [write_report(clean_only(), tmp_path, told.append) for _ in range(2)]
    assert pages == [tmp_path / "fdt-bench" / "index.html"] * 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fdt-bench", "main.tex"]
    assert (tmp_path / "main.tex").read_text() == "my thesis"
    assert ["main.tex" in message for message in told] == [True]


def test_every_edit_of_a_reports_file_is_kept(tmp_path):
    told = []
    for edit in ("first", "second"):
        write_report(clean_only(), tmp_path, told.append)
        (tmp_path / "main.tex").write_text(edit)
    write_report(clean_only(), tmp_path, told.append)
    assert [path.read_text() for path in sorted(tmp_path.glob("*.yours-*"))] == ["first", "second"]
    assert "documentclass" in (tmp_path / "main.tex").read_text()
    assert len(told) == 2


def test_an_interrupted_report_is_not_taken_for_someones_edits(tmp_path, monkeypatch):
    def write(path, content):
        if path.name == "index.html":
            raise KeyboardInterrupt
        write_bytes(path, content)

    write_report(clean_only("a"), tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("reports.formats.folder.write_bytes", write)
        write_report(clean_only("b"), tmp_path)
    write_report(clean_only("c"), tmp_path, pytest.fail)
    assert [path.name for path in tmp_path.glob("accuracy-*.tex")] == ["accuracy-c.tex"]


def test_names_that_are_not_utf8_are_read_as_latin1(tmp_path):
    name = b"caf\xe9".decode(errors="surrogateescape")
    data = make_data(name, class_names=[name, *"bcdefghij"])
    model = make_model(data=data, training=None, label=name)
    store = write_store(tmp_path, model, make_result(model, "worst-case", command=name))
    write_report(Collection.load([tmp_path]), store.report)
    assert read_csv(store.report / "results.csv")[0]["dataset"] == "café"
    assert "| café |" in (store.report / "vulnerability-cafe.md").read_text("utf-8")
