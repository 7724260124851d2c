"""A fast path is trusted only once its results have matched those of the plain one."""

from collections.abc import Mapping, Sequence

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


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
