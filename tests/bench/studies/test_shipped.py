from pathlib import Path

import pytest
import torch

from bench.running.execute import all_units
from bench.studies.library import SHIPPED, shipped_files
from bench.studies.pictures import with_noise
from reports.sections.studies.published import published_tables


def test_every_published_figure_has_its_place_in_the_real_plan(planned):
    studies, _ = planned(*shipped_files(["all"]), preset="paper", seeds=0)
    assert [study.name for study in studies] == list(SHIPPED)
    for study in studies[:10]:
        for line in (line for line in published_tables()[study.name] if line.arch):
            (block,) = [block for block in study.blocks if block.dataset == line.dataset]
            assert sum(line.describes(entry.written) for entry in block.entries) == 1
            placed = [measure for measure in block.measures if line.accuracy(measure).number]
            assert len(placed) == len(line.numbers) - line.seconds.number
            assert block.measures[-1].detail == "standard-v1"
    assert "no weights in models/cifar10/Linf: Wang2023Better_WRN-28-10" in studies[9].notes[-1]


def test_studies_share_their_members_even_when_scaled(planned):
    files = shipped_files(["table1", "table8", "table9", "figure6"])
    studies, plan = planned(*files, preset="smoke", dataset="digits")
    ensembles = [{entry.series for entry in study.blocks[0].entries} for study in studies]
    assert len(set.intersection(*ensembles)) == 1
    assert len(plan) == 5 + 3 + 9 + 6 - 3
    assert sum(unit.kind == "precomputed" for unit in all_units(plan)) == 1


def test_other_data_gets_its_own_budgets_and_thresholds_and_the_study_says_so(planned):
    files = shipped_files(["figure6", "table10"])
    (figure, table), plan = planned(*files, preset="smoke", dataset="digits")
    thresholds = [evaluation.spec.settings["tau2"] for evaluation in plan[:6]]
    assert thresholds == ["43.3%", "56.7%", "70%", "76%", "80%", "85%"]
    assert figure.notes == [
        "Scaled: the smoke preset; 1 of its 5 seeds; digits in place of cifar10 and cifar100; "
        "ε = 0.1 for 0.01; fdt.tau2 scaled to digits."
    ]
    assert plan[-1].spec.settings["eps"] == table.blocks[0].measures[-1].eps
    assert plan[-1].spec.settings["eps"] == pytest.approx(80 / 255)


def test_one_of_a_studys_own_datasets_is_kept_as_written(planned):
    (study,), plan = planned(*shipped_files(["figure6"]), dataset="CIFAR-100", seeds=0)
    assert {entry.written.dataset for entry in study.blocks[0].entries} == {"cifar100"}
    assert [each.spec.settings["tau2"] for each in plan] == [0.4, 0.6, 0.8, 1.0, 1.2, 1.6]


def test_a_copy_is_the_shipped_file_and_overwrites_nothing(cli):
    cli("reproduce Table_2 --copy")
    assert Path("table2.toml").read_bytes() == shipped_files(["table2"])[0].read_bytes()
    Path("table2.toml").write_text("mine")
    assert "already there" in cli("reproduce all --copy", code=2).err
    assert [path.read_text() for path in Path().glob("*.toml")] == ["mine"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reproduce tabel2", "Did you mean 'table2'?"),
        ("reproduce mine.toml", "bench run mine.toml"),
        ("run absent.toml", "absent.toml: it cannot be read"),
        ("run absent.toml --defense adp", "put --defense in its file"),
    ],
)
def test_a_wrong_command_leaves_no_store(cli, line, message):
    assert message in cli(line, code=2).err
    assert not Path("runs").exists()


@pytest.mark.parametrize("high", [False, True])
def test_the_share_of_amplitudes_that_figure_4_names_is_replaced(monkeypatch, high):
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    x = 0.5 + 0.02 * torch.randn(1, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(torch.Tensor, "clamp", lambda tensor, *_: tensor)
    before, after = (torch.fft.fft2(i).abs() for i in (x, with_noise(x, 0.2, high=high)))
    gone = after < 1e-4
    assert gone.float().mean() == pytest.approx(0.2, abs=0.005)
    assert (before[gone].mean() > before[~gone].mean()) == high
