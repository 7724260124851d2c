"""From the flags that place work to a launcher. All of them are checked here, before any work."""

from itertools import cycle, islice

import torch

from bench.config import names
from bench.config.placement import Placement
from bench.errors import InputError
from bench.running.devices import find_device
from bench.running.launcher import InProcess, Launcher
from bench.running.slurm.launcher import Slurm
from bench.running.workers import Workers

MAX_WORKERS = 256


def choose_launcher(placement: Placement) -> Launcher:
    workers = placement.workers
    if workers is not None and not (isinstance(workers, int) and 1 <= workers <= MAX_WORKERS):
        raise InputError(f"--workers takes a number from 1 to {MAX_WORKERS}, and not {workers!r}.")
    if names.match(placement.launcher, ["local", "slurm"], "launcher") == "slurm":
        return Slurm.of(placement)
    if placement.slurm:
        raise InputError("--slurm sets options of cluster jobs, so it needs --launcher slurm.")
    devices = _devices(placement.device)
    workers = workers or len(devices)
    if workers < len(devices):
        raise InputError(f"--workers {workers} would leave some of {len(devices)} devices idle.")
    if workers == 1:
        return InProcess(devices[0], placement.compile)
    threads = max(1, torch.get_num_threads() // workers)
    return Workers(tuple(islice(cycle(devices), workers)), threads, placement.compile)


def _devices(typed: str | None) -> list[torch.device]:
    if typed is None:
        return [find_device(None)]
    devices = [find_device(name) for name in typed.replace(",", " ").split() or [typed]]
    if len(set(devices)) < len(devices):
        raise InputError(f"--device {typed} names a device twice. To share one, use --workers.")
    if len({device.type for device in devices}) > 1:
        raise InputError(
            f"--device {typed} mixes a CPU with a GPU, so results would depend on which was free."
        )
    return devices
