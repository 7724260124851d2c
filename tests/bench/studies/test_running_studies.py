import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from bench.cli import Stopped
from bench.studies.library import SHIPPED

STUDY = """preset = "smoke"
attack = "fgsm"
members = 2
set.train.images = 96

[[variant]]
defense = "vanilla"
name = "=a_b & <i>50%</i>"

[[variant]]
model = "linear.py:make"
"""
LINEAR = """from torch import nn
def make():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
"""
REPORT_WITHOUT_TORCH = """import sys, bench
bench.report("runs")
assert "torch" not in sys.modules
"""


def table(name):
    with Path(f"runs/report/{name}.csv").open(encoding="utf-8") as file:
        return list(csv.reader(file))


def test_a_study_is_empty_when_stopped_and_then_holds_the_stores_results(cli, monkeypatch):
    def stop(*_, **__):
        raise Stopped(2)

    Path("mine").mkdir()
    Path("mine/Size test.toml").write_text(STUDY)
    Path("mine/linear.py").write_text(LINEAR)
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "backward", stop)
        cli("run 'mine/Size test.toml' --device cpu", code=130)
    cli("report")
    assert [row[2:4] for row in table("size-test")[1:]] == [["", ""]] * 2
    assert "6 of 6 results are missing" in Path("runs/report/index.html").read_text("utf-8")

    assert "=a_b & <i>50%</i>" in cli("run 'mine/Size test.toml' --device cpu").out
    results = json.loads(cli("results --format json").out)
    accuracy = {(row["attack"], row["defense"]): 100 * row["accuracy"] for row in results}
    for name, _, ours, given, _ in table("size-test")[1:]:
        expected = [accuracy[name.split()[0], defense] for defense in ("vanilla", "external")]
        assert [float(ours), float(given)] == pytest.approx(expected)
    assert not any(str(Path.cwd()) in path.read_text() for path in Path("runs").rglob("*.json"))


def test_figure_4_trains_a_surrogate_alone_and_outlives_its_pictures(cli):
    cli("reproduce figure4 --preset smoke --dataset digits --device cpu --set train.images=96")
    assert len(list(Path("runs/units/members").iterdir())) == 1
    assert Path("runs/report/figure4.pdf").exists()
    (file,) = Path("runs/samples").iterdir()
    with np.load(file) as pictures:
        changes = np.abs(pictures["transformed"] - pictures["original"]).max(axis=(2, 3, 4))
    assert changes.shape == (4, 3)
    assert changes.min() > 0.01

    shutil.rmtree("runs/samples")
    subprocess.run([sys.executable, "-c", REPORT_WITHOUT_TORCH], check=True)
    assert not Path("runs/report/figure4.pdf").exists()
    assert "The pictures are not in this store" in Path("runs/report/index.html").read_text("utf-8")
    directions = list(zip(*table("figure4-allocation")[1:], strict=True))[1:-1]
    assert [members.count("weak") for members in directions] == [2] * 6


@pytest.mark.slow
def test_all_fourteen_are_written_whole(cli):
    cli("reproduce all --preset smoke --dataset digits --device cpu")
    for name in SHIPPED:
        assert Path(f"runs/report/{name}.{'tex' if name.startswith('table') else 'pdf'}").exists()
    for name in SHIPPED[:10]:
        for heading, *cells in zip(*table(name), strict=True):
            assert all(cells) or heading.endswith(("ε", "remark", "Caveats")), (name, heading)
        assert "not comparable" in table(f"{name}-published")[1][-1]
    assert "results are missing" not in Path("runs/report/index.html").read_text("utf-8")


def test_a_curve_is_drawn_and_never_tabled_as_an_accuracy_of_zero(cli):
    Path("linear.py").write_text(LINEAR)
    Path("s.toml").write_text(
        'preset = "smoke"\nattack = ["fgsm", "curve"]\n[[variant]]\nmodel = "linear.py:make"'
    )
    cli("run s.toml")
    assert {row[0] for row in table("s")[1:]} == {"clean", "fgsm"}
    page = Path("runs/report/index.html").read_text("utf-8")
    assert "The report draws the curve" in page
    assert "Accuracy at every budget" in page
