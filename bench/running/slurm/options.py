"""What each job asks of Slurm: the user's `--slurm KEY=VALUE`, over our defaults."""

import re
from collections.abc import Mapping

import torch

from bench.errors import InputError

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
