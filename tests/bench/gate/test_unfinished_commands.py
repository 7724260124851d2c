"""However the last command failed, the records of an earlier one do not pass for it."""

import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

import bench
from bench.store.history import Command
from reports.records.sealed import read_sealed, write_sealed
from tests.bench.gate.nearest_mean import EVAL, OURS, write_models

pytestmark = pytest.mark.usefixtures("no_report")

BENCH = [sys.executable, "-m", "bench"]
CALL = {"dataset": "digits", "arch": "net.py:net", "name": "ours", "preset": "smoke"}


@pytest.fixture(autouse=True)
def gated(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    write_models()
    cli(OURS)
    cli("check b.json --update")


def assert_fails_until_measured_again(cli):
    assert "failed or was stopped" in cli("check b.json", 1).out
    cli("check b.json --update", 2)
    cli(OURS)
    cli("check b.json")


@pytest.mark.parametrize(
    "line",
    [
        f"{OURS} --images many",
        f"{OURS} --workers 0",
        f"{OURS} --slurm partition=gpu",
        f"{OURS} --set nonsense",
        f"{OURS} --out",
        f"{EVAL} --nme ours",
        OURS.replace("eval", "evaluate"),
        f"--device cpu {OURS}",
        "eval --name=ours",
        "run absent.toml",
        "reproduce table99",
        "frontier --defense nobody",
    ],
)
def test_a_refused_command_line(cli, line):
    cli(line, 2)
    assert_fails_until_measured_again(cli)


@pytest.mark.parametrize(
    "call",
    [
        lambda: bench.evaluate("model.pt", **CALL, epsilon=0.1),
        lambda: bench.evaluate("model.pt", **CALL, eps=8),
        lambda: bench.evaluate({"weight": 1}, **CALL),
        lambda: bench.run("vanilla", device="tpu"),
        lambda: bench.run_study("table2", members=5),
        lambda: bench.frontier("adp", tries=0),
    ],
)
def test_a_refused_call(cli, call):
    with pytest.raises((TypeError, bench.InputError)):
        call()
    assert_fails_until_measured_again(cli)


def test_ctrl_c_after_the_plan_though_all_is_cached(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("bench.running.launcher.InProcess.launch", lambda *_: signal.raise_signal(2))
        cli(OURS, 130)
    assert_fails_until_measured_again(cli)


def test_a_kill_while_the_command_is_still_importing(cli):
    with subprocess.Popen([*BENCH, *shlex.split(OURS)]) as process:
        while process.poll() is None and not any(Path("runs").rglob("*.unfinished.json")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert_fails_until_measured_again(cli)


def test_a_failure_after_a_command_from_a_machine_whose_clock_is_ahead(cli):
    (path,) = Path("runs/records/commands").iterdir()
    command = read_sealed(path, Command)
    write_sealed(path, command.model_copy(update={"started": command.started + timedelta(1)}))
    cli(f"{OURS} --images 0", 2)
    assert_fails_until_measured_again(cli)


def test_commands_that_cannot_have_asked_for_the_model_change_nothing(cli):
    cli(f"{EVAL} --name another --images many", 2)
    cli(f"{OURS} --out elsewhere --images many", 2)
    cli(f"{OURS} --dry-run --images many", 2)
    cli("eval --help")
    cli("chek b.json", 2)
    cli("check b.json")
    assert not Path("elsewhere").exists()


def test_a_resumed_command_restores_the_other_models_of_its_label(cli, monkeypatch):
    run = "run --defense vanilla --preset smoke --attack clean --members 1 --seeds"
    cli(f"{run} 0,1")
    cli("check b.json --update")
    with monkeypatch.context() as patch:
        patch.setattr("bench.running.launcher.InProcess.launch", lambda *_: signal.raise_signal(2))
        cli(f"{run} 1", 130)
    assert cli("check b.json", 1).out.count("failed or was stopped") == 2
    cli(f"{run} 1")
    cli("check b.json")


def test_repeating_a_command_leaves_the_history_as_it_was(cli):
    before = {path: path.read_bytes() for path in Path("runs/records/commands").iterdir()}
    cli(OURS)
    assert {path: path.read_bytes() for path in Path("runs/records/commands").iterdir()} == before


@contextmanager
def read_only(folder):
    """Yield a function that runs a command which must obey file modes, as root does not."""
    drop = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("needs setpriv when run as root")
    words = [*(drop if os.geteuid() == 0 else []), *BENCH]
    subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    try:
        yield lambda line: subprocess.run([*words, *line.split()], capture_output=True, text=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("runs", OURS),
        ("runs/records/commands", "run --defense adp"),
        ("runs/records", f"{OURS} --out runs/../runs --images many"),
    ],
)
def test_a_read_only_store_can_be_checked_until_a_command_is_refused_there(cli, folder, line):
    with read_only(folder) as run:
        assert run("check b.json --summary before.md").returncode == 0
        refused = run(line)
        assert (refused.returncode, "Cannot write to the store" in refused.stderr) == (2, True)
        assert run("check b.json --summary after.md").returncode == 1
    assert_fails_until_measured_again(cli)


def test_a_store_that_takes_no_notes_refuses_a_cached_call(cli):
    (notes := Path("runs/records/commands")).rename("away")
    notes.touch()
    with pytest.raises(bench.InputError, match="Cannot write to the store"):
        bench.evaluate("model.pt", **CALL, attack="fgsm", images=100, eps=0.05)
    notes.unlink()
    Path("away").rename(notes)
    assert_fails_until_measured_again(cli)


def test_a_full_disk(cli):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    ended = subprocess.run([*BENCH, *OURS.split()], preexec_fn=fill, capture_output=True)
    assert b"File too large" in ended.stderr
    assert_fails_until_measured_again(cli)
