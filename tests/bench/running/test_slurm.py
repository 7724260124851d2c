"""The Slurm launcher against a cluster in this process. tests/slurm has a real one."""

import os
import pickle
import re
import shutil
import signal
import sys
from io import StringIO
from unittest.mock import Mock

import pytest
import torch
from rich.console import Console

from bench.config.request import Placement
from bench.errors import InputError
from bench.pipeline import Pipeline
from bench.running import slurm as slurm_launcher
from bench.running.launcher import Event
from bench.running.sbatch import Cluster, JobStatus, RefusedError, job_options
from bench.running.slurm import Journal, Polling, Slurm
from bench.store.cache import Store
from tests.bench.running.toys import Toy, contents, failures, recording_reporter
from tests.bench.support import CPU, plan


class FakeCluster:
    """Runs one job each time that it is asked. `fates` end the first jobs early, in this state."""

    def __init__(self, fates=(), limit=99):
        self.threads = torch.get_num_threads()
        self.fates, self.limit = list(fates), limit
        self.waiting, self.states, self.cancelled, self.most = {}, {}, [], 0

    def submit(self, task, folder):
        if len(self.waiting) >= self.limit:
            raise RefusedError("too many jobs")
        name = str(len(self.states) + 1)
        self.waiting[name], self.states[name] = pickle.dumps(task), JobStatus("PENDING")
        self.most = max(self.most, len(self.waiting))
        (folder / "log.out").touch()
        return name

    def statuses(self):
        for name in list(self.waiting)[:1]:
            task = pickle.loads(self.waiting.pop(name))
            if self.fates:
                Journal(task.journal).append(Event(kind="started", key=task.remote.units.keys[0]))
                self.states[name] = JobStatus(self.fates.pop(0))
            else:
                task()
                self.states[name] = JobStatus("COMPLETED")
        return self.states

    def cancel(self, ids):
        self.cancelled += ids
        return True


def slurm_on(cluster, at_once=2):
    return Slurm(cluster, CPU, at_once, polling=Polling(0, 0, 0))


def launch(units, cluster, root, at_once=2):
    return slurm_on(cluster, at_once).launch(units, Store(root), recording_reporter()[0])


@pytest.fixture
def one_job_for_all(monkeypatch):
    monkeypatch.setattr(slurm_launcher, "job_of", lambda unit: "all")


def test_jobs_give_what_one_process_does_and_an_ensembles_attacks_share_one(tmp_path):
    evaluations = [plan("fdt-hybrid", attacks="fgsm,mora")]
    local, job = (
        Pipeline(Placement(out=tmp_path / name, device="cpu"), Console(quiet=True))
        for name in ("local", "slurm")
    )
    job.launcher = slurm_on(cluster := FakeCluster())
    assert len(job.execute(evaluations).records.results) >= 3
    local.execute(evaluations)
    assert contents(tmp_path / "slurm") == contents(tmp_path / "local")
    assert len(cluster.states) == 1 + 1 + 3 + 1  # The surrogate, x′, the members, the attacks.
    assert (cluster.most, cluster.cancelled) == (2, [])


def test_a_failed_unit_stops_only_those_that_need_it(tmp_path, one_job_for_all):
    units = [bad := Toy("bad", fate="fails"), Toy("lost", (bad,)), Toy("other")]
    assert failures(launch(units, FakeCluster(), tmp_path)) == {"bad": "as asked", "other": None}


def test_a_job_out_of_memory_fails_the_unit_that_it_was_on(tmp_path, one_job_for_all):
    ends = failures(launch([Toy("big"), Toy("next")], FakeCluster(["OUT_OF_MEMORY"]), tmp_path))
    assert "job 1 ended as OUT_OF_MEMORY" in ends["big"]
    assert ends["next"] is None


def test_a_cancelled_job_does_not_come_back(tmp_path, one_job_for_all):
    ends = list(launch([Toy("a"), Toy("b")], cluster := FakeCluster(["CANCELLED"]), tmp_path))
    assert ["CANCELLED" in end.failure for end in ends] == [True, True]
    assert len(cluster.states) == 1


@pytest.mark.parametrize(("times", "succeeds"), [(3, True), (4, False)])
def test_a_job_that_slurm_ends_without_a_requeue_is_submitted_again(tmp_path, times, succeeds):
    (end,) = launch([Toy("a")], FakeCluster(["PREEMPTED"] * times), tmp_path)
    assert (end.failure is None) == succeeds


def test_a_job_whose_requeue_fails_is_submitted_again_and_blames_no_unit(tmp_path, monkeypatch):
    class Left(BaseException):
        pass

    class Impatient(FakeCluster):
        def statuses(self):
            try:
                return super().statuses()
            except Left:
                self.states["1"] = JobStatus("FAILED")
                return self.states

    def requeue(*_):
        monkeypatch.undo()
        monkeypatch.setattr(os, "_exit", Mock(side_effect=Left))
        raise RuntimeError("scontrol timed out")

    monkeypatch.setattr(Toy, "run", lambda *_: signal.raise_signal(signal.SIGUSR2))
    before = signal.signal(signal.SIGUSR2, requeue)
    try:
        assert failures(launch([Toy("a")], cluster := Impatient(), tmp_path)) == {"a": None}
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert len(cluster.states) == 2


def test_a_limit_on_jobs_slows_the_run_and_a_first_refusal_ends_it(tmp_path):
    units = [Toy(name) for name in "abcd"]
    with pytest.raises(RefusedError):
        list(launch(units, FakeCluster(limit=0), tmp_path))
    ends = launch(units, FakeCluster(limit=1), tmp_path, at_once=4)
    assert failures(ends) == dict.fromkeys("abcd")


