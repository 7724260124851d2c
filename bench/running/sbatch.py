"""Slurm's commands: the options of a job, and submitting, listing and cancelling jobs."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import torch

from bench.errors import BenchError, InputError

# Each group's options exclude one another.
MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
CPUS = ("cpus-per-task", "cpus-per-gpu")
GPUS = ("gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")

# A job is one process that writes where we look, and that submitit can signal and requeue.
RESERVED = (
    *("array", "chdir", "clusters", "error", "no-requeue", "nodes", "ntasks", "ntasks-per-node"),
    *("open-mode", "output", "parsable", "quiet", "signal", "test-only", "wait", "wrap"),
)
# The other options' variables are SBATCH_ and the option's name.
VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}


def job_options(
    typed: Mapping[str, str], device: str | None
) -> tuple[dict[str, str], torch.device]:
    """Return sbatch's long options and a job's device. This machine's devices do not count.

    `--slurm` comes first, then the user's SBATCH_ variables, then our defaults.
    """
    options = {"job-name": "fdt-bench"} | {_key(key): _value(key, typed[key]) for key in typed}
    has_gpu = "gpu" in options.get("gres", "") or any(key.startswith("gpus") for key in options)
    kind = ("cuda" if has_gpu else "cpu") if device is None else device.strip().lower()
    if kind not in ("cpu", "cuda", "cuda:0"):
        raise InputError(
            f"Slurm chooses each job's GPU, so --device is cpu or cuda, and not '{device}'. "
            "--workers says how many jobs run at once."
        )
    on_gpu = kind != "cpu"
    defaults = {("time",): "240", MEMORY: "16G", CPUS if on_gpu else CPUS[:1]: "4"}
    if on_gpu and not has_gpu:
        defaults[GPUS] = "gpu:1"
        if "gres" in options:
            options["gres"] += ",gpu:1"
    for group, default in defaults.items():
        if options.keys().isdisjoint(group):
            inherited = {key: text for key in group if (text := os.environ.get(_variable(key)))}
            options |= {key: _value(key, inherited[key]) for key in inherited} or {
                group[0]: default
            }
    if options.keys() >= set(CPUS):
        raise InputError("Slurm takes cpus-per-task, or in a GPU's job cpus-per-gpu, and not both.")
    for key in options.keys() & CPUS:
        if not re.fullmatch(r"[1-9][0-9]*", options[key]):
            raise InputError(f"--slurm {key} takes a whole number, and not '{options[key]}'.")
    return options, torch.device("cuda:0" if on_gpu else "cpu")


def _variable(option: str) -> str:
    return f"SBATCH_{VARIABLES.get(option, option)}".upper().replace("-", "_")


def _key(typed: str) -> str:
    key = typed.lower().replace("_", "-").removeprefix("--")
    if not re.fullmatch(r"[a-z][a-z0-9-]+", key):
        raise InputError(f"--slurm takes sbatch's long options, such as partition; not {typed!r}.")
    if key in RESERVED:
        raise InputError(f"--slurm {key} cannot be set: the launcher depends on it.")
    return key


def _value(key: str, value: str) -> str:
    # submitit quotes the rest, but a line break would end the #SBATCH comment, and sbatch
    # reads a backslash as an escape even between quotes.
    if not value.isprintable() or "\\" in value:
        raise InputError(f"--slurm {key} cannot hold a line break, a tab or a backslash.")
    return value


COMMANDS = ("sbatch", "srun", "squeue", "scancel")
KEPT_VARIABLES = ("SLURM_CONF", "SBATCH_", "SUBMITIT_PREEMPT_SIGNAL")
MAX_REQUEUES = 100
SECONDS_TO_ANSWER = 60


class RefusedError(BenchError):
    """sbatch did not take a job."""


@dataclass(frozen=True)
class JobStatus:
    state: str
    reason: str = "None"


@dataclass(frozen=True)
class Cluster:
    options: Mapping[str, str]

    @property
    def threads(self) -> int:
        """A job computes on one GPU."""
        return int(self.options.get("cpus-per-task") or self.options["cpus-per-gpu"])

    def check(self) -> None:
        if find_spec("submitit") is None:
            raise InputError("--launcher slurm needs submitit: pip install '.[slurm]'")
        if missing := [command for command in COMMANDS if shutil.which(command) is None]:
            raise InputError(
                f"--launcher slurm needs Slurm's {missing[0]}, which is not on the PATH. "
                "Run it on the cluster's login node, or use --workers on this machine."
            )

    def submit(self, task: Callable[[], None], folder: Path) -> str:
        import submitit
        from submitit.core.utils import FailedJobError

        # With -P, an attacks.py in the user's folder does not hide our package.
        python = f"{shlex.quote(sys.executable)} -P"
        executor = submitit.SlurmExecutor(folder, max_num_timeout=MAX_REQUEUES, python=python)
        executor.update_parameters(
            job_name=None,  # submitit's own would come after ours, and win.
            wckey=None,
            stderr_to_stdout=True,
            # Some releases of srun do not inherit this from sbatch.
            srun_args=[f"--cpus-per-task={self.threads}"] * ("cpus-per-task" in self.options),
            additional_parameters={"requeue": True}
            | {key: value or True for key, value in self.options.items()},
        )
        try:
            with self._environment(), redirect_stderr(StringIO()):  # The error repeats it.
                return str(executor.submit(task).job_id)
        except FailedJobError as error:
            raise RefusedError(f"Slurm refused a job: {str(error).strip()}") from error

    def statuses(self) -> dict[str, JobStatus] | None:
        """List this user's recent jobs, or return None if Slurm does not answer."""
        listing = self._ask(
            "squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i|%T|%r"
        )
        if listing is None:
            return None
        rows = (line.strip().split("|", 2) for line in listing.splitlines())
        return {row[0]: JobStatus(*row[1:]) for row in rows if len(row) == 3}

    def cancel(self, ids: Sequence[str]) -> bool:
        return self._ask("scancel", *ids) is not None

    def _ask(self, *command: str) -> str | None:
        with self._environment(), suppress(subprocess.SubprocessError):
            return subprocess.run(
                command, capture_output=True, text=True, check=True, timeout=SECONDS_TO_ANSWER
            ).stdout
        return None

    @contextmanager
    def _environment(self) -> Iterator[None]:
        """Hide the variables that would override our options, or filter our jobs out of a list.

        submitit hides those of a job that this command may itself be running in.
        """
        from submitit.helpers import clean_env

        decided = {_variable(key) for key in (*self.options, *RESERVED, *MEMORY, *CPUS, *GPUS)}
        kept = {n: text for n, text in os.environ.items() if n.startswith(KEPT_VARIABLES)}
        with clean_env([name for name in os.environ if name.startswith(("SQUEUE_", "SCANCEL_"))]):
            os.environ.update({name: kept[name] for name in kept.keys() - decided})
            yield
