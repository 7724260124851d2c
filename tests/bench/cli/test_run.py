import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

import bench
from defenses import DEFENSES

FAST = "--preset smoke --defense vanilla --attack fgsm"


def rows(cli, out="runs"):
    return json.loads(cli(f"results --format json --out {out}").out)


def test_the_main_job_prints_a_table_writes_a_report_and_is_not_done_twice(cli):
    first = cli("run --preset smoke").out
    found = rows(cli)
    standard = {"clean", "worst-case", "fgsm", "bim", "mim", "pgd"}
    shortened = {f"{name}-short" for name in ("mora", "autoattack", "cw", "spsa")}
    assert {(r["defense"], r["attack"]) for r in found} == {
        (defense, attack)
        for defense in ("vanilla", "fdt-hybrid")
        for attack in standard | shortened
    }
    assert all(r["accuracy"] == r["correct"] / r["images"] for r in found)
    assert all(r["shortened"] for r in found if r["attack"] in shortened)
    assert all(
        r["distortion"] > 0 for r in found if r["attack"] == "cw-short" and r["vulnerability"]
    )
    assert [r["id"] for r in csv.DictReader(io.StringIO(cli("results").out))] == [
        r["id"] for r in found
    ]
    assert len(json.loads(cli("results --matrices --format json").out)) == 2 * 9
    assert "fdt-hybrid" in Path("runs/report/index.html").read_text()
    assert list(Path("runs/report").glob("*.tex"))
    assert "\x1b" not in first

    again = cli("run --preset smoke").out
    assert again == re.sub(r"^(\[\d+/\d+\]|    ).*(s|left|%)\n", "", first, flags=re.MULTILINE)
    assert rows(cli) == found


def test_all_covers_every_built_in_defense_and_none_is_vanilla(cli, no_report):
    cli("run --defense all --members 4 --preset smoke --attack clean")
    found = bench.results()
    assert set(found.defense) == set(DEFENSES)
    assert found.confidence.is_unique
    assert found.accuracy.min() > 0.7


def test_the_first_line_says_which_preset_applies(cli):
    assert cli("run --device cpu --dry-run").out.startswith("Preset quick (the default on a CPU)")
    assert not Path("runs").exists()


def test_a_results_command_makes_it_again(cli, no_report):
    cli(
        "run --preset SMOKE --defense FDT_random --split val --seeds 3 --epochs 1 --members 2 "
        "--set fdt.tau2=60% --set pgd.steps=7 --set train.milestones=0.2,.5 --attack pgd "
        '--eps 8/255 --rule vote --images 9 --name "it\'s $HOME; ok"'
    )
    (original,) = [r for r in rows(cli) if r["attack"] == "pgd-short"]
    assert (original["eps"], original["split"], original["official"]) == (8 / 255, "val", False)
    assert "fdt-random.tau2=60%" in original["changed"]
    cli(original["command"].removeprefix("bench ") + " --out other")
    (repeated,) = [r for r in rows(cli, "other") if r["id"] == original["id"]]
    assert repeated["member_accuracies"] == original["member_accuracies"]


def test_only_what_a_change_touches_is_done_again(cli, no_report):
    cli(f"run {FAST}")
    assert "[1/" not in cli(f"run {FAST} --name renamed --set train.lr=0.005").out
    assert "train " not in cli(f"run {FAST} --eps 0.05").out
    assert re.findall(r"train vanilla, member (\d)", cli(f"run {FAST} --members 4").out) == ["4"]
    shutil.rmtree("runs/units")
    assert "[1/" not in cli(f"run {FAST}").out


@pytest.mark.parametrize("dataset", ["cifar10", "cifar100", "svhn", "tiny-imagenet-200"])
def test_a_smoke_run_on_real_data_is_marked_where_it_is_partial(cli, no_report, real_data, dataset):
    real_data(dataset if dataset.startswith("tiny") else f"{dataset}.npz")
    ended = cli(
        f"run --preset smoke --dataset {dataset} --defense fdt-hybrid --attack fgsm --epochs 1"
    )
    assert {r["official"] for r in rows(cli)} == {dataset == "cifar10"}
    assert ("official" in ended.out) == (dataset != "cifar10")


def test_a_smoke_run_on_debians_fashion_mnist(cli, no_report):
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    cli(f"run --preset smoke --dataset Fashion_MNIST --data-dir {folder} --attack fgsm")
    found = bench.results()
    assert found.official.all()
    assert found[found.attack == "clean"].accuracy.min() > 0.3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--eps 8", "Did you mean --eps 8/255?"),
        ("--eps 0", "greater than 0"),
        ("--eps nan", "--eps"),
        ("--eps 1/0", "--eps"),
        ("--seeds a", "--seeds"),
        ("--members 0", "--members"),
        ("--members 100000", "256"),
        ("--images -1", "--images"),
        ("--epochs 10000000", "100000"),
        ("--defense fdt-hybird", "Did you mean 'fdt-hybrid'?"),
        ("--defense ,", "empty"),
        ("--attack standrad", "Did you mean 'standard'?"),
        ("--dataset cifar11", "Did you mean 'cifar10'?"),
        ("--arch WRN_28_1", "Did you mean 'wrn-28-10'?"),
        ("--preset fast", "Choose from: paper, quick, smoke"),
        ("--set fdt-hybrid.tau3=1", "Did you mean 'fdt-hybrid.tau"),
        ("--set pdg.steps=1", "Did you mean 'pgd'?"),
        ("--set adp.alpha=1", "of this run"),
        ("--set tau2=0.9", "as in fdt-hybrid.tau2"),
        ("--set pgd.steps", "KEY=VALUE"),
        ("--set pgd.steps=many", "pgd.steps cannot be 'many'"),
        ("--set train.lr=nan", "finite"),
        ("--set fdt.sigma=-1", "greater than or equal to 0"),
        ("--set fdt.surrogate=vgg12", "Did you mean 'vgg11'?"),
        ("--defense adp --members 10", "determinant"),
        ("--attack spsa --norm l2", "no l2 form"),
        ("--attack transfer-matrix --members 1", "two members"),
        ("--device cuda:99", "not there"),
        ("--epochs 1 --set train.epochs=3", "not both"),
        ("--name x", "labels one defense"),
        ("--init absent.pt", "no file"),
        (f"--members 256 --seeds {','.join(map(str, range(200)))}", "limit of 100,000 units"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_refused_before_any_work(cli, flags, message):
    assert message in cli(f"run {flags}", code=2).err
    assert not Path("runs").exists()


def test_the_listing_has_every_kind_with_its_settings(cli):
    listing = cli("list").out
    for expected in [*DEFENSES, "tau2=0.8", "restarts=5", "Adam, or SGD", "svhn", "wrn-34-10"]:
        assert expected in listing
