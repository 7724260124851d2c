"""The hooks beyond a loss: state, weight averaging, prediction, monitoring and their checks."""

import re
import signal
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel

import bench
from bench.config.presets import find_preset
from bench.config.request import TrainRequest
from bench.data import DataSource, load
from bench.plan.trained import plan_training
from bench.plugins.spelling import spelling_flags
from bench.running.execute import all_units
from bench.store.cache import Store
from bench.train.loop import Trainer
from defenses import DEFENSES
from reports.records.collection import Collection
from tests.bench.faults import scenario
from tests.bench.support import CPU, complete, row, run, train_units
from tests.defenses import plugins

FOUR = ["SpectralClipping", "LearnedMixture", "Jpeg", "RandomMember"]
OPTIONS = {"members": 2, "images": 200, "eps": 0.2, "attack": "fgsm"}
KILLED_AFTER_AN_EPOCH = """
import os, signal, torch, bench
from bench.store.cache import Store

def save(self, path, *rest, save=Store.save):
    save(self, path, *rest)
    os.kill(os.getpid(), signal.SIGKILL)

torch.set_num_threads(threads)
Store.save = save
bench.run(reference, preset="smoke", members=2, device="cpu", quiet=True, out=out, attack="clean")
"""


def reference(name):
    return f"{plugins.__file__}:{name}"


def record(out, label):
    (model,) = (m for m in Collection.load([out]).models.values() if m.label == label)
    return model


def held_out(count=200):
    _, pixels, labels, _ = load(DataSource("digits", None, "test", None)).attacked(count)
    return torch.from_numpy(pixels) / 255, torch.from_numpy(labels)


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    return out, run(out, list(map(reference, FOUR)), **OPTIONS)


def loaded(out, name):
    return bench.load_ensemble(name, out=out, defense=reference(name))


@pytest.mark.parametrize("name", FOUR)
def test_each_conforms(cli, name):
    assert cli(f"conform {reference(name)} --members 2").out.count("pass ") == 8


@pytest.mark.parametrize("name", FOUR)
def test_each_survives_a_kill_with_the_same_weights(four, tmp_path, name):
    given = {"reference": reference(name), "out": tmp_path, "threads": torch.get_num_threads()}
    scenario.FORKS.set_forkserver_preload(scenario.PRELOAD)
    child = scenario.FORKS.Process(target=exec, args=(KILLED_AFTER_AN_EPOCH, given))
    child.start()
    assert scenario.end(child) == -signal.SIGKILL
    assert list(tmp_path.glob("units/checkpoints/*"))
    run(tmp_path, reference(name), members=2, attack="clean")
    assert record(tmp_path, name).weights == record(four[0], name).weights


def by_hand(name, ensemble, x, y):
    """From the plug-in's own objects: each image's chance to be right, and its FGSM image."""
    networks = [getattr(member, "member", member) for member in ensemble.members]
    seen = (plugins.Compress()(x) if name == "Jpeg" else x.clone()).requires_grad_()
    logits = torch.stack([network(seen) for network in networks])
    if name == "RandomMember":
        scores, right = logits.log_softmax(-1).mean(0), (logits.argmax(-1) == y).float().mean(0)
    else:
        learned = name == "LearnedMixture"
        scores = ensemble.combiner(logits) if learned else logits.softmax(-1).mean(0).log()
        right = (scores.argmax(-1) == y).float()
        assert ensemble(x).argmax(-1).equal(scores.argmax(-1))
    (gradient,) = torch.autograd.grad(F.cross_entropy(scores, y, reduction="sum"), seen)
    return right.numpy(), (x + OPTIONS["eps"] * gradient.sign()).clamp(0, 1)


@pytest.mark.parametrize("name", FOUR)
def test_each_scores_as_its_objects_do(four, name):
    out, frame = four
    ensemble, (x, y) = loaded(out, name), held_out()
    clean, adversarial = by_hand(name, ensemble, x, y)
    robust = np.minimum(clean, by_hand(name, ensemble, adversarial, y)[0])
    found = [row(frame, attack, defense=name).accuracy for attack in ("clean", "fgsm")]
    slack = 0.015 if name == "RandomMember" else 0.006
    assert found == pytest.approx([clean.mean(), robust.mean()], abs=slack)
    assert robust.mean() < clean.mean() - 0.2


