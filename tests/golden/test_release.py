"""What release 0.1.0 promised. Additions pass; never change an expected value to pass a test."""

import json
import shutil
from pathlib import Path

import pytest

import bench
from tests.golden import observe

RELEASE = json.loads((observe.HERE / "release.json").read_bytes())


@pytest.fixture(autouse=True)
def released_libraries_in_an_empty_folder(monkeypatch, tmp_path):
    """An attack's key holds its library's version."""
    monkeypatch.setattr("bench.plugins.methods.library_version", RELEASE["libraries"].get)
    monkeypatch.chdir(tmp_path)


def lost(released, now):
    return {key: (value, now.get(key)) for key, value in released.items() if now.get(key) != value}


def test_the_public_names_remain():
    released = {
        *("run", "evaluate", "results", "report", "load_ensemble", "Ensemble"),
        *("Defense", "Precomputed", "Recipe", "Task", "TrainingSet", "Batch", "Epoch", "EpochPlan"),
        *("Attack", "Problem", "Proposal", "Finding", "BenchError", "InputError"),
    }
    assert released <= set(bench.__all__)
    assert issubclass(bench.InputError, bench.BenchError)


@pytest.mark.parametrize("name", RELEASE["signatures"])
def test_a_released_call_still_binds(name):
    released, now = RELEASE["signatures"][name], observe.signatures()[name]
    if released is None:
        return
    by_name = {parameter["name"]: parameter for parameter in now}
    for position, old in enumerate(released):
        new = by_name.pop(old["name"])
        assert new["kind"] in (old["kind"], "POSITIONAL_OR_KEYWORD")
        if old["kind"] != "KEYWORD_ONLY":
            assert now[position] is new
        if "default" in old:
            # None leaves the choice to the request, whose defaults the plans' keys pin.
            assert new.get("default") in (old["default"], "None")
    required = [p for p in by_name.values() if "default" not in p and "VAR_" not in p["kind"]]
    assert required == []


@pytest.mark.parametrize("command", RELEASE["flags"])
def test_a_released_command_line_still_parses(command):
    released, now = RELEASE["flags"][command], observe.flags()[command]
    for flag, old in released.items():
        assert now[flag]["takes a value"] == old["takes a value"], flag
        assert now[flag]["repeats"] >= old["repeats"], flag
    for flag, new in now.items():
        assert not new["required"] or released[flag]["required"], flag


def test_settings_keep_their_names_and_defaults():
    assert lost(RELEASE["settings"], observe.settings()) == {}


@pytest.mark.parametrize("name", observe.RUNS)
def test_built_in_work_is_stored_under_the_same_ids_and_keys(name):
    assert lost(RELEASE["stored"][name], observe.stored(observe.RUNS[name])) == {}


@pytest.mark.parametrize("name", observe.PLANS)
def test_built_in_work_is_planned_under_the_same_keys(name):
    now = observe.planned(observe.PLANS[name])
    dropped = [title for key, title in RELEASE["planned"][name].items() if key not in now]
    # A suite now takes the full run of AutoAttack, where the release made a second on survivors.
    repeats = {f"{title} (survivors)" for title in now.values() if title.startswith("autoattack")}
    assert set(dropped) <= repeats


def test_the_command_that_made_an_old_store_finds_its_work_done_and_its_baseline_passes():
    store = Path(shutil.copytree(observe.OLD_STORE, "runs"))
    shutil.copy(observe.HERE / "baseline.json", ".")

    def work():
        return {path: path.read_bytes() for path in store.glob("units/*/*")}

    before, rows = work(), bench.results(store)
    observe.command("check baseline.json")
    observe.command(
        "run --defense adp --members 2 --preset smoke --attack fgsm,cw,transfer-matrix "
        "--images 16 --save-adversarial --device cpu"
    )
    assert work() == before
    assert bench.results(store).equals(rows)
    observe.command("check baseline.json")
