"""`--launcher slurm` on a real one-node Slurm, which one_node.sh starts and stops."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from bench.running.sbatch import Cluster
from tests.bench.running.toys import contents

SCRIPT = Path(__file__).with_name("one_node.sh")
PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
FOUND = all(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in PROGRAMS)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not FOUND, reason="needs Debian's slurm-wlm and munge"),
]

PLUGIN = """
import posix, sys, time
import bench

class Held(bench.Defense):
    '''In a job, it waits in its second epoch until Slurm has restarted it twice.'''

    def plan_epoch(self, epoch):
        if "submitit" in sys.argv[0]:  # The command itself makes a short trial of a plug-in.
            with open("epochs", "a") as file:
                print(epoch.number, file=file)
            # The store would notice a read of `os.environ`, and count each restart as an edit.
            while epoch.number == 1 and posix.environ.get(b"SLURM_RESTART_COUNT") != b"2":
                time.sleep(0.1)
        return super().plan_epoch(epoch)

class Broken(bench.Defense):
    def loss(self, members, batch):
        raise ValueError("as asked")
"""
TINY = "--preset smoke --attack fgsm --members 1 --device cpu"
ON_SLURM = "--launcher slurm --slurm cpus_per_task=1"


@pytest.fixture(scope="module", autouse=True)
def cluster():
    pytest.importorskip("submitit")
    # Not under pytest's folder, which is too deep for the path of a socket.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("OMP_NUM_THREADS", "1")
        try:
            subprocess.run([SCRIPT, "start", folder], check=True)
            yield
        finally:
            subprocess.run([SCRIPT, "stop", folder], check=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(PLUGIN)
    monkeypatch.chdir(tmp_path)


@contextmanager
def bench(flags, *more, **variables):
    words = [sys.executable, "-m", "bench", "run", *TINY.split(), *flags.split(), *more]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, env=os.environ | variables, **streams) as command:
        try:
            yield command
        finally:
            command.terminate()


def ending(command):
    text = command.communicate(timeout=600)[0]
    assert "Traceback" not in text, text
    return command.returncode, text


def ask(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def epochs():
    return Path("epochs").read_text().split() if Path("epochs").exists() else []


def test_a_job_outlasts_preemption_and_its_time_limit_and_a_failure_stops_no_other():
    def restarted(times):
        wait_until(lambda: ask("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
        ask("scontrol", "update", f"JobId={job}", "StartTime=now")  # Slurm would wait a while.
        wait_until(lambda: len(epochs()) == 2 + times)

    comment = """it's "text": $(touch ran) `touch ran`; # --hold"""
    flags = f"{ON_SLURM} --workers 1 --defense mine.py:Held,mine.py:Broken"
    with bench(flags, "--slurm", f"comment={comment}", "--out", "my runs") as command:
        wait_until(lambda: len(epochs()) == 2)
        job = ask("squeue", "-h", "-o", "%i")
        assert ask("squeue", "-h", "-o", "%k") == comment

        ask("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
        restarted(1)
        # Past the warning that submitit asks for, 90 seconds before the end.
        ask("scontrol", "update", f"JobId={job}", "TimeLimit=2")
        wait_until(lambda: ask("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
        ask("scontrol", "update", f"JobId={job}", "TimeLimit=60")
        restarted(2)
        code, text = ending(command)

    assert epochs() == ["0", "1", "1", "1"]
    assert text.count(f"Slurm job {job} was requeued") == 2
    assert code == 1
    assert "1 unit failed" in text
    assert "train Broken, member 1, seed 0: ValueError: as asked" in text
    assert not Path("ran").exists()
    with bench("--defense mine.py:Held --out here") as command:
        assert ending(command)[0] == 0
    assert contents(Path("my runs")) == contents(Path("here")) != {}


def test_ctrl_c_cancels_the_jobs_whatever_the_users_shell_sets():
    with bench(f"{ON_SLURM} --defense mine.py:Held", SCANCEL_PARTITION="urgent") as command:
        wait_until(lambda: len(epochs()) == 2)
        command.send_signal(signal.SIGINT)
        code, text = ending(command)
    assert code == 130
    assert "Cancelled the Slurm jobs" in text
    wait_until(lambda: ask("squeue", "-h") == "")


def test_the_manuals_line_cancels_the_jobs_of_a_killed_command():
    manual = (Path(__file__).parents[2] / "docs/clusters.md").read_text("utf-8")
    (line,) = re.findall("`(scancel --[^`]*)`", manual)
    flags = f"{ON_SLURM} --defense mine.py:Held --slurm partition=main"
    variables = {"PARTITION": "nowhere", "JOB_NAME": "x", "WAIT": "1", "MEM_PER_CPU": "1G"}
    with bench(flags, **{f"SBATCH_{name}": text for name, text in variables.items()}) as command:
        wait_until(lambda: len(epochs()) == 2 or command.poll() is not None)
        command.kill()
    assert ask("squeue", "-h", "-o", "%j %P %m %T") == "fdt-bench main 1G RUNNING"
    ask(*line.split())
    wait_until(lambda: ask("squeue", "-h") == "")


def test_a_live_job_is_listed_whatever_filters_the_users_shell_sets(monkeypatch):
    job = ask("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true")
    for name in ("SQUEUE_PARTITION", "SQUEUE_NAMES", "SLURM_CLUSTERS"):
        monkeypatch.setenv(name, "urgent")
    assert Cluster({}).statuses()[job].state == "PENDING"
    assert Cluster({}).cancel([job])
    assert Cluster({}).statuses()[job].state == "CANCELLED"


def test_slurm_says_why_it_refuses_a_job():
    with bench(f"{ON_SLURM} --slurm partition=nowhere") as command:
        code, text = ending(command)
    assert code == 1
    assert text.count("invalid partition specified: nowhere") == 1
