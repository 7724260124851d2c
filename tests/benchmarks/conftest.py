"""Each benchmark times our path beside a baseline, turn by turn, and reports the ratio."""

import json
import statistics
import time
from pathlib import Path

import pytest
import torch

from bench.devices import find_device, provenance

RECORDS = Path(__file__).parent / "records"
measured = {}


@pytest.fixture(scope="session")
def device():
    return find_device(None)


@pytest.fixture
def compare(benchmark, device, request):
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
        entry |= {"unit": f"{unit}/s", "rounds": rounds, **notes()}
        benchmark.extra_info.update(entry)
        measured[request.node.name.removeprefix("test_")] = entry

    return run


def pytest_terminal_summary(terminalreporter):
    if not measured:
        return
    device = find_device(None)
    terminalreporter.section("ours against the baseline")
    for name, entry in measured.items():
        line = "{ratio:6.2f}×  {ours} against {baseline} {unit}".format(**entry)
        terminalreporter.line(f"{name:44}{line}")
    path = RECORDS / f"{device.type}.json"
    earlier = json.loads(path.read_text()) if path.exists() else {}
    made = provenance(device)
    where = {"hardware": made.hardware, "torch": made.versions["torch"]}
    records = earlier | {name: entry | where for name, entry in measured.items()}
    RECORDS.mkdir(exist_ok=True)
    path.write_text(json.dumps(records, indent=1) + "\n")
