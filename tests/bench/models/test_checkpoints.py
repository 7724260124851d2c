"""Checkpoints as people save them give the same weights, or a refusal with the true cause."""

import argparse
import collections
import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import bench
from bench.models.architecture import Architecture
from bench.models.checkpoints import Checkpoint
from bench.models.weight_files import read_file, split_key
from tests.bench.models.support import by_hand, counts, evaluate, network, untrained, warnings_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
STATE, OTHER = (untrained().state_dict() for _ in range(2))


def mlp(shape, classes):
    return untrained(classes)


def under(prefix, state=STATE):
    return {prefix + key: value for key, value in state.items()}


def changed(change):
    return {key: change(value) for key, value in STATE.items()}


def optimiser():
    net = untrained()
    adam = torch.optim.Adam(net.parameters())
    net(torch.ones(1, 64)).sum().backward()
    adam.step()
    return adam.state_dict()


def fit(path):
    content = read_file(split_key(path)[0])
    return Checkpoint.fit(content, path, Architecture.find(mlp), (1, 8, 8), 10)


def holds(checkpoint, *states):
    torch.testing.assert_close(checkpoint.states, [under("model.", state) for state in states])


class Settings:
    def __init__(self):
        self.lr = 0.1


ONE_MODEL = {
    "compiled and parallel": under("_orig_mod.module."),
    "lightning": {"state_dict": under("model._orig_mod.") | {"criterion.weight": torch.ones(10)}},
    "another prefix": {"state_dict": under("backbone.net."), "optimizer_states": [optimiser()]},
    "any key": {"weights": STATE, "opt": optimiser(), "rng": torch.get_rng_state()[:99]},
    "numpy": {"state_dict": STATE, "best": np.float64(0.9), "losses": np.ones(3)},
    "objects": {"model": STATE, "args": argparse.Namespace(a=1), "at": Path(), "cfg": Settings()},
    "defaultdict": {"model": STATE, "log": collections.defaultdict(list, loss=[1.0])},
    "swa": under("module.") | {"n_averaged": torch.tensor(3)},
    "profiled": STATE | {"total_ops": torch.zeros(1), "1.total_params": torch.zeros(1)},
    "beside an epoch": STATE | {"epoch": 3},
    "sparse": changed(torch.Tensor.to_sparse),
}


@pytest.mark.parametrize("form", ONE_MODEL)
def test_one_model_is_found_whatever_lies_around_it(tmp_path, form):
    torch.save(ONE_MODEL[form], tmp_path / "model.ckpt")
    found = fit(tmp_path / "model.ckpt")
    holds(found, STATE)
    assert found.flags == []


def test_the_format_is_told_by_content_and_not_by_name(tmp_path):
    safetensors.torch.save_file(STATE, tmp_path / "model.bin")
    torch.save(ONE_MODEL["numpy"], tmp_path / "10:30", _use_new_zipfile_serialization=False)
    for name in ("model.bin", "10:30"):
        holds(fit(tmp_path / name), STATE)


@pytest.mark.parametrize(
    "content",
    [
        [STATE, OTHER],
        under("0.") | under("1.", OTHER),
        under("members.0.") | under("members.1.", OTHER),
        {"model_0": under("module."), "model_1": under("module.", OTHER), "epoch": 200},
        {"nets": [{"state_dict": STATE}, {"state_dict": OTHER}]},
    ],
)
def test_numbered_weights_are_members(tmp_path, content):
    torch.save(content, tmp_path / "ensemble.pth")
    holds(fit(tmp_path / "ensemble.pth"), STATE, OTHER)


@pytest.mark.parametrize(
    ("content", "taken", "left"),
    [
        ({"state_dict_ema": OTHER, "state_dict": STATE}, "state_dict", "state_dict_ema"),
        ({"state_dict": under("ema.", OTHER) | under("net.")}, "state_dict.net", "state_dict.ema"),
        ({"model": STATE, "model2": OTHER}, "model", "model2"),
        ({"epoch_1": OTHER, "epoch_2": STATE}, "epoch_2", "epoch_1"),
    ],
)
def test_of_two_sets_the_one_taken_is_named_and_the_other_can_be_chosen(
    tmp_path, content, taken, left
):
    torch.save(content, tmp_path / "two.pth")
    found, chosen = fit(tmp_path / "two.pth"), fit(tmp_path / f"two.pth:{left}")
    holds(found, STATE)
    holds(chosen, OTHER)
    assert f"under '{taken}' were taken" in found.flags[0].message
    assert (found.flags[0].advice.endswith(f"two.pth:{left}."), chosen.flags) == (True, [])
    with pytest.raises(bench.InputError, match="no weights under 'best'"):
        fit(tmp_path / "two.pth:best")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (changed(lambda w: w.to("meta")), "meta device"),
        (changed(lambda w: (127 * w).to(torch.int8)), "integers"),
        (changed(lambda w: w * torch.nan), "NaN"),
        (changed(torch.Tensor.numpy), "numpy"),
        (untrained(), r"Sequential.*--allow-code"),
        (under("net.") | {"mean": torch.ones(1)}, r"unexpected \(1\): mean"),
        ({"model0": STATE, "model1": untrained(3).state_dict()}, r"3.bias is \(3,\)"),
        ({"epoch": 3}, "It holds epoch"),
    ],
)
def test_weights_that_would_give_a_wrong_number_are_refused(tmp_path, content, cause):
    torch.save(content, tmp_path / "model.pth")
    with pytest.raises(bench.InputError, match=cause):
        fit(tmp_path / "model.pth")


def test_a_sound_file_is_never_called_truncated(tmp_path):
    torch.save(STATE, tmp_path / "protocol.pth", pickle_protocol=4)
    torch.jit.script(untrained()).save(str(tmp_path / "script.pt"))
    (tmp_path / "packed.gz").write_bytes(gzip.compress(b"weights"))
    np.savez(tmp_path / "arrays.npz", weight=np.ones(1))
    causes = {"protocol.pth": "protocol 4", "script.pt": "TorchScript", "packed.gz": "compressed"}
    for name, cause in (causes | {"arrays.npz": "weight.npy", "": "is a folder"}).items():
        with pytest.raises(bench.InputError, match=cause):
            fit(tmp_path / name)


def test_code_beside_the_weights_is_not_run(tmp_path):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": STATE, "extra": Planted()}, tmp_path / "model.pth")
    holds(fit(tmp_path / "model.pth"), STATE)
    assert not (tmp_path / "ran").exists()


def test_a_file_of_any_name_is_scored_with_a_word_on_the_weights_left(tmp_path):
    file = tmp_path / os.fsdecode(b"caf\xe9, (1).pth")
    with file.open("wb") as stream:
        torch.save({"model": network().state_dict(), "ema": OTHER}, stream)
    frame = evaluate(file, tmp_path, arch=mlp)
    assert (counts(frame), warnings_of(frame)) == (by_hand(network()), "other-weights")
