"""Our own gate can fail. That it passes is what `tests/gate/run.py` shows."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from attacks.gradient import BIM
from bench.gate.baseline import read_baseline
from bench.gate.comparison import compare
from bench.gate.measured import gated_models
from defenses import DEFENSES
from defenses.vanilla import GaussianNoise
from reports.records.collection import Collection
from tests.gate import run as gate


def failures(part, found, label):
    baseline = read_baseline(gate.HERE / f"{part}.json")
    expected = [entry for entry in baseline.models if entry.label == label]
    assert expected
    comparison = compare(baseline.model_copy(update={"models": expected}), found)
    return {check.name: check.failure for check in comparison.failures}


def measured(out):
    return gated_models(Collection.load([out]))


@pytest.fixture(scope="module")
def vanilla(tmp_path_factory):
    out = tmp_path_factory.mktemp("vanilla")
    gate.retrain(out, ["vanilla"])
    return measured(out)[0]


@pytest.mark.parametrize("name", [name for name in DEFENSES if name != "vanilla"])
def test_a_defense_that_became_vanilla_fails_on_its_mechanism(vanilla, name):
    assert not failures("retrained", [vanilla], "vanilla")
    # With weights of its own, as after joint training, and not counting its steps.
    disguised = vanilla.model_copy(update={"label": name, "defense": name, "weights": "its own"})
    mechanisms = {"loss", "confidence", "gradient_cosine", "gradient_cosine_abs"}
    assert mechanisms & failures("retrained", [disguised], name).keys()


def test_a_broken_defense_fails(vanilla, tmp_path, monkeypatch):
    gate.retrain(tmp_path / "sound", ["gaussian-noise"])
    assert not failures("retrained", [vanilla, *measured(tmp_path / "sound")], "gaussian-noise")
    monkeypatch.setattr(GaussianNoise, "transform", lambda self, batch: batch.x)
    gate.retrain(tmp_path / "broken", ["gaussian-noise"])
    failed = failures("retrained", [vanilla, *measured(tmp_path / "broken")], "gaussian-noise")
    assert {"loss", "weights"} <= failed.keys()


def test_a_weakened_attack_fails(tmp_path, monkeypatch):
    gate.attack_fixed_weights(tmp_path / "sound", ["bim"])
    assert "bim, L∞ 0.1" not in failures("fixed", measured(tmp_path / "sound"), "fixed")
    climb = BIM.run
    monkeypatch.setattr(BIM, "run", lambda self, problem: climb(replace(self, steps=5), problem))
    gate.attack_fixed_weights(tmp_path / "weak", ["bim"])
    failed = failures("fixed", measured(tmp_path / "weak"), "fixed")
    assert "the attack is weaker" in failed["bim, L∞ 0.1"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_workflows_are_valid(tmp_path):
    root = Path(__file__).parents[3]
    example = tmp_path / "example.yml"
    example.write_text(
        (root / "docs/gate.md").read_text("utf-8").split("```yaml")[1].split("```")[0]
    )
    workflows = list(root.glob(".github/workflows/*.yml"))
    assert workflows
    assert subprocess.run(["actionlint", example, *workflows]).returncode == 0
