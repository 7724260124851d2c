"""Each benchmark times our path beside a baseline, turn by turn, and reports the ratio."""

import json
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch

from bench.devices.choice import find_device
from bench.devices.provenance import provenance

RECORDS = Path(__file__).parent / "records"
measured = {}


@pytest.fixture(scope="session")
def device():
    return find_device(None)


@pytest.fixture
def apart():
    """Call a function in the baseline's own process, which our allocator settings do not reach."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()


@pytest.fixture
def record(benchmark, request):
    def keep(**figures):
        benchmark.extra_info.update(figures)
        measured[request.node.name.removeprefix("test_")] = figures

    return keep


@pytest.fixture
def compare(benchmark, device, record):
    """`baseline` and `ours` each return how much work they did, in the same unit."""

    def timed(work, rates):
        started = time.perf_counter()
        amount = work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        rates.append(amount / (time.perf_counter() - started))

    def run(baseline, ours, *, rounds, unit, notes=dict):
        theirs, mine = [], []
        benchmark.pedantic(
            lambda: timed(ours, mine), setup=lambda: timed(baseline, theirs), rounds=rounds
        )
        rates = {"baseline": statistics.median(theirs), "ours": statistics.median(mine)}
        rates["ratio"] = rates["ours"] / rates["baseline"]
        entry = {name: float(f"{value:.3g}") for name, value in rates.items()}
        record(**entry, unit=f"{unit}/s", rounds=rounds, **notes())

    return run


def pytest_terminal_summary(terminalreporter):
    if not measured:
        return
    device = find_device(None)
    terminalreporter.section("ours against the baseline")
    for name, entry in measured.items():
        ratio = "{ratio:6.2f}×  {ours} against {baseline} {unit}"
        terminalreporter.line(f"{name:44}{ratio.format(**entry) if 'ratio' in entry else entry}")
        if "profile" in entry:
            shares = (f"{part} {share:.0%}" for part, share in entry["profile"].items())
            terminalreporter.line(" " * 52 + ", ".join(shares))
    path = RECORDS / f"{device.type}.json"
    earlier = json.loads(path.read_text()) if path.exists() else {}
    made = provenance(device)
    where = {"hardware": made.hardware, "torch": made.versions["torch"]}
    records = earlier | {name: entry | where for name, entry in measured.items()}
    RECORDS.mkdir(exist_ok=True)
    path.write_text(json.dumps(records, indent=1) + "\n")
