import re
import shutil
import subprocess
import unicodedata

import numpy as np
import pytest

from reports.build import write_report
from reports.records.collection import Collection
from tests.reports.factory import (
    AWKWARD,
    FLAG,
    FOREIGN,
    make_data,
    make_model,
    make_result,
    make_run,
    write_store,
)

CITATION = "@misc{müller, title = {Left out: BibTeX keys are ASCII}}\n" + (
    "@article{plugin2026,\n  title = {Über τ},\n  author = {Łukasz Šim},\n"
    "  journal = {J},\n  year = {2026}\n}"
)


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    """The folder of a report that has every section, every mark and awkward labels."""
    data = make_data("svhn", official=False, split="val", train_images=7999, test_images=2001)
    records = [
        *make_run(make_model("vanilla", data=data), 0.2),
        *make_run(make_model("fdt-hybrid", 0, data=data), 0.5),
        *make_run(make_model("fdt-hybrid", 1, data=data), 0.5),
        *make_run(make_model("fdt-hybrid", label="no allocation", data=data), 0.45),
        other := make_model(training=None, members=1, data=make_data(split="val")),
        make_result(other, "clean"),
        *make_run(make_model("mine", label=AWKWARD, data=data, flags=[FLAG]), 0.4, shortened=True),
        *make_run(make_model("theirs", label=FOREIGN, data=data, citations=[CITATION]), 0.3),
    ]
    store = write_store(tmp_path_factory.mktemp("store"), *records)
    result = next(record for record in records if getattr(record, "attack", "") == "pgd")
    clean = np.random.default_rng(0).random((2, 3, 32, 32), dtype=np.float32)
    broken = [index for index, outcome in enumerate(result.outcomes) if outcome == "b"]
    store.samples.mkdir()
    np.savez(store.samples / result.id, clean=clean, adversarial=clean * 0.99, indices=broken[:2])
    return write_report(Collection.load([store.root]), store.report).parent


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr("reports.formats.drawing.pdf", lambda *_: b"")


@pytest.fixture(scope="session")
def run_program():
    """Run a program in a folder and give its output, or skip where it is not installed."""

    def run(folder, program, *arguments):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
        done = subprocess.run(
            [program, *arguments], cwd=folder, capture_output=True, text=True, errors="replace"
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        return done.stdout

    return run


@pytest.fixture
def compiled(run_program):
    """Compile a folder's main.tex and give the text of its pages."""

    def compile_main(folder, bibliography=True):
        pdflatex = "pdflatex", "-interaction=nonstopmode", "-halt-on-error", "main"
        run_program(folder, *pdflatex)
        if bibliography:
            assert "Warning" not in run_program(folder, "bibtex", "main")
            run_program(folder, *pdflatex)
        log = (folder / "main.log").read_text(errors="replace")
        for trouble in ("Overfull", "Missing character", "too large", "multiply defined"):
            assert trouble not in log
        # TeX makes bitmaps of the fonts that a minimal installation lacks, or fails.
        assert not re.search(r"Type 3|\+(LM|SF)", run_program(folder, "pdffonts", "main.pdf"))
        text = run_program(folder, "pdftotext", "-layout", "main.pdf", "-")
        return unicodedata.normalize("NFC", text)

    return compile_main
