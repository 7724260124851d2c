from unittest.mock import Mock

import pytest
import torch

from bench.store.cache import Store
from bench.train import precomputed, train_unit
from tests.bench.support import complete, train_units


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
    monkeypatch.setitem(train_unit.SECONDS_BETWEEN_CHECKPOINTS, "cpu", 30)
    monkeypatch.setattr(train_unit, "time", Mock(monotonic=lambda: now[0]))
    monkeypatch.setattr(Store, "save", lambda *given: saved.append(len(given[-1].losses)))
    # An epoch has three steps, so it takes 12 seconds.
    complete([unit], Store(tmp_path), advance=lambda share: now.insert(0, now[0] + 4))
    assert saved == [3, 6, 7]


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
