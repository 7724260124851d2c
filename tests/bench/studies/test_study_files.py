import codecs
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bench.config.presets import find_preset
from bench.config.request import TrainRequest
from bench.errors import InputError
from bench.studies.grid import Grid
from bench.studies.study import MAX_CHARACTERS, Study
from reports.sections.studies.block_results import headings

STUDY = """title = "Größe"
description = '''Two
lines'''
defense = ["vanilla", "fdt-random"]
attack = "fgsm"
eps = "8/255"

[set]
fdt.sigma = 0.1
"""
PLUG_IN = """import bench
class Mine(bench.Defense):
    pass
"""


def columns(block):
    return [str(cell) for cell in headings([entry.facts for entry in block.entries])]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + STUDY.encode(),
        codecs.BOM_UTF8 + STUDY.replace("\n", "\r\n").encode(),
        STUDY.replace("defense", "Defense").replace("fdt-random", "FDT_Random"),
        STUDY.replace('"vanilla", "fdt-random"', '"vanilla, fdt-random"'),
        STUDY.replace("fdt.sigma", '"fdt.sigma"'),
        STUDY.replace("[set]\nfdt.", "[set.fdt]\n"),
    ],
    ids=["bom", "bom-crlf", "case", "commas", "quoted-key", "nested-table"],
)
def test_a_study_means_the_same_however_it_is_saved_or_typed(planned, saved):
    assert planned(saved)[0] == planned(STUDY)[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('defence = "adp"', "Unknown key 'defence'. Did you mean 'defense'?"),
        ('[[variant]]\nnmae = "a"', "Did you mean 'name'?"),
        ('defense = "fdt-hybird"', "Did you mean 'fdt-hybrid'?"),
        ('layout = "tabel"', "Did you mean 'table'?"),
        ("set.fdt.sigam = 0.1", "Did you mean 'fdt.sigma'?"),
        ('defense = "vanilla"\nsweep.adp.alpha = [1, 2]', "'adp'"),
        ("eps = 8", "8/255"),
        ("eps = 8/255", "line 1, column 8"),
        ("members = true", "members cannot be true or false"),
        ("members = 2.5", "members cannot be '2.5'"),
        ("members = 0", "members cannot be '0'"),
        ("dataset = 10", "dataset cannot be '10'"),
        ("variant = 3", "variant cannot be '3'"),
        ("defense = []", "defense is empty"),
        ("sweep.fdt.sigma = []", "fdt.sigma cannot be '[]'"),
        ("seeds = 1\nSeeds = 2", "seeds is given twice"),
        ("# nothing", "it is empty"),
        ("seeds = 1".encode("utf-16"), "not UTF-8"),
        ("set.fdt.sigma = 0.1\nsweep.fdt.sigma = [0.2]", "both set and swept"),
        ("epochs = 3\nsweep.train.epochs = [1, 2]", "both set and swept"),
        ('[[variant]]\nmodel = "a.pt"\nmembers = 2', "it has no members"),
        ("[[variant]]\nmean = 0.5", "mean is for a variant with a model"),
        ('[[variant]]\nname = "a"', "Two different ensembles would be called 'a'"),
        ('layout = "transfer"\nattack = "pgd"', "needs transfer-matrix"),
        ('layout = "budgets"\nattack = "cw"', "needs an attack with a budget"),
    ],
)
def test_a_mistake_is_named(planned, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        planned(text)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(f"sweep.fdt.setting{number} = {list(range(10))}" for number in range(30)),
        f"members = 256\nseeds = {list(range(400))}",
        "#" * (MAX_CHARACTERS + 1),
    ],
    ids=["ensembles", "members", "text"],
)
def test_a_study_past_a_limit_is_refused_before_it_is_expanded(planned, monkeypatch, text):
    monkeypatch.delattr("bench.studies.grid.Grid.runs")
    with pytest.raises(InputError, match="limit"):
        planned(text)


def test_a_setting_goes_only_where_it_applies(planned):
    (study,), plan = planned(
        """defense = ["vanilla", "fdt-random"]
        attack = "pgd"
        eps = 0.1
        [sweep]
        fdt.sigma = [0.1, 0.289]
        pgd.steps = [50, 100]"""
    )
    (block,) = study.blocks
    assert columns(block) == ["vanilla", "fdt-random (sigma=0.1)", "fdt-random (sigma=0.289)"]
    assert [m.detail for m in block.measures if m.method == "pgd"] == ["", "steps=100"]
    assert [each.spec.settings.get("sigma") for each in plan] == [None, 0.1, 0.289]


