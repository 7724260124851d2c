"""After a change to what foreign code depends on, a store gives what an empty one gives.

Most changes here act only where the short trial does not look, so they must be observed.
"""

import _thread
import os
import queue
import random
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import InitVar, dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import bench
from bench.plugins.reads import Recorder
from bench.store.reading import read_stores
from bench.store.units import Unit
from reports.analysis.grouping import series_of
from tests.bench.models.support import network
from tests.bench.support import row, run

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SMALL = {"members": 1, "images": 100, "eps": 0.1, "settings": {"train.images": 256}, "epochs": 3}


@pytest.fixture
def done(monkeypatch):
    """The titles of the units that were run."""
    titles, complete = [], Unit.complete
    monkeypatch.setattr(Unit, "complete", lambda u, c: (titles.append(u.title), complete(u, c)))
    return titles


def outcome(frame):
    return list(zip(frame.attack, frame.accuracy, strict=True))


def check_reuse(done, measure, change):
    """`change(0)` and `change(1)` must lead to different results of `measure(out)`."""
    change(0)
    before = outcome(measure("runs"))
    done.clear()
    assert (outcome(measure("runs")), done) == (before, [])
    change(1)
    assert before != outcome(measure("runs")) == outcome(measure("empty"))


class Scaled(nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = float(value)

    def forward(self, x):
        return x * self.value


def write_setting(value):
    """Save one number in every form that the plug-ins below read."""
    os.environ["GAIN"] = str(value)
    Path("gain.txt").write_text(str(value))
    Path("late_gain.py").write_text(f"from deeper_gain import GAIN  # {'!' * value}")
    Path("deeper_gain.py").write_text(f"GAIN = {value}")
    Path("gains").mkdir(exist_ok=True)
    Path("gains/on").touch() if value else Path("gains/on").unlink(missing_ok=True)
    safetensors.torch.save_file({"gain": torch.tensor(value)}, "gain.safetensors")
    torch.jit.script(Scaled(value)).save("gain.pt")
    with closing(sqlite3.connect("gain.db")) as database:
        database.execute(f"pragma user_version = {value}")


@pytest.fixture(autouse=True)
def restore_the_variable(monkeypatch):
    monkeypatch.setenv("GAIN", "")


HEAD = """
import functools, importlib, os, runpy, sqlite3, bench, numpy, torch
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn
NAME = "gain"
def imported():
    from late_gain import GAIN
    return GAIN
@functools.cache
def remembered(): return int(Path(NAME + ".txt").read_text())
"""
# File names are computed, so that only the read itself can give them away.
READS = {
    "variable": "int(os.getenv('GAIN'))",
    "copied variables": "int(dict(os.environ)['GAIN'])",
    "numpy": "float(numpy.loadtxt(NAME + '.txt'))",
    "safetensors": "int(load_file(NAME + '.safetensors')['gain'])",
    "safe_open": "int(safe_open(NAME + '.safetensors', 'pt').get_tensor('gain'))",
    "torchscript": "torch.jit.load(NAME + '.pt')(torch.ones(())).item()",
    "sqlite": "sqlite3.connect(NAME + '.db').execute('pragma user_version').fetchone()[0]",
    "flag file": "Path('gains/on').exists()",
    "listing": "len(os.listdir('gains'))",
    "lazy import": "imported()",
    "import by name": "importlib.import_module('late_' + NAME).GAIN",
    "runpy": "runpy.run_path(f'deeper_{NAME}.py')['GAIN']",
    "cached reader": "remembered()",
    "thread": "ThreadPoolExecutor(1).submit(lambda: int(os.environ['GAIN'])).result()",
}
LATE_DEFENSE = """
class Late(bench.Defense):
    def transform(self, batch):
        return batch.x.flip(2) if batch.epoch.number == 1 and ({}) else batch.x
"""


def late_defense(read, folder="."):
    Path(folder, "late.py").write_text(HEAD + LATE_DEFENSE.format(read))
    return lambda out, **more: run(out, "late.py:Late", **SMALL | {"attack": "clean"} | more)


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_what_a_defense_reads_in_a_middle_epoch(done, read):
    check_reuse(done, late_defense(read), write_setting)


def test_a_late_step_of_an_attack_reruns_the_attack_alone(done):
    Path("late.py").write_text(
        f"{HEAD}class Late(bench.Attack):\n def run(self, p):\n"
        "  for _ in range(40): p.model(p.x)\n"
        "  x = p.x.clone().requires_grad_()\n"
        "  nn.functional.cross_entropy(p.model(x), p.y).backward()\n"
        f"  return (p.x + {READS['numpy']} * p.eps * x.grad.sign()).clamp(0, 1)\n"
        "class Mine(bench.Defense): pass"
    )
    check_reuse(
        done, lambda out: run(out, "late.py:Mine", attack="late.py:Late", **SMALL), write_setting
    )
    assert len([title for title in done if title.startswith("train")]) == 1  # In the empty store.


def test_a_module_that_the_script_changed_and_a_plug_in_imports_late(done):
    measure = late_defense("importlib.import_module('deeper_gain').GAIN")
    write_setting(0)
    before = outcome(measure("runs"))
    sys.modules["deeper_gain"].GAIN = 1
    assert before != outcome(measure("runs")) == outcome(measure("empty"))


def test_a_read_that_nothing_observes_shows_in_the_trial(done, monkeypatch):
    Path("early.py").write_text(
        f"{HEAD}class Early(bench.Defense):\n"
        " def transform(self, batch): return batch.x * (1 - 0.9 * nn.gain_of_a_test)"
    )
    check_reuse(
        done,
        lambda out: run(out, "early.py:Early", **SMALL),
        lambda value: monkeypatch.setattr(nn, "gain_of_a_test", value, raising=False),
    )


@pytest.mark.parametrize(
    ("read", "reason"),
    [("os.system('exit 0')", "runs another program"), ("next(STEPS) < 0", "holds a generator")],
)
def test_work_that_cannot_be_checked_is_redone(cli, no_report, read, reason):
    late_defense(read)
    with Path("late.py").open("a") as file:
        file.write("STEPS = (step for step in range(999))")
    command = "run --defense late.py:Late --preset smoke --members 1 --epochs 3 --attack clean"
    cli(command)
    said = " ".join(cli(command).out.split())
    assert reason in said
    assert "train Late" in said


def test_seeds_of_other_settings_are_not_averaged_and_the_old_work_is_kept(done):
    measure = late_defense(READS["variable"])
    write_setting(0)
    before = outcome(measure("runs", seeds=[0, 1]))
    write_setting(1)
    measure("runs", seeds=0)
    assert [len(s.models) for s in series_of(read_stores("runs").models.values())] == [1, 1]
    write_setting(0)
    done.clear()
    assert (outcome(measure("runs", seeds=[0, 1])), done) == (before, [])


def test_the_gate_sees_the_result_of_the_new_setting(cli):
    measure = late_defense(READS["variable"])
    write_setting(0)
    measure("runs", epochs=2, seeds=[0, 1])
    cli("check base.json --update")
    cli("check base.json")
    write_setting(1)
    measure("runs", epochs=2, seeds=0)  # The other seed's stale result must not hide the fall.
    cli("check base.json", code=1)


def test_a_checkpoint_is_not_resumed_under_another_setting():
    measure = late_defense(READS["variable"])
    with Path("late.py").open("a") as file:
        file.write(
            "    def after_step(self, members, batch):\n"
            "        if batch.epoch.number == 2 and nn.stop_a_test: raise KeyboardInterrupt\n"
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nn, "stop_a_test", True, raising=False)
        write_setting(1)
        with pytest.raises(KeyboardInterrupt):
            measure("runs", epochs=4)
        assert list(Path("runs/units/checkpoints").iterdir())
        nn.stop_a_test = False
        write_setting(0)
        assert outcome(measure("runs", epochs=4)) == outcome(measure("empty", epochs=4))


def test_a_copy_of_the_project_looks_at_its_own_files(done, monkeypatch, tmp_path):
    for folder in ("original", "original/code"):
        Path(folder).mkdir()
    late_defense("int((Path(__file__).parents[1] / 'gain.txt').read_text())", "original/code")

    def measure(out):
        return outcome(run(out, "code/late.py:Late", attack="clean", **SMALL))

    monkeypatch.chdir("original")
    write_setting(0)
    before = measure("runs")
    monkeypatch.chdir(shutil.copytree(tmp_path / "original", tmp_path / "copy"))
    done.clear()
    assert (measure("runs"), done) == (before, [])
    write_setting(1)
    assert before != measure("runs") == measure("empty")


def test_damaged_evidence_is_no_evidence_and_holds_no_value(done, monkeypatch):
    measure = late_defense("os.environ['GAIN'] == ''")
    monkeypatch.setenv("GAIN", "a-secret")
    measure("runs")
    for path in Path("runs/records/observed").rglob("*.json"):
        assert "a-secret" not in path.read_text()
        path.write_text("{")
    done.clear()
    measure("runs")
    assert done[0].startswith("train Late")


def test_a_log_and_temporary_files_are_no_reason_to_redo(done):
    Path("logs.py").write_text(
        f"{HEAD}import tempfile\nclass Logs(bench.Defense):\n def after_step(self, m, batch):\n"
        "  with open('log.txt', 'a') as file: file.write('step')\n"
        "  with tempfile.NamedTemporaryFile() as file: Path(file.name).read_bytes()\n"
    )
    run("runs", "logs.py:Logs", **SMALL)
    done.clear()
    run("runs", "logs.py:Logs", **SMALL)
    assert not done


def test_compiled_code_may_import_in_a_thread_of_its_own():
    """As the backward pass does on a GPU: no Python function has called the import."""
    imported = queue.SimpleQueue()

    def work():
        _thread.start_new_thread(list, (map(imported.put, map(__import__, ["os"])),))
        return imported.get(timeout=10)

    assert Recorder().run(work) is os


STARTS = {
    "safetensors": "safetensors.torch.load_model(made, NAME + '.safetensors')",
    "torchscript": "made.load_state_dict(torch.jit.load(NAME + '.pt').state_dict())",
    "memory map": "made[1].weight.data = torch.tensor(numpy.load(NAME + '.npy', mmap_mode='r'))",
    "variable": "made[1].weight.data *= float(os.environ['GAIN'])",
    "raw storage": "made[1].weight.data = torch.from_file(NAME + '.bin', size=640).view(10, 64)",
}


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_the_weights_that_an_architecture_starts_from(done, start):
    Path("started.py").write_text(
        f"{HEAD}import safetensors.torch\ndef net(shape, classes):\n"
        f"    made = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))\n    {start}\n    return made"
    )

    def save(seed):
        torch.manual_seed(seed)
        made = nn.Sequential(nn.Flatten(), nn.Linear(64, 10)).requires_grad_(False)
        weight = made[1].weight.normal_().numpy()
        os.environ["GAIN"] = str(1 + 20 * seed)
        safetensors.torch.save_model(made, "gain.safetensors")
        torch.jit.script(made).save("gain.pt")
        np.save("gain.npy", weight)
        weight.tofile("gain.bin")

    check_reuse(done, lambda out: run(out, arch="started.py:net", **SMALL), save)


class Rarely(nn.Module):
    """Takes its `step` on an image that is in no trial: one that an attack has changed."""

    def __init__(self, step):
        super().__init__()
        self.step, self.net = step, network()

    def forward(self, x):
        attacked = ((x - 0.1).abs() < 1e-6).flatten(1).sum(1).max() > 3
        return self.net(self.step(x) if attacked else x)


class Shift:
    def __init__(self, by):
        self.by = by

    def apply(self, x):
        return x.roll(self.by, 3)

    __call__ = apply


def with_a_hook(by):
    step = nn.Identity()
    step.register_forward_hook(lambda module, given, x: x.roll(by, 3))
    return step


STEPS = {
    "callable object": Shift,
    "bound method": lambda by: Shift(by).apply,
    "forward hook": with_a_hook,
    "keyword default": lambda by: lambda x, *, by=by: x.roll(by, 3),
    "torchscript": lambda by: torch.jit.script(Scaled(1 - by)),
    "variable": lambda by: lambda x: x.roll(int(os.environ["GAIN"]), 3),
    "file": lambda by: lambda x: x.roll(int(Path("gain").with_suffix(".txt").read_text()), 3),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_step_that_a_model_takes_only_under_attack(done, step):
    def measure(out):
        model = Rarely(step(int(os.environ["GAIN"])))
        options = {"dataset": "digits", "preset": "smoke", "attack": "fgsm", "quiet": True}
        return bench.evaluate(model, images=100, eps=0.1, out=out, **options)

    check_reuse(done, measure, write_setting)


def test_other_attacks_on_a_model_go_when_what_it_reads_changes():
    options = {"dataset": "digits", "preset": "smoke", "images": 20, "eps": 0.1, "quiet": True}
    for value, attack in enumerate(["fgsm", "bim"]):
        write_setting(value)
        bench.evaluate(Rarely(STEPS["variable"](0)), attack=attack, **options)
    assert sorted(bench.results().attack) == ["bim", "clean", "worst-case"]


def test_other_attacks_go_when_a_preprocessor_changes_and_the_weights_do_not():
    Path("front.py").write_text(
        f"{HEAD}class Roll(bench.Preprocessor):\n"
        f" def forward(self, x): return x.roll({READS['variable']}, 3)\n"
        "class Front(bench.Vanilla):\n def make_preprocessor(self, task): return Roll()"
    )
    for value, attack in enumerate(["fgsm", "bim"]):
        write_setting(value)
        run("runs", "front.py:Front", attack=attack, **SMALL)
    assert sorted(bench.results().attack) == ["bim", "clean", "worst-case"]
    bench.load_ensemble("Front", defense="front.py:Front")
    write_setting(0)
    with pytest.warns(UserWarning, match="not known to be"):
        bench.load_ensemble("Front", defense="front.py:Front")


def test_two_plug_ins_that_share_a_cached_reader(done):
    late_defense(READS["cached reader"])
    with Path("late.py").open("a") as file:
        file.write("class Later(Late): pass")

    def measure(out):
        return run(out, ["late.py:Late", "late.py:Later"], attack="clean", **SMALL)

    check_reuse(done, measure, write_setting)


def test_a_model_with_a_generator_of_its_own_is_measured_again(done):
    class Noisy(nn.Sequential):
        def forward(self, x):
            return super().forward(x + random.Random().random() / 10)

    for _ in range(2):
        done.clear()
        bench.evaluate(Noisy(network()), dataset="digits", attack="clean", images=20, quiet=True)
        assert done


class Dimming(bench.Defense):
    def transform(self, batch):
        return batch.x * (1 - 0.9 * self.amount())


class KeywordOnly(Dimming):
    def __init__(self, *, by):
        self.by = by

    def amount(self):
        return self.by


class InSlots(KeywordOnly):
    __slots__ = ("by",)


class InAClosure(Dimming):
    def __init__(self, by=0):
        self.amount = lambda: by


@dataclass(frozen=True)
class WithInitVar(Dimming):
    by: InitVar[int] = 0

    def __post_init__(self, by):
        object.__setattr__(self, "held", torch.tensor(by))

    def amount(self):
        return self.held


class OnOurs(bench.GaussianNoise):
    def __init__(self, by):
        super().__init__()
        self.by = by

    def transform(self, batch):
        return super().transform(batch) * (1 - 0.9 * self.by)


@pytest.mark.parametrize("cls", [KeywordOnly, InSlots, InAClosure, WithInitVar, OnOurs])
def test_a_constructors_arguments_count_and_each_keeps_its_row(done, cls):
    def measure(out):
        return run(out, cls(by=int(os.environ["GAIN"])), attack="clean", **SMALL)

    check_reuse(done, measure, write_setting)
    assert len(bench.results()) == 2


class Stepping(bench.Attack):
    def __init__(self, share):
        self.share = share

    def run(self, problem):
        x = problem.x.clone().requires_grad_()
        nn.functional.cross_entropy(problem.model(x), problem.y).backward()
        return (problem.x + self.share * problem.eps * x.grad.sign()).clamp(0, 1)


def test_a_worker_gets_an_attacks_arguments_and_records_what_a_defense_reads():
    measure = late_defense(READS["variable"])
    write_setting(0)
    frame = measure("runs", attack=[Stepping(1.0), "fgsm"], workers=2)
    write_setting(1)
    assert outcome(frame)[:1] != outcome(measure("runs")) == outcome(measure("empty"))
    assert row(frame, "Stepping").accuracy == row(frame, "fgsm").accuracy
    assert row(frame, "Stepping").accuracy < row(frame, "clean").accuracy


def test_a_class_that_needs_arguments_is_refused():
    with pytest.raises(bench.InputError, match=re.escape("Stepping.__init__ needs arguments")):
        run("runs", attack=Stepping)
