"""Every release opens the stores of every earlier one. Never change a fixture to pass this."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import bench
from reports.records.collection import Collection
from reports.records.sealed import FORMAT
from tests.bench.gate.commands import command

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(params=range(1, FORMAT + 1))
def old(request, out):
    name = f"store-format-{request.param}"
    shutil.copytree(FIXTURES / name, out)
    return json.loads((FIXTURES / f"{name}.json").read_bytes())


def test_its_records_give_the_same_rows_and_a_report(old, out):
    found = Collection.load([out])
    assert (found.damaged, len(found.matrices)) == ([], 1)
    rows = bench.results(out)
    assert dict(zip(rows.attack, rows.accuracy, strict=True)) == old["accuracy"]
    assert "cw-short" in bench.report(out).read_text("utf-8")
    assert "nothing to free" in command("clean", "--out", out).text


def test_its_weights_give_the_same_outputs(old, out):
    images = torch.tensor(load_digits().images[:8, None] / 16, dtype=torch.float32)
    with torch.no_grad():
        outputs = bench.load_ensemble("adp", out=out)(images)
    torch.testing.assert_close(outputs, torch.tensor(old["outputs"]), rtol=0, atol=1e-3)


def test_its_saved_images_get_the_recorded_predictions(old, out):
    (result,) = [result for result in Collection.load([out]).results if result.attack == "fgsm"]
    with np.load(out / "adversarial" / f"{result.id}.npz") as saved, torch.no_grad():
        outputs = bench.load_ensemble("adp", out=out)(torch.from_numpy(saved["adversarial"]))
    assert outputs.argmax(1).tolist() == result.predicted