def test_variants_are_labelled_and_first_seeds_come_first(planned):
    (study,), plan = planned(
        """defense = "fdt-hybrid"
        seeds = [0, 1]
        attack = "clean"
        set.fdt.sigma = 0.1
        [[variant]]
        [[variant]]
        name = "no allocation"
        set.fdt.allocation = "none"
        [[variant]]
        seeds = 0
        attack = "cw" """
    )
    specs = [evaluation.spec for evaluation in plan]
    assert [(s.seed, s.label, s.settings["allocation"], s.settings["sigma"]) for s in specs] == [
        (seed, *variant, 0.1)
        for seed in (0, 1)
        for variant in (("fdt-hybrid", "round-robin"), ("no allocation", "none"))
    ]
    assert [len(evaluation.rows) for evaluation in plan] == [2, 1, 1, 1]
    assert [list(map(len, entry.records)) for entry in study.blocks[0].entries] == [[2, 1], [2, 0]]


def test_a_flag_wins_over_a_setting_unless_the_study_varies_it(planned):
    text = 'defense = "fdt-random"\nattack = "clean"\n'
    (study,), (only,) = planned(text + "set.fdt-random.sigma = 0.1", settings={"fdt.sigma": "0.2"})
    assert only.spec.settings["sigma"] == 0.2
    assert "fdt.sigma=0.2" in study.notes[0]
    with pytest.raises(InputError, match=r"varies fdt\.sigma"):
        planned(text + "sweep.fdt.sigma = [0.1, 0.3]", settings={"fdt-random.sigma": "0.2"})
    with pytest.raises(InputError, match="'adp'"):
        planned(text, settings={"adp.alpha": "1"})


def test_epochs_follow_the_same_order_as_other_settings(planned):
    def epochs(text, **flags):
        _, plan = planned(f'defense = "vanilla"\nattack = "clean"\nepochs = 5\n{text}', **flags)
        return [each.spec.weights.needs[0].recipe.epochs for each in plan]

    assert epochs("[[variant]]\n[[variant]]\nsweep.train.epochs = [2, 3]") == [5, 2, 3]
    assert epochs("", settings={"train.epochs": "7"}) == epochs("", epochs=7) == [7]


def test_the_manuals_example_is_four_ensembles_of_three_seeds(planned):
    manual = (Path(__file__).parents[3] / "docs" / "studies.md").read_text("utf-8")
    (study,), plan = planned(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    assert (len(study.blocks[0].entries), len(plan)) == (4, 12)


def test_paths_start_at_the_study_and_are_stored_without_this_machine(
    planned, tmp_path, monkeypatch
):
    folder = tmp_path / "my études"
    folder.mkdir()
    (folder / "mine.py").write_text(PLUG_IN)
    x, y = np.random.default_rng(0).integers(256, size=(20, 8, 8), dtype=np.uint8), [0, 1] * 10
    np.savez(folder / "own.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    (folder / "s.toml").write_text('defense = "mine.py:Mine"\ndataset = "own.npz"')
    (study,), (only,) = planned(folder / "s.toml")
    command = only.spec.command()
    assert Path(command[command.index("--dataset") + 1]).samefile(folder / "own.npz")
    assert str(tmp_path) not in shlex.join(command) + study.model_dump_json()

    monkeypatch.setenv("HOME", str(folder))
    _, (only,) = planned('defense = "~/mine.py:Mine"\ndataset = "~/own.npz"')
    assert {"~/mine.py:Mine", "~/own.npz"} <= set(only.spec.command())


def test_a_hub_name_is_no_path_and_a_saved_folder_starts_at_the_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study/saved").mkdir(parents=True)
    study = Study(variant=[{"model": ["timm:resnet18.a1_in1k", "hf:saved"]}])
    (run,) = Grid(study, Path("study"), TrainRequest(), find_preset("quick")).runs()
    assert run.request.models == ("timm:resnet18.a1_in1k", f"hf:{Path('study/saved')}")


def test_resize_alone_fits_images_of_mixed_sizes_to_a_study(planned):
    for side, split in ((8, "train"), (12, "test")):
        for name in "ab":
            Path("own", split, name).mkdir(parents=True)
            Image.new("L", (side, side), 200).save(Path("own", split, name, "1.png"))
    _, (only,) = planned('defense = "vanilla"\nattack = "clean"', dataset="own", resize=8)
    assert only.spec.facts.shape == (1, 8, 8)