def test_the_hooks_reach_the_weights_that_are_kept(four):
    out, frame = four
    layers = plugins.convolutions(loaded(out, "SpectralClipping").members[0])
    norms = [torch.linalg.matrix_norm(layer.weight.flatten(1), 2).item() for layer in layers]
    assert norms == pytest.approx([0.5] * 4, rel=0.1)
    (unit,) = train_units(reference("LearnedMixture"), members=2)
    first = Trainer(unit.trainer_config(), unit.fresh_members(), CPU).trained["combiner"].trust
    moved = (loaded(out, "LearnedMixture").combiner.trust - first).abs().max()
    assert 0.01 < moved < 0.2  # At most 24 steps of Adam at 0.005.
    assert row(frame, "clean", defense="LearnedMixture").rule == "Mixture"


class NoStandIn(plugins.Compress):
    def stand_in(self, x):
        return 0 * x


class MaskedJpeg(bench.Vanilla):
    def make_preprocessor(self, task):
        return NoStandIn()


def test_jpegs_apparent_robustness_falls_to_the_stand_in(four, tmp_path):
    masked = run(tmp_path, MaskedJpeg, **OPTIONS)
    assert row(masked, "fgsm").accuracy == row(four[1], "clean", defense="Jpeg").accuracy
    assert row(masked, "fgsm").warnings
    assert row(four[1], "fgsm", defense="Jpeg").accuracy < row(masked, "fgsm").accuracy / 2


def test_a_run_never_predicts_without_its_code_or_silently_with_other_code(four, tmp_path):
    out, frame = four
    with pytest.raises(bench.InputError, match="Say where it is"):
        bench.load_ensemble("Jpeg", out=out)
    edited = tmp_path / "edited.py"
    edited.write_text(Path(plugins.__file__).read_text().replace("quality=25", "quality=90"))
    with pytest.warns(UserWarning, match="not known to be"):
        bench.load_ensemble("Jpeg", out=out, defense=f"{edited}:Jpeg")
    edited.write_text("import bench\nclass Jpeg(bench.Vanilla): pass")
    with pytest.raises(bench.InputError, match="is not the defense that trained"):
        bench.load_ensemble("Jpeg", out=out, defense=f"{edited}:Jpeg")
    options = {"dataset": "digits", "preset": "smoke", "out": out, "quiet": True, "attack": "clean"}
    again = bench.evaluate("Jpeg", defense=reference("Jpeg"), images=200, name="again", **options)
    assert again.correct[0] == row(frame, "clean", defense="Jpeg").correct
    assert ":Jpeg" in again.command[0]
    with pytest.raises(bench.InputError, match="its own Mixture"):
        bench.evaluate("LearnedMixture", rule="vote", **options)


def test_weight_averaging_is_torchs_with_a_warm_up(tmp_path):
    (unit,), store = train_units(members=1, settings={"train.ema": 0.3}), Store(tmp_path)
    config, (member,) = unit.trainer_config(), unit.fresh_members()

    def mean(average, weights, steps):
        decay = min(0.3, (1 + steps) / (10 + steps))
        return decay * average + (1 - decay) * weights

    stock = AveragedModel(member, avg_fn=mean)
    stock.update_parameters(member)
    plain = Trainer(replace(config, recipe=replace(config.recipe, ema=0)), [member], CPU)
    for epoch in range(2):
        plain.run_epoch(epoch, advance=lambda _: stock.update_parameters(member))

    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        complete([unit], store, advance=interrupt)
    complete([unit], store)
    torch.testing.assert_close(unit.members(store)[0].state_dict(), stock.module.state_dict())
    assert not torch.allclose(next(stock.parameters()), next(member.parameters()))


class Reparametrised(bench.Defense):
    def make_extras(self, members, task):
        nn.utils.parametrizations.weight_norm(plugins.convolutions(members[0])[0])


class KeepsTheStart(bench.Defense):
    def make_extras(self, members, task):
        return deepcopy(members[0]).requires_grad_(False)

    def final_members(self, members, extras):
        return [extras]


def test_the_defense_says_what_is_kept_and_it_must_load(tmp_path):
    (unit,), store = train_units(KeepsTheStart, members=1), Store(tmp_path)
    complete([unit], store)
    torch.testing.assert_close(
        unit.members(store)[0].state_dict(), unit.fresh_members()[0].state_dict(), rtol=0, atol=0
    )
    shares = []
    with pytest.raises(bench.BenchError, match="cannot load"):
        complete(train_units(Reparametrised, members=1), store, advance=shares.append)
    assert not shares


