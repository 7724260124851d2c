"""Choosing the device, and checking that torch can run on it."""

import re
from collections.abc import Callable

import torch

from bench.errors import InputError, first_line

CPU = torch.device("cpu")


def find_device(name: str | None, log: Callable[[str], None] = print) -> torch.device:
    """Without a name, choose the first GPU if it works. Otherwise say why, and use the CPU."""
    if name is None:
        try:
            return find_device("cuda" if torch.cuda.device_count() else "cpu")
        except InputError as error:
            log(f"{error} Going on with the CPU.")
            return CPU
    kind, _, index = name.strip().lower().partition(":")
    if kind == "cpu" and not index:
        return CPU
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"Unknown device '{name}'. Use cpu, cuda or cuda:N.")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"The device '{name}' is not there: torch sees {count} CUDA devices.")
    try_kernel(device := torch.device("cuda", int(index or 0)))
    return device


def try_kernel(device: torch.device) -> None:
    """Run one kernel, since torch counts a card even if its driver or this build cannot use it."""
    try:
        ones = torch.ones(1, 1, 2, 2, device=device)
        torch.conv2d(ones, ones).item()
    except RuntimeError as error:
        reason = first_line(error).rstrip(".")
        advice = ""
        if re.search("driver|kernel image|arch", reason, re.IGNORECASE):
            advice = (
                f" This torch is built for CUDA {torch.version.cuda}. A driver for CUDA 12, or a "
                "V100 or older card, needs the cu126 wheels of torch (2.14 at most) and "
                "torchvision. A Blackwell card needs cu130 or later."
            )
        raise InputError(f"torch cannot run on {device}: {reason}.{advice}") from error
