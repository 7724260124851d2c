from unittest.mock import Mock

import pytest
import torch

from bench.devices.choice import find_device
from bench.devices.precision import full_float32
from bench.errors import InputError
from tests.bench.support import CPU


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
