"""What a GPU or a cluster's disk can do to a run, played on a CPU."""

import errno
import os
import sys
import time
from dataclasses import dataclass
from unittest.mock import Mock

import pytest
import torch
from filelock import Timeout

from bench.devices.choice import find_device
from bench.devices.precision import full_float32
from bench.errors import InputError
from bench.running import workers
from bench.running.launcher import UnitEnd
from bench.store import locks, units
from bench.store.cache import Store
from bench.train import precomputed
from bench.train.train_unit import Trained
from tests.bench.running.toys import Toy, failures, recording_reporter
from tests.bench.support import CPU, complete, train_units


@pytest.mark.parametrize(
    "error",
    [
        "The NVIDIA driver on your system is too old (found version 12040).",
        "CUDA error: no kernel image is available for execution on the device\nCompile with",
    ],
)
def test_a_card_that_runs_no_kernel_is_refused_or_passed_over(error, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError(error)))
    with pytest.raises(InputError, match=f"{error[:20]}.*cu126"):
        find_device("cuda")
    said = []
    assert find_device(None, said.append) == CPU
    assert "cu126" in said[0]


BACKENDS = torch.backends
SWITCHES = (BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul)


@pytest.mark.parametrize(
    "choose",
    [
        lambda: setattr(BACKENDS, "fp32_precision", "tf32"),
        lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
        lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
        lambda: torch.set_float32_matmul_precision("medium"),
    ],
)
def test_attacks_run_in_full_precision_whatever_the_caller_chose(choose):
    x = torch.rand(64, 64)
    with full_float32(CPU):  # It also undoes the choice for the other tests.
        for switch in SWITCHES:
            switch.fp32_precision = "none"
        choose()
        chosen = [switch.fp32_precision for switch in SWITCHES]
        with full_float32(CPU):
            assert {switch.fp32_precision for switch in SWITCHES} == {"ieee"}
            assert (BACKENDS.cudnn.allow_tf32, BACKENDS.cuda.matmul.allow_tf32) == (False, False)
            assert torch.allclose((x @ x).double(), x.double() @ x.double(), rtol=1e-5)
        assert [switch.fp32_precision for switch in SWITCHES] == chosen
        BACKENDS.fp32_precision = "none"


@pytest.mark.parametrize(
    ("wrap", "reason"),
    [
        (lambda forward: Mock(side_effect=RuntimeError("no triton")), "no triton"),
        (lambda forward: lambda x: forward(x).flip(0), "its logits differ"),
        (lambda forward: lambda x: (y := forward(x)) + (y - y.detach()), "its gradients differ"),
        (lambda forward: lambda x: (forward(x) + forward(x)) / 2, "its running statistics differ"),
        (lambda forward: forward, None),
    ],
)
def test_compiled_code_is_checked_and_gives_way_to_the_plain(wrap, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda forward, **_: wrap(forward))
    (unit,), said = train_units(members=1), []
    plain, fast = Store(tmp_path / "plain"), Store(tmp_path / "fast", said.append)
    complete([unit], plain, compile=False)
    complete([unit], fast, compile=True)
    assert unit.header(fast).digest == unit.header(plain).digest
    assert [reason in line for line in said] == ([True] if reason else [])


def test_checkpoints_follow_the_clock(tmp_path, monkeypatch):
    (unit,), saved, now = train_units(members=1, settings={"train.epochs": 7}), [], [0]
    monkeypatch.setitem(units.SECONDS_BETWEEN_CHECKPOINTS, "cpu", 30)
    monkeypatch.setattr(units, "time", Mock(monotonic=lambda: now[0]))
    monkeypatch.setattr(Store, "save", lambda *given: saved.append(len(given[-1].losses)))
    # An epoch has three steps, so it takes 12 seconds.
    complete([unit], Store(tmp_path), advance=lambda share: now.insert(0, now[0] + 4))
    assert saved == [3, 6, 7]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_loaded_file_is_not_kept_mapped(tmp_path):
    (unit,), store = train_units(members=1), Store(tmp_path)
    complete([unit], store)
    loaded = store.load(unit.path(store), Trained)
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        assert loaded[1]
        assert unit.key not in maps.read()


def test_precomputing_fits_its_batch_to_the_images_and_the_memory(tmp_path, monkeypatch):
    sizes = [precomputed.batch_size(torch.device("cuda"), (3, n, n)) for n in (8, 32, 224)]
    assert sizes == [1024, 1024, 20]
    unit = train_units("fdt-hybrid")[0].precomputed[0]

    def compute(self, surrogate, x, per_image):
        if len(x) > 20:
            raise torch.OutOfMemoryError
        return x

    monkeypatch.setattr(type(unit.wanted), "compute", compute)
    complete([unit], store := Store(tmp_path))
    assert unit.tensor(store).equal(unit.surrogate.setup.training_set().images / 255)


@dataclass(frozen=True, eq=False)
class Long(Toy):
    steps = units.LONG_STEPS


@pytest.mark.parametrize(("kind", "shared"), [(Long, True), (Toy, False)])
def test_long_units_share_a_gpu_and_what_fails_there_is_done_alone(
    kind, shared, tmp_path, monkeypatch
):
    def launch(self, given, store, reporter):
        assert self.at_once == 2
        complete(given[:1], store)
        yield from (UnitEnd(given[0]), UnitEnd(given[1], "out of memory"))

    monkeypatch.setattr(workers.SharedGpu, "room", lambda self: 4)
    monkeypatch.setattr(workers.Workers, "launch", launch)
    given, (reporter, text) = [kind("a"), b := kind("b"), Toy("c", (b,))], recording_reporter()
    ends = list(workers.SharedGpu(CPU).launch(given, Store(tmp_path), reporter))
    assert (len(ends), failures(ends)) == (3, dict.fromkeys("abc"))
    assert ("b will be tried alone: out of memory" in text.getvalue()) == shared


@pytest.mark.skipif(sys.platform != "linux", reason="needs fcntl")
def test_without_flock_the_lock_of_a_dead_job_on_another_node_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOSYS, "no flock")))
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    with locks.file_lock(path := tmp_path / "unit.lock"):
        with pytest.raises(Timeout):
            locks.file_lock(path).acquire(timeout=1.5)
        marker = path.read_text()
    assert os.uname().nodename in marker
    path.write_text(marker.replace(os.uname().nodename, "another-node"))
    started = time.monotonic()
    locks.file_lock(path).acquire(timeout=20)
    assert time.monotonic() - started >= 1
