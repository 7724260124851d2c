"""With real commands in one store: the gate checks what was measured last, cached or not."""

import shutil
from pathlib import Path

import pytest

import bench
from tests.bench.gate.nearest_mean import EVAL, OURS, write_models

pytestmark = pytest.mark.usefixtures("no_report")

ATTACK = """
import sys, bench
class Mine(bench.Attack):
    def run(self, problem):
        BODY
"""


@pytest.fixture(autouse=True)
def models(cli):
    write_models()


def test_a_rollback_to_cached_weights_is_checked(cli):
    shutil.copy("model.pt", "strong.pt")
    for weights in ("weak.pt", "strong.pt"):
        shutil.copy(weights, "model.pt")
        cli(OURS)
    cli("check b.json --update")
    for weights, code in (("weak.pt", 1), ("strong.pt", 0)):
        shutil.copy(weights, "model.pt")
        cli(OURS)
        assert ("Accuracy fell" in cli("check b.json", code).out) == bool(code)


def test_a_candidate_that_takes_the_gated_label_is_checked(cli):
    cli(OURS.replace("model.pt", "weak.pt").replace("ours", "candidate"))
    cli(OURS)
    cli("check b.json --update")
    shutil.copy("weak.pt", "model.pt")
    cli(OURS)
    assert "FAIL ours, clean: Accuracy fell" in cli("check b.json", 1).out


def test_other_settings_or_another_shape_under_the_label_are_not_passed_over(cli):
    run = "run --defense vanilla --preset smoke --attack clean --members"
    cli(f"{run} 1")
    cli("check b.json --update")
    cli(f"{run} 1 --set train.lr=1e-9")
    assert "train.lr=1e-09, clean: Accuracy fell" in cli("check b.json", 1).out
    cli(f"{run} 1")
    cli("check b.json")
    cli(f"{run} 1 --rule logits")
    assert "last measured with rule=logits" in cli("check b.json", 1).out


@pytest.mark.parametrize("body", ["raise ValueError('no')", "sys.exit()"])
def test_a_failed_attack_leaves_no_earlier_result_to_pass(cli, body):
    line = f"{EVAL} --name ours --attack mine.py:Mine"
    Path("mine.py").write_text(ATTACK.replace("BODY", "return problem.x"))
    cli(line)
    cli("check b.json --update")
    Path("mine.py").write_text(ATTACK.replace("BODY", body))
    cli(line, 1)
    assert "failed or was stopped" in cli("check b.json", 1).out
    assert "none was written" in cli("check b.json --update", 2).err


@pytest.mark.parametrize("name", ["--name ours", ""])
def test_a_command_that_fails_before_any_work_fails_the_gate_until_it_succeeds(cli, name):
    line = f"{EVAL} --attack clean {name}"
    cli(line)
    cli("check b.json --update")
    with pytest.raises(bench.InputError):
        bench.evaluate("mistyp\udce9d.pt", dataset="digits", name="another")
    cli("check b.json")
    Path("model.pt").rename("away.pt")
    cli(line, 2)
    assert "failed or was stopped" in cli("check b.json", 1).out
    Path("away.pt").rename("model.pt")
    cli(line)
    cli("check b.json")


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("sys.exit()", "run --preset smoke --defense quits.py:Quits"),
        ("sys.exit(0)", "list --defense quits.py:Quits"),
        ("def make(): sys.exit()", "eval quits.py:make --dataset digits --preset smoke"),
        ("def net(*_): sys.exit()", "run --preset smoke --arch quits.py:net"),
        ("class Quits(bench.Defense): loss = lambda *_: sys.exit()", "conform quits.py:Quits"),
    ],
)
def test_an_exit_in_a_plugin_is_a_failure_that_names_its_line(cli, code, line):
    Path("quits.py").write_text(f"import sys, bench\n{code}\n")
    ended = cli(line, 1)
    assert "quits.py, line 2, ended the program with sys.exit(" in ended.err + ended.out


def test_an_exit_in_one_defense_spares_the_others_and_the_caller():
    class Quits(bench.Defense):
        def loss(self, members, batch):
            raise SystemExit

    with pytest.raises(bench.BenchError, match=r"sys\.exit"):
        bench.run([Quits, "vanilla"], preset="smoke", attack="clean", members=1, quiet=True)
    assert list(bench.results().label) == ["vanilla"]
