"""Slurm's commands: the options of a job, and submitting, listing and cancelling jobs."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import torch

from bench.errors import BenchError, InputError

DEFAULTS = {"job-name": "fdt-bench", "time": "240", "cpus-per-task": "4"}
DEFAULT_MEMORY = "16G"

# A job is one process that writes where we look, and that submitit can signal and requeue.
RESERVED = (
    *("array", "chdir", "clusters", "error", "no-requeue", "nodes", "ntasks", "ntasks-per-node"),
    *("open-mode", "output", "parsable", "quiet", "signal", "test-only", "wait", "wrap"),
)


def job_options(
    typed: Mapping[str, str], device: str | None
) -> tuple[dict[str, str], torch.device]:
    """sbatch's long options, and the device that a job then has. This machine's do not count."""
    options = DEFAULTS | {_key(key): _value(key, value) for key, value in typed.items()}
    if not re.fullmatch(r"[1-9][0-9]*", cpus := options["cpus-per-task"]):
        raise InputError(f"--slurm cpus-per-task takes a whole number, and not '{cpus}'.")
    if not options.keys() & {"mem", "mem-per-cpu", "mem-per-gpu"}:
        options["mem"] = DEFAULT_MEMORY
    has_gpu = "gpu" in options.get("gres", "") or any(key.startswith("gpus") for key in options)
    kind = ("cuda" if has_gpu else "cpu") if device is None else device.strip().lower()
    if kind == "cpu":
        return options, torch.device("cpu")
    if kind not in ("cuda", "cuda:0"):
        raise InputError(
            f"Slurm chooses each job's GPU, so --device is cpu or cuda, and not '{device}'. "
            "--workers says how many jobs run at once."
        )
    return options | ({} if has_gpu else {"gres": "gpu:1"}), torch.device("cuda", 0)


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
USER_VARIABLES = ("SLURM_CONF", "SBATCH_", "SUBMITIT_PREEMPT_SIGNAL")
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
            wckey=None,
            stderr_to_stdout=True,
            # Some releases of srun do not inherit this from sbatch.
            srun_args=[f"--cpus-per-task={self.options['cpus-per-task']}"],
            additional_parameters={"requeue": True}
            | {key: value or True for key, value in self.options.items()},
        )
        try:
            with _outside_any_job(), redirect_stderr(StringIO()):  # The error repeats it.
                return str(executor.submit(task).job_id)
        except FailedJobError as error:
            raise RefusedError(f"Slurm refused a job: {str(error).strip()}") from error

    def statuses(self) -> dict[str, JobStatus] | None:
        """Of this user's recent jobs, or None if Slurm does not answer. It needs no accounting."""
        listing = _ask("squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i|%T|%r")
        if listing is None:
            return None
        rows = (line.strip().split("|", 2) for line in listing.splitlines())
        return {row[0]: JobStatus(*row[1:]) for row in rows if len(row) == 3}

    def cancel(self, ids: Sequence[str]) -> bool:
        return _ask("scancel", *ids) is not None


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """This command may itself be a job, whose resources must not pass on to those it submits."""
    from submitit.helpers import clean_env

    own = {name: text for name, text in os.environ.items() if name.startswith(USER_VARIABLES)}
    with clean_env():
        os.environ.update(own)
        yield


def _ask(*command: str) -> str | None:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=SECONDS_TO_ANSWER
        ).stdout
    except subprocess.SubprocessError:
        return None
