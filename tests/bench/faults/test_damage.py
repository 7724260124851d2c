import json
import shutil

import numpy as np
import pytest

import bench
from tests.bench.faults import scenario
from tests.bench.gate.commands import command


def flip(content):
    place = len(content) * 3 // 4
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


DAMAGE = {"flipped": flip, "cut": lambda content: content[:-7], "emptied": lambda content: b""}


def spoil(path, how="flipped"):
    path.write_bytes(DAMAGE[how](path.read_bytes()))
    return path


def said(capsys):
    return capsys.readouterr().err


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("folder", ["records/models", "records/results", "samples"])
def test_a_damaged_record_or_picture_is_named_and_made_again_without_work(
    undisturbed, finished, saves, folder, how, capsys
):
    path = spoil(min((finished / folder).iterdir()), how)
    scenario.run(finished, quiet=False)
    assert f"{path} is damaged" in said(capsys)
    assert not saves
    assert scenario.substance(finished) == undisturbed.substance
    scenario.run(finished, quiet=False)
    assert "damaged" not in said(capsys)


@pytest.mark.parametrize("how", DAMAGE)
def test_damaged_units_are_named_and_made_again(undisturbed, finished, how, capsys):
    paths = [spoil(path, how) for path in finished.glob("units/*/*")]
    shutil.rmtree(finished / "records")
    scenario.run(finished, quiet=False)
    told = said(capsys)
    assert all(f"{path} is damaged" in told for path in paths)
    assert scenario.substance(finished) == undisturbed.substance


def test_damaged_weights_are_never_loaded_and_are_trained_again(undisturbed, finished):
    for path in finished.glob("units/members/*"):
        spoil(path)
    with pytest.raises(bench.InputError, match="damaged"):
        bench.load_ensemble("adp", out=finished)
    scenario.run(finished)
    assert len(bench.load_ensemble("adp", out=finished).members) == 2
    assert scenario.substance(finished)[1:] == undisturbed.substance[1:]


def test_a_damaged_checkpoint_starts_its_unit_afresh(undisturbed, saves, out, capsys):
    (out / "units/checkpoints").mkdir(parents=True)
    for path in undisturbed.out.glob("units/members/*"):
        (out / "units/checkpoints" / path.name).write_bytes(flip(path.read_bytes()))
    scenario.run(out, quiet=False)
    assert "is damaged" in said(capsys)
    assert scenario.substance(out) == undisturbed.substance


@pytest.mark.parametrize("how", DAMAGE)
def test_damaged_adversarial_images_are_named_and_made_again(finished, how, capsys):
    scenario.run(finished, save_adversarial=True)
    path = min((finished / "adversarial").iterdir())
    with np.load(path) as saved:
        before = saved["adversarial"]
    spoil(path, how)
    scenario.run(finished, save_adversarial=True, quiet=False)
    assert f"{path} is damaged" in said(capsys)
    with np.load(path) as saved:
        assert np.array_equal(saved["adversarial"], before)


def test_a_damaged_marker_is_named_and_made_again(finished, capsys):
    marker = spoil(finished / "store.json", "cut")
    assert f"{marker} is damaged" in command("results", "--out", finished).text
    scenario.run(finished, quiet=False)
    assert f"{marker} is damaged" in said(capsys)
    assert json.loads(marker.read_bytes()) == {"format": 1}


COMMANDS = [
    ["run", "--preset", "smoke"],
    ["eval", "adp", "--dataset", "digits", "--preset", "smoke"],
    ["results"],
    ["report"],
    ["store"],
    ["clean", "--weights"],
    ["check", "baseline.json", "--update"],
]


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
@pytest.mark.parametrize(
    ("marker", "message"),
    [('{"format": 2}', "Upgrade fdt-bench"), ('{"shop": "mine"}', "is not fdt-bench's")],
)
def test_a_newer_or_foreign_store_is_refused_untouched(
    finished, words, marker, message, monkeypatch
):
    monkeypatch.chdir(finished)
    (finished / "store.json").write_text(marker)
    before = scenario.contents(finished)
    ended = command(*words, "--out", finished)
    assert (ended.code, message in ended.text) == (2, True), ended.text
    assert scenario.contents(finished) == before


@pytest.mark.parametrize("pattern", ["store.json", "records/results/*", "units/members/*"])
def test_the_api_refuses_any_file_of_a_newer_format(finished, pattern):
    for path in finished.glob(pattern):
        content = path.read_bytes().replace(b'format":"1"', b'format":"2"')
        path.write_bytes(content.replace(b'"format": 1', b'"format":2').replace(b't":1,', b't":2,'))
    before = scenario.contents(finished)
    with pytest.raises(bench.InputError, match="Upgrade"):
        scenario.run(finished)
    with pytest.raises(bench.InputError, match="Upgrade"):
        bench.load_ensemble("adp", out=finished)
    changed = before.items() ^ scenario.contents(finished).items()
    assert {path.parent.name for path, _ in changed} <= {"locks", "commands"}


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
@pytest.mark.parametrize("place", ["notes.txt", "notes.txt/runs"])
def test_a_file_is_no_store(tmp_path, words, place, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    ended = command(*words, "--out", place)
    assert (ended.code, "--out takes a folder" in ended.text) == (2, True), ended.text
    assert (tmp_path / "notes.txt").read_text() == "mine"
