"""A fast path is trusted only once its results have matched those of the plain one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

# Relative errors. Rounding flips some ReLUs, while a stale or wrong result is off by about 1.
TOLERANCES = {"float32": 0.1, "bfloat16": 0.5}

Results = dict[str, Tensor]


def flattened(groups: Mapping[str, Sequence[Tensor]]) -> Results:
    """Copy each named group of tensors into one vector."""
    return {
        name: torch.cat([tensor.detach().float().flatten() for tensor in tensors])
        for name, tensors in groups.items()
        if tensors
    }


def require_agreement(plain: Results, fast: Results, precision: str) -> None:
    for name, expected in plain.items():
        if not (fast[name] - expected).norm() <= TOLERANCES[precision] * expected.norm():
            raise ValueError(f"its {name} differ from the plain step's.")


@contextmanager
def undone(tensors: Iterable[Tensor], device: torch.device) -> Iterator[None]:
    """Put the tensors and torch's generators back as they were."""
    # Through `data`, unseen by autograd, which may hold a tensor for an earlier pass.
    saved = [(tensor.data, tensor.data.clone()) for tensor in tensors]
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        for tensor, value in saved:
            tensor.copy_(value)
