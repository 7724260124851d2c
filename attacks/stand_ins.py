"""A gradient that is not the model's own: its values, with a stand-in's backward pass."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from attacks.threat import Threat

Network = Callable[[Tensor], Tensor]
Guide = Callable[[Tensor], tuple[Tensor, Tensor]]
"""A member's N×k logits, and the logits of one or more networks that attacks follow instead."""

_IN_PLACE = {torch.relu_, Tensor.relu_}
_RELUS = {F.relu, torch.relu, Tensor.relu, *_IN_PLACE}
_NEIGHBOURS = 8


def with_gradient_of(stand_in: Tensor, values: Tensor) -> Tensor:
    """The values, through which gradients pass as if they were the stand-in (BPDA)."""
    return values.detach() + (stand_in - stand_in.detach()).to(values)


def uncompiled() -> AbstractContextManager[object]:
    """A compiled model runs as plain Python inside, so that each of its operations can be seen."""
    in_use = "torch._dynamo" in sys.modules  # It takes seconds to import.
    return torch.compiler.set_stance("force_eager") if in_use else nullcontext()


def own(member: Network) -> Guide:
    def guide(x: Tensor) -> tuple[Tensor, Tensor]:
        logits = member(x)
        return logits, logits[None]

    return guide


def with_soft_relus(base: Guide, sharpness: float) -> Guide:
    """Dead ReLUs make flat regions. Their gradient is replaced by a sigmoid of their input."""

    def guide(x: Tensor) -> tuple[Tensor, Tensor]:
        with uncompiled(), _SoftRelus(sharpness):
            return base(x)

    return guide


def with_neighbours(base: Guide, threat: Threat) -> Guide:
    """A rough loss has a smoother mean over random points nearby."""

    def guide(x: Tensor) -> tuple[Tensor, Tensor]:
        real, logits = base(x.detach())
        if not x.requires_grad:
            return real, logits
        keys = torch.randint(2**62, (_NEIGHBOURS, len(x)), device=x.device)
        near = [base(with_gradient_of(x, threat.start(key, x.detach())))[1] for key in keys]
        return real, with_gradient_of(torch.stack(near).mean(0), logits)

    return guide


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, z: Tensor, sharpness: float) -> Tensor:
        spread = z.std(tuple(range(1, z.ndim)), keepdim=True).nan_to_num(1).clamp(min=1e-12)
        context.save_for_backward(z.mul(sharpness / spread).sigmoid_())
        return z.relu()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] * context.saved_tensors[0], None


class _SoftRelus(TorchFunctionMode):
    def __init__(self, sharpness: float) -> None:
        super().__init__()
        self.sharpness = sharpness

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _RELUS or not (args and args[0].requires_grad and args[0].ndim > 1):
            return func(*args, **kwargs)
        with torch.inference_mode(False):  # Also within the member's own `no_grad`.
            result = _SoftRelu.apply(args[0], self.sharpness)
            return args[0].copy_(result) if func in _IN_PLACE or kwargs.get("inplace") else result
