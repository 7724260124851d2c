import json

import pytest

from bench.gate.baseline import MAX_MEGABYTES, read_baseline
from tests.bench.gate.commands import command
from tests.reports.factory import make_model, make_result, write_store


@pytest.fixture
def path(tmp_path):
    model = make_model(label="Müller")
    write_store(tmp_path, model, make_result(model, settings={"decay": 1.0}))
    command("check", tmp_path / "gate é.json", "--update", "--out", tmp_path)
    return tmp_path / "gate é.json"


def check(path, *flags):
    return command("check", path, "--out", path.parent, *flags)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_a_windows_editor_or_powershell_means_the_same(path, encoding):
    clean = read_baseline(path)
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert read_baseline(path) == clean
    assert check(path).code == 0


def test_a_reformatted_file_means_the_same(path):
    text = json.dumps(json.loads(path.read_bytes()), sort_keys=True, indent="\t")
    text = text.replace("\\u00fc", "u\\u0308")  # The ü of a Mac's file names.
    path.write_text(text.replace(".0,", ",").replace(".0\n", "\n"))
    assert check(path).code == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"tolerances"', '"tolerance"', "Did you mean 'tolerances'?"),
        ('"accuracy"', '"Accuracy"', "write the key as 'accuracy'"),
        ('"label"', '"lable"', "Did you mean 'label'?"),
        ('"percent"', '"percnet"', "at models.0.results.0.percnet"),
        ('"accuracy": 1.0', '"accuracy": 1.0, "accuracy": 9', "'accuracy' is given twice"),
        ('"accuracy": 1.0', '"accuracy": NaN', "at tolerances.accuracy"),
        ('"accuracy": 1.0', '"accuracy": true', "at tolerances.accuracy"),
        ('"accuracy": 1.0', '"accuracy": 1,5', "line 3"),
        ('"percent": 60.0', '"percent": "60%"', "at models.0.results.0.percent"),
        ('"models"', '"tolerances_by_label": {"Muller": {}}, "models"', "mean 'Müller'?"),
        ('"format": 1', '"format": 2', "newer fdt-bench"),
        ('  "models"', '<<<<<<< HEAD\n  "models"', "line 4"),
    ],
)
def test_a_slip_is_named(path, old, new, words):
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    ended = check(path)
    assert (ended.code, words in ended.text) == (2, True), ended.text


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"name": "a package"}', "not a baseline"),
        (b"[]", "not a baseline"),
        (b'{"format": 1, "models": []}', "at least 1 item"),
        (b"[" * 100_000, "not valid JSON"),
        ('{"models": "Müller"}'.encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=range(5),
)
def test_what_is_no_baseline_neither_passes_nor_is_overwritten(path, content, words):
    path.write_bytes(content)
    for ended in (check(path), check(path, "--update")):
        assert (ended.code, words in ended.text) == (2, True), ended.text
    assert path.read_bytes() == content


def test_an_absent_empty_or_huge_file_is_refused(path):
    assert "--update writes one" in check(path.with_name("absent.json")).text
    assert command("check", path.parent, "--out", path.parent).code == 2
    path.write_bytes(b"")
    assert check(path).code == 2
    with path.open("wb") as file:
        file.truncate(MAX_MEGABYTES * 10**6 + 1)
    assert "limit" in check(path).text
