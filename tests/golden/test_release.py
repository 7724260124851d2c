"""What the last release promised. Additions pass; never change an expected value to pass a test."""

import json
import re
import tomllib

import pytest

import bench
from tests.golden import observe

RELEASE = json.loads((observe.HERE / "release.json").read_bytes())
REMOVED = {"Attack.dear"}
"""Each has its upgrade step in the changelog."""
UNDOCUMENTED = {("Problem.model.member_logits", "draws")}
"""Parameters that the manual never showed, and that are gone."""


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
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


def test_the_changelog_opens_with_this_version_and_names_what_was_removed(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text("utf-8"))
    changelog = (pytestconfig.rootpath / "CHANGELOG.md").read_text("utf-8")
    assert re.findall(r"^## (.*)", changelog, re.MULTILINE)[0] == project["project"]["version"]
    assert [name for name in REMOVED if f"`{name}`" not in changelog] == []


@pytest.mark.parametrize("name", sorted(RELEASE["signatures"].keys() - REMOVED))
def test_a_released_call_still_binds(name):
    released, now = RELEASE["signatures"][name], observe.signatures()[name]
    if released is None:
        return
    by_name = {parameter["name"]: parameter for parameter in now}
    shown = [old for old in released if (name, old["name"]) not in UNDOCUMENTED]
    for position, old in enumerate(shown):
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
def test_built_in_training_is_planned_under_the_same_keys(name):
    now = observe.planned(observe.PLANS[name])
    assert [title for key, title in RELEASE["planned"][name].items() if key not in now] == []
