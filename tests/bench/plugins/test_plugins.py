import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import bench
from bench.store.reading import read_stores
from reports.analysis.grouping import scopes_of, series_of
from tests.bench.support import row, run

pytestmark = pytest.mark.usefixtures("no_report")

DOCS = Path(__file__).parents[3] / "docs"

DEFENSE = '''
from dataclasses import dataclass
import torch
import bench
{imports}

@dataclass(frozen=True)
class Mine(bench.Defense):
    """Dims the images."""

    factor: float = 0.9
    """What is left of each pixel."""

    def transform(self, batch):
        return {image}
'''
FAST = "--preset smoke --attack fgsm --members 1"


def write_defense(image="batch.x * self.factor", imports="", file="mine.py"):
    Path(file).write_text(DEFENSE.format(image=image, imports=imports))


def test_a_plug_ins_settings_are_listed_and_can_be_set(cli):
    write_defense()
    assert re.search(r"factor=0.9 +What is left", cli("list --defense mine.py:Mine").out)
    cli(f"run --defense mine.py:Mine --set mine.factor=1/2 {FAST}")
    found = row(bench.results(), "clean")
    assert (found.defense, found.changed) == ("Mine", "Mine.factor=0.5")


def test_an_edit_invalidates_its_results_and_nothing_else(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("mine_helper.py").write_text("GAIN = 1\n")
    write_defense("batch.x * mine_helper.GAIN", "import mine_helper")
    command = f"run --defense vanilla,mine.py:Mine {FAST}"
    cli(command)
    write_defense("batch.x * mine_helper.GAIN", "import mine_helper  # a comment is no edit")
    assert "] train" not in cli(command).out
    for edit in (
        lambda: Path("mine_helper.py").write_text("GAIN = 2\n"),
        lambda: write_defense("batch.x * 0", "import mine_helper"),
    ):
        edit()
        work = re.findall(r"^\[\d+/\d+\] (.*)", cli(command).out, re.MULTILINE)
        assert work[0].startswith("train Mine")
        assert not [line for line in work if "vanilla" in line]
    assert row(bench.results(), "clean", defense="Mine").accuracy < 0.5


def test_seeds_of_different_revisions_are_never_averaged(cli):
    write_defense()
    cli(f"run --defense mine.py:Mine --seeds 0,1 {FAST}")
    assert [len(s.models) for s in series_of(read_stores("runs").models.values())] == [2]
    write_defense("batch.x")
    cli(f"run --defense mine.py:Mine {FAST}")
    assert [len(s.models) for s in series_of(read_stores("runs").models.values())] == [1, 1]


def test_results_of_an_edited_attack_are_not_ranked_with_the_old(cli):
    for defense, body in (("vanilla", "problem.x"), ("gaussian-noise", "problem.x + 0")):
        source = "import bench\nclass At(bench.Attack):\n thorough = True\n"
        Path("at.py").write_text(f"{source} def run(self, problem): return {body}")
        cli(f"run --defense {defense} --attack at.py:At --preset smoke --members 1")
    (scope,) = scopes_of(read_stores("runs"))
    assert [len(ranking.results) for ranking in scope.rankings] == [1, 1]
    assert len(list(bench.report().parent.glob("ranking-*.tex"))) == 2


def test_a_plug_in_runs_its_own_neighbours_as_they_are_now(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for folder in ("a", "b"):
        Path(folder).mkdir()
        write_defense("batch.x * dimming.GAIN", "import dimming", f"{folder}/mine.py")
    for gain, learns in ((1, True), (0, False)):
        Path("a/dimming.py").write_text(f"GAIN = {gain}")
        cli(f"run --defense a/mine.py:Mine {FAST}")
        assert (row(bench.results(), "clean").accuracy > 0.5) == learns
    Path("b/dimming.py").write_text("GAIN = 1")
    assert "Rename yours" in cli(f"run --defense b/mine.py:Mine {FAST}", code=2).err


def test_a_class_whose_file_was_edited_counts_as_it_was_imported(cli, tmp_path, monkeypatch):
    write_defense(file="imported_once.py")
    monkeypatch.syspath_prepend(tmp_path)
    from imported_once import Mine

    before = run("runs", Mine, members=1)
    write_defense("batch.x", file="imported_once.py")
    assert run("runs", Mine, members=1).equals(before)
    edited = run("runs", "imported_once.py:Mine", members=1)
    assert set(edited.defense_revision).isdisjoint(before.defense_revision)


def test_namesakes_in_different_files_keep_their_own_rows(cli):
    for file in ("one.py", "two.py"):
        layers = "torch.nn.Flatten(), torch.nn.Linear(64, k)"
        Path(file).write_text(
            f"import torch\ndef build(s, k): return torch.nn.Sequential({layers})"
        )
        cli(f"run --defense vanilla --arch {file}:build {FAST}")
    assert bench.results().model.nunique() == 2


def test_an_installed_package_adds_all_three_kinds(cli, tmp_path, monkeypatch):
    write_defense(file="their_package.py")
    with Path("their_package.py").open("a") as file:
        file.write(
            "class Blank(bench.Attack):\n"
            "    def run(self, problem): return (problem.x - problem.eps).clamp(min=0)\n"
            "def linear(shape, classes):\n"
            "    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, classes))\n"
        )
    info = Path("their_package-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: their-package\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[fdt_bench.defenses]\ndimmer = their_package:Mine\n"
        "[fdt_bench.attacks]\nblank = their_package:Blank\n"
        "[fdt_bench.architectures]\nlinear = their_package:linear\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    listing = cli("list").out
    assert all(name in listing for name in ("dimmer  Dims the images.", "blank", "linear"))
    cli("run --defense Dimmer --set dimmer.factor=0.8 --attack blank --arch linear --preset smoke")
    found = row(bench.results(), "blank")
    assert (found.defense, found.arch, found.changed) == ("dimmer", "linear", "dimmer.factor=0.8")


def squeezenet(shape, classes):
    import torchvision

    network = torchvision.models.squeezenet1_1(num_classes=classes)
    network.features[0] = torch.nn.Conv2d(shape[0], 64, 3, padding=1)
    return network


def tiny_vit(shape, classes):
    import timm

    sizes = {"img_size": shape[1:], "patch_size": 4, "embed_dim": 12, "depth": 1}
    return timm.create_model(
        "vit_tiny_patch16_224", in_chans=shape[0], num_classes=classes, **sizes
    )


@pytest.mark.parametrize(("factory", "defense"), [(squeezenet, "dverge"), (tiny_vit, "trs")])
def test_torchvision_and_timm_classifiers_train_and_load(tmp_path, factory, defense):
    if factory is tiny_vit:
        pytest.importorskip("timm")
    settings = {"train.images": 32, "train.lr": 1e-4}
    frame = run(tmp_path, defense, arch=factory, members=2, epochs=1, settings=settings, images=4)
    assert set(frame.arch) == {factory.__name__}
    with pytest.raises(bench.InputError, match="Say where it is"):
        bench.load_ensemble(defense, out=tmp_path)
    loaded = bench.load_ensemble(defense, out=tmp_path, arch=factory)
    assert loaded(torch.rand(1, 1, 8, 8)).shape == (1, 10)


@pytest.mark.parametrize(
    ("flag", "source", "message"),
    [
        ("--defense mine.py:Mine", "class Mine(", "Cannot read the plug-in"),
        ("--defense mine.py:Mine", "import not_there", "failed to load"),
        ("--defense mine.py:Mine", "class Mine: pass", "subclass of bench.Defense"),
        ("--defense mine.py:Mien", "class Mine: pass", "Did you mean 'Mine'"),
        ("--defense mine.py", "", "mine.py:MyClass"),
        ("--defense absent.py:Mine", "", "No such file"),
        ("--defense mine.py:Mine", "class Mine(bench.Defense):\n a: int = 1", "@dataclass"),
        ("--attack mine.py:Mine", "class Mine(bench.Attack): pass", "must define run"),
        ("--arch mine.py:net", "def net(): pass", "takes (shape, classes)"),
        ("--arch mine.py:net", "def net(s, k): return torch.nn.Flatten()", "10 classes"),
    ],
)
def test_a_faulty_plug_in_is_refused_before_any_work(cli, flag, source, message):
    Path("mine.py").write_text(f"import bench, torch\n{source}\n")
    assert message in cli(f"run {flag} --preset smoke", code=2).err
    assert not Path("runs").exists()


def test_conformance_passes_a_sound_defense(cli):
    write_defense("batch.x + 0.01 * torch.randn_like(batch.x)")
    assert cli("conform mine.py:Mine --members 1").out.count("pass ") == 8


@pytest.mark.parametrize(
    ("image", "imports", "failing"),
    [
        ("batch.x * 0", "", ["trains"]),
        ("batch.x / 0", "", ["stays finite"]),
        (
            "batch.x + random() / 99",
            "random = __import__('random').Random().random",
            ["repeats by seed"],
        ),
        ("batch.x + torch.randn(batch.x.shape) / 99", "", ["stays on the device"]),
        ("batch.x * batch.x.max().item()", "", ["stays on the device"]),
    ],
)
def test_conformance_names_what_is_wrong(cli, image, imports, failing):
    write_defense(image, imports)
    lines = cli("conform mine.py:Mine --members 1", code=1).out
    assert re.findall(r"FAIL +([\w ]+):", lines) == failing


def test_the_manuals_example_runs_as_written(cli):
    page = (DOCS / "plugins.md").read_text()
    first, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    Path("my_defense.py").write_text(first)
    Path("my_parts.py").write_text("\n".join(others))
    for line in re.findall(r"^    bench (.*)", page, re.MULTILINE):
        cli(line if not line.startswith("run") or "--preset" in line else f"{line} --preset smoke")
    assert {"MyDefense", "vanilla", "fdt-hybrid"} <= set(bench.results().defense)
    assert len(first.splitlines()) <= 25


def test_the_public_api_is_what_was_promised():
    assert all(getattr(bench, name).__name__ == name for name in bench.__all__)
    quick = "import sys, bench; bench.results; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", quick], check=True)
