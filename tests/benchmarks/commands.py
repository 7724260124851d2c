"""A whole command in a process of its own, from the working tree or from an earlier release."""

import io
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GIGABYTE = 10**9


def check_out(revision, folder):
    """Copy the packages of a git revision into `folder`."""
    command = ["git", "archive", revision, "attacks", "bench", "defenses", "reports"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def measure(line, folder, source=ROOT):
    """Run `bench LINE` in `folder`, with the packages in `source`."""
    folder.mkdir(exist_ok=True)
    started = time.perf_counter()
    command = [sys.executable, "-m", "bench", *line.split()]
    environment = os.environ | {"PYTHONPATH": str(source)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gigabytes": round(usage.ru_maxrss * 1024 / GIGABYTE, 1),
    }