def test_monitoring_changes_no_weight_and_ends_at_the_real_accuracy(cli, no_report):
    pair = f"gaussian-noise+{reference('LearnedMixture')}"
    line = f"run --defense {pair} --preset smoke --attack pgd --images 256 --set train.ema=0.5"
    line += " --members 2 --set pgd.steps=10 --set pgd.restarts=1"
    assert re.search(r"loss \d.*, clean .*%, robust .*%", cli(f"{line} --monitor").out)
    assert re.search(r"seed 0: loss [\d.]+, [\d.]+ s", cli(f"{line} --out plain").out)
    assert "trained unmonitored" in cli(f"{line} --monitor --out plain").out
    watched, plain = (
        record(Path(out), "gaussian-noise+LearnedMixture") for out in ("runs", "plain")
    )
    assert (watched.weights, plain.training.monitored) == (plain.weights, [])
    (seen,), frame = watched.training.monitored, bench.results()
    assert (seen.epochs, seen.clean[-1]) == ([1, 2], row(frame, "clean").accuracy)
    assert seen.robust[-1] == pytest.approx(row(frame, "pgd-short").accuracy, abs=0.05)

    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    (folder,) = Path("runs/tensorboard").iterdir()
    logged = events.EventAccumulator(str(folder)).Reload().Scalars("accuracy/robust")
    assert [event.value for event in logged] == pytest.approx(seen.robust)


@pytest.mark.parametrize(
    ("body", "failing", "detail"),
    [
        ("def trasform(s, b): return b.x", "names its hooks", "Did you mean `transform`"),
        ("def compute_loss(s, m, b): pass", "names its hooks", "Did you mean `loss`"),
        ("jiont = True", "names its hooks", "Did you mean `joint`"),
        ("sigma = 0.3", "names its hooks", "unless it is given a type"),
        ("def loss(s, m, b): return m[1](b.x)", "runs", "(in loss, at mine.py:3)"),
        ("def recipe(s, r): return r.rate", "runs", "(in recipe, at mine.py:3)"),
        (
            "def transform(s, b): b.epoch.data.labels.zero_(); return b.x",
            "leaves the data alone",
            "",
        ),
        ("def make_combiner(s, t): return bench.Combiner()", "predicts", "must define forward"),
        ("def make_preprocessor(s, t): return Rounding()", "can be attacked", "`stand_in`"),
        (
            "def transform(s, b): vars(s)['n'] = vars(s).get('n', 0) + 1; return b.x + s.n / 99",
            "resumes",
            "`make_extras`",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_conform_files_a_failure_under_its_cause(cli, body, failing, detail):
    rounding = "class Rounding(bench.Preprocessor):\n def forward(s, x): return (x * 9).round() / 9"
    Path("mine.py").write_text(
        f"import bench\nclass Mine(bench.GaussianNoise):\n {body}\n{rounding}"
    )
    lines = cli("conform mine.py:Mine --members 1", code=1).out
    assert re.findall(r"FAIL +([\w ]+):", lines) == [failing]
    assert detail in lines


def test_a_misspelt_hook_is_a_warning_on_the_result_and_our_own_have_none(tmp_path):
    class Misspelt(bench.Defense):
        def los(self, members, batch): ...

    assert row(run(tmp_path, Misspelt, members=1, attack="clean"), "clean").warnings
    assert not spelling_flags([cls() for cls in DEFENSES.values()], [])


def test_the_members_of_a_sweep_have_different_titles():
    sweep = [bench.NFgsm(eps=0.1), bench.NFgsm(eps=0.2)]
    request = TrainRequest.of(defenses=[*sweep, "vanilla"], members=1, attacks="fgsm")
    titles = [
        u.title for u in all_units(plan_training(request, find_preset("smoke"), need_data=True))
    ]
    assert len(set(titles)) == len(titles)
    assert {"train n-fgsm, eps=0.2, member 1, seed 0", "train vanilla, member 1, seed 0"} < {
        *titles
    }


def test_a_recipe_that_changes_the_number_of_images_is_refused(tmp_path):
    class Fewer(bench.Vanilla):
        def recipe(self, shared):
            return replace(shared, images=100)

    with pytest.raises(bench.InputError, match="plan_epoch"):
        bench.run(Fewer, preset="smoke", attack="clean", out=tmp_path, quiet=True)
