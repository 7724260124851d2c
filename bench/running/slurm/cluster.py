"""The three things that we ask of Slurm: submit a job, list the jobs, cancel some."""

import os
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

from bench.errors import BenchError, InputError

COMMANDS = ("sbatch", "srun", "squeue", "scancel")
USER_VARIABLES = ("SLURM_CONF", "SBATCH_", "SUBMITIT_PREEMPT_SIGNAL")
MAX_REQUEUES = 100
SECONDS_TO_ANSWER = 60


class RefusedError(BenchError):
    """sbatch did not take a job."""


@dataclass(frozen=True)
class Status:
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

    def statuses(self) -> dict[str, Status] | None:
        """Of this user's recent jobs, or None if Slurm does not answer. It needs no accounting."""
        listing = _ask("squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i|%T|%r")
        if listing is None:
            return None
        rows = (line.strip().split("|", 2) for line in listing.splitlines())
        return {row[0]: Status(*row[1:]) for row in rows if len(row) == 3}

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
