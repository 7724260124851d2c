import pytest
import torch

from bench.config.request import Placement
from bench.devices import choice
from bench.errors import InputError
from bench.running.execute import choose_launcher
from bench.running.launcher import InProcess


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(choice, "try_kernel", lambda device: None)


@pytest.mark.parametrize(
    ("device", "workers", "indices"),
    [
        ("cuda:0,cuda:2", None, [0, 2]),
        (" CUDA:1, cuda:0,", None, [1, 0]),
        ("cuda:0,cuda:1", 5, [0, 1, 0, 1, 0]),
        ("cuda", 2, [0, 0]),
    ],
)
def test_workers_take_the_devices_in_turn(three_gpus, device, workers, indices):
    launcher = choose_launcher(Placement(device=device, workers=workers))
    assert launcher.devices == tuple(torch.device("cuda", index) for index in indices)


@pytest.mark.parametrize(("workers", "threads"), [(2, 4), (3, 2), (16, 1)])
def test_workers_share_the_threads(monkeypatch, workers, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    assert choose_launcher(Placement(device="cpu", workers=workers)).threads == threads


def test_one_worker_is_this_process():
    assert choose_launcher(Placement(device="cpu", workers=1)) == InProcess(torch.device("cpu"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"workers": 0}, "from 1 to 256"),
        ({"workers": 10**6}, "from 1 to 256"),
        ({"launcher": "slrum"}, "Did you mean 'slurm'"),
        ({"slurm": {"partition": "gpu"}}, "needs --launcher slurm"),
        ({"device": "cuda:0,cuda:3"}, "'cuda:3' is not there"),
        ({"device": "cuda,cuda:0"}, "twice"),
        ({"device": "cpu,cuda:0"}, "mixes"),
        ({"device": "cuda:0,cuda:1", "workers": 1}, "idle"),
        ({"device": ","}, "Unknown device"),
    ],
)
def test_bad_flags_are_refused(three_gpus, flags, cause):
    with pytest.raises(InputError, match=cause):
        choose_launcher(Placement(**flags))
