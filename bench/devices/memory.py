"""Measuring peak memory, and keeping freed memory for reuse."""

import ctypes
import platform

import psutil
import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt's options


def keep_freed_memory() -> None:
    """Stop glibc from freeing a step's activations, which the next step would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)  # What earlier work left would count towards this one's peak.
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)


class PeakMemory:
    """The most that a GPU had allocated, or the process's largest resident size when sampled."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.process = psutil.Process()
        self.resident = 0
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def sample(self) -> None:
        if self.device.type == "cpu":
            self.resident = max(self.resident, self.process.memory_info().rss)

    @property
    def bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        return self.resident