def test_stopping_cancels_the_jobs_that_are_left(tmp_path):
    ends = launch([Toy(name) for name in "abc"], cluster := FakeCluster(), tmp_path, at_once=3)
    next(ends)
    ends.close()
    assert cluster.cancelled == ["2", "3"]


def test_a_full_disk_stops_the_run(tmp_path):
    with pytest.raises(OSError, match="No space left"):
        list(launch([Toy("a", fate="full disk"), Toy("b")], cluster := FakeCluster(), tmp_path))
    assert "2" in cluster.cancelled


def test_a_journal_is_read_by_whole_lines(tmp_path):
    journal, line = Journal(tmp_path / "events"), Event(kind="said", text="é\n").line()
    journal.path.write_bytes(line[:9])
    assert journal.news() == []
    journal.path.write_bytes(line + line)
    assert [event.text for event in journal.news()] == ["é\n", "é\n"]
    assert journal.news() == []


@pytest.mark.parametrize(
    ("typed", "device", "kind", "gres"),
    [
        ({}, None, "cpu", None),
        ({}, "cuda", "cuda", "gpu:1"),
        ({"gres": "gpu:a100:1"}, None, "cuda", "gpu:a100:1"),
        ({"gres": "tmpfs:9G"}, "cuda", "cuda", "tmpfs:9G,gpu:1"),
        ({"gpus_per_node": "1"}, "cuda", "cuda", None),
    ],
)
def test_jobs_ask_for_a_gpu_once(typed, device, kind, gres):
    options, chosen = job_options(typed, device)
    assert (chosen.type, options.get("gres")) == (kind, gres)


def test_the_users_memory_replaces_ours():
    assert "mem" not in job_options({"--Mem_Per_CPU": "2G"}, None)[0]


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Put Slurm's commands on the PATH as scripts that save their environment."""
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun", "squeue", "scancel"):
        script = '#!/bin/sh\nenv > "$0.env"\necho Submitted batch job 7\n'
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return lambda name: (tmp_path / f"{name}.env").read_text()


def submitted(folder, typed, device=None):
    Cluster(job_options(typed, device)[0]).submit(print, folder / "job")
    return (folder / "job" / "7_submission.sh").read_text()


@pytest.mark.usefixtures("commands")
def test_a_job_has_one_name_and_one_count_of_cpus(tmp_path):
    script = submitted(tmp_path, {"cpus_per_gpu": "6"}, "cuda")
    assert re.findall("--job-name=(.*)", script) == ["fdt-bench"]
    assert re.findall(r"--cpus\S*", script) == ["--cpus-per-gpu=6"]


def test_our_options_beat_sbatch_variables_which_beat_our_defaults(commands, tmp_path, monkeypatch):
    beaten = {"PARTITION": "cpu", "JOB_NAME": "x", "OUTPUT": "x", "ARRAY_INX": "1-9", "WAIT": "1"}
    defaults = {"TIMELIMIT": "30", "MEM_PER_CPU": "1G", "GRES": "gpu:a100:1"}
    for name, value in (beaten | defaults | {"ACCOUNT": "lab"}).items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    before = dict(os.environ)
    lines = set(re.findall("#SBATCH --(.*)", submitted(tmp_path, {"partition": "gpu"}, "cuda")))
    assert lines >= {"partition=gpu", "time=30", "mem-per-cpu=1G", "gres=gpu:a100:1"}
    assert "mem=16G" not in lines
    assert re.findall("^SBATCH_.*", commands("sbatch"), re.MULTILINE) == ["SBATCH_ACCOUNT=lab"]
    assert os.environ == before


def test_no_variable_hides_our_jobs_from_squeue_or_scancel(commands, monkeypatch):
    for name in ("SLURM_CLUSTERS", "SQUEUE_PARTITION", "SCANCEL_STATE", "SLURM_CONF"):
        monkeypatch.setenv(name, "chosen")
    Cluster({}).statuses()
    Cluster({}).cancel(["7"])
    for name in ("squeue", "scancel"):
        assert re.findall("(.*)=chosen", commands(name)) == ["SLURM_CONF"]


ON_SLURM = Placement(launcher="slurm")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"slurm": {"comment": "a\necho b"}}, "line break"),
        ({"slurm": {"a\necho b": "c"}}, "long options"),
        ({"slurm": {"p": "gpu"}}, "long options"),
        ({"slurm": {"output": "x"}}, "cannot be set"),
        ({"slurm": {"cpus-per-task": "many"}}, "whole number"),
        ({"slurm": {"cpus-per-gpu": "2"}}, "in a GPU's job"),
        ({"slurm": {"cpus-per-gpu": "2", "cpus-per-task": "2"}, "device": "cuda"}, "not both"),
        ({"device": "cuda:0,cuda:1"}, "cpu or cuda"),
        ({}, "needs Slurm's sbatch"),
    ],
)
def test_bad_flags_are_refused(monkeypatch, flags, cause):
    pytest.importorskip("submitit")
    monkeypatch.setattr(shutil, "which", lambda command: None)
    with pytest.raises(InputError, match=cause):
        Pipeline(ON_SLURM.model_copy(update=flags), Console())


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(InputError, match=r"pip install '\.\[slurm\]'"):
        Pipeline(ON_SLURM, Console())


def test_a_login_node_needs_no_gpu(monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setattr(shutil, "which", lambda command: command)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    job = Pipeline(Placement(launcher="slurm", device="cuda"), Console(file=StringIO()))
    assert job.choose_preset(None).name == "paper"
