"""Full float32 precision for attacks and scoring."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Switch off TF32 and bfloat16, whose few bits would round small perturbations away.

    torch has older and newer switches for this, and raises on reading one if they disagree.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    newer = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    before, matmul, convolutions = [each.fp32_precision for each in newer], "highest", True
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        convolutions = cudnn.allow_tf32
    try:
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for switch in newer:
            switch.fp32_precision = "ieee"
        # ART uses the current device.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        cudnn.allow_tf32 = convolutions
        for switch, value in zip(newer, before, strict=True):
            switch.fp32_precision = "none"  # It follows the global switch again, if it did.
            if switch.fp32_precision != value:
                switch.fp32_precision = value
