"""Every release opens the stores of every earlier one. Never change a fixture to pass this."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import bench
from attacks.gradient import FGSM
from reports.analysis.grouping import scopes_of
from reports.records.collection import Collection
from tests.bench.gate.commands import command

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(params=["78eae3f", "2be8157"])
def old(request, out):
    shutil.copytree(FIXTURES / f"store-{request.param}", out)
    expected = json.loads((FIXTURES / f"store-{request.param}.json").read_bytes())
    return expected | {"baseline": FIXTURES / f"baseline-{request.param}.json"}


def test_its_records_give_the_same_rows_and_a_report(old, out):
    found = Collection.load([out])
    assert (found.damaged, len(found.matrices)) == ([], 1)
    rows = bench.results(out)
    assert dict(zip(rows.attack, rows.accuracy, strict=True)) == old["accuracy"]
    assert old["label"] in bench.report(out).read_text("utf-8")
    assert "nothing to free" in command("clean", "--out", out).text


def test_its_weights_give_the_same_outputs(old, out):
    images = torch.tensor(load_digits().images[:8, None] / 16, dtype=torch.float32)
    with torch.no_grad():
        outputs = bench.load_ensemble(old["label"], out=out)(images)
    torch.testing.assert_close(outputs, torch.tensor(old["outputs"]), rtol=0, atol=1e-3)


def test_its_saved_images_get_the_recorded_predictions(old, out):
    (result,) = [result for result in Collection.load([out]).results if result.attack == "fgsm"]
    with np.load(out / "adversarial" / f"{result.id}.npz") as saved, torch.no_grad():
        outputs = bench.load_ensemble(old["label"], out=out)(torch.from_numpy(saved["adversarial"]))
    assert outputs.argmax(1).tolist() == result.predicted


def test_its_baseline_passes(old, out):
    ended = command("check", old["baseline"], "--out", out)
    assert ended.code == 0, ended.text


def test_its_command_trains_nothing_and_leaves_one_record_for_each_measurement(old, out, no_report):
    def weights():
        return {path: path.stat().st_mtime_ns for path in out.glob("units/members/*")}

    before, records = weights(), Collection.load([out])
    ended = command(*old["command"].split(), "--out", out)
    assert ended.code == 0, ended.text
    assert weights() == before
    now = Collection.load([out])
    assert now.models == records.models
    assert {each.id for each in now.measured} == {each.id for each in records.measured}
    assert command("check", old["baseline"], "--out", out, "--tolerance", 20).code == 0


def test_a_new_seed_is_averaged_with_the_old_one_unless_its_attack_has_changed(
    old, out, monkeypatch, no_report
):
    monkeypatch.setattr(FGSM, "version", FGSM.version + 1)
    words = re.sub(r"--attack \S+", "--attack fgsm --seeds 1", old["command"]).split()
    assert command(*words, "--out", out).code == 0
    (scope,) = scopes_of(Collection.load([out]))
    (series,) = scope.series
    assert [model.seed for model in series.models] == [0, 1]
    attacked = [c.results[series] for c in scope.conditions if c.first.attack == "fgsm"]
    assert list(map(len, attacked)) == [1, 1]
