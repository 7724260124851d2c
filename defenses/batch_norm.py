"""Batch norm in forms that are cheap to differentiate twice.

torch builds that second derivative from dozens of passes over the activations.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class _BatchNormMode(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        options = kwargs or {}
        affine = func is F.batch_norm and all(options[k] is not None for k in ("weight", "bias"))
        replaced = self.normalise(*args, **options) if affine else None
        return func(*args, **options) if replaced is None else replaced

    def normalise(self, x: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Tensor | None:
        """None leaves the call to torch."""
        raise NotImplementedError


class FixedBatchNorm(_BatchNormMode):
    """Eval-mode batch norm as a constant scale and shift, for a search over images."""

    def normalise(self, x: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Tensor | None:
        if options["training"]:
            return None
        scale = options["weight"].detach() / (variance + options["eps"]).sqrt()
        shift = options["bias"].detach() - mean * scale
        return torch.addcmul(_along(x, shift), x, _along(x, scale))


class ClosedFormBatchNorm(_BatchNormMode):
    """Training-mode batch norm whose gradient by the image is differentiated in closed form."""

    def normalise(self, x: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Tensor | None:
        weight, bias = options["weight"], options["bias"]
        # A GPU keeps cuDNN's kernels, and a lone value in a channel is for torch to refuse.
        fits = x.is_cpu and x.dtype == weight.dtype and x.numel() > len(weight)
        if not (options["training"] and fits):
            return None
        running = mean, variance, options["momentum"], options["eps"]
        normalised: Tensor = _Normalise.apply(x, weight, bias, *running)
        return normalised


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, *running: Any) -> Tensor:
        running_mean, running_variance, momentum, eps = running
        normalised, mean, inverse_std = torch.native_batch_norm(
            x, weight, bias, running_mean, running_variance, True, momentum, eps
        )
        ctx.save_for_backward(x, weight, mean, inverse_std)
        return normalised

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        return *_Gradient.apply(incoming, *ctx.saved_tensors), None, None, None, None


class _Gradient(torch.autograd.Function):
    """g ↦ γ·P(g), with P(g) = (g − mean g − x̂·mean(g·x̂))/σ in each channel.

    P is symmetric, so the derivative by g is the same kernel again.
    """

    @staticmethod
    def forward(ctx: Any, g: Tensor, *saved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        by_x, g_along, g_sum = _gradients(g, *saved)
        ctx.mark_non_differentiable(g_along, g_sum)
        ctx.save_for_backward(g, by_x, g_along, g_sum, *saved)
        return by_x, g_along, g_sum

    @staticmethod
    def backward(ctx: Any, v: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        g, projected_g, g_along, g_sum, x, weight, mean, inverse_std = ctx.saved_tensors
        projected_v, v_along, v_sum = _gradients(v, x, weight, mean, inverse_std)
        count = x.numel() // len(weight)
        by_weight = inverse_std * (_dot(v, g) - (v_sum * g_sum + v_along * g_along) / count)
        step = -inverse_std / count
        slope = step * inverse_std * weight * by_weight
        by_x = torch.addcmul(_along(x, -mean * slope), x, _along(x, slope))
        by_x.addcmul_(projected_g, _along(x, step * v_along))
        by_x.addcmul_(projected_v, _along(x, step * g_along))
        return projected_v, by_x, by_weight, None, None


def _gradients(
    g: Tensor, x: Tensor, weight: Tensor, mean: Tensor, inverse_std: Tensor, *, by_x: bool = True
) -> Any:
    """γ·P(g), Σ g·x̂ and Σ g."""
    return torch.ops.aten.native_batch_norm_backward(
        g, x, weight, None, None, mean, inverse_std, True, 0.0, [by_x, True, True]
    )


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """Σ a·b in each channel, in one pass."""
    ones = a.new_ones(a.shape[1])
    dot: Tensor = _gradients(a, b, ones, 0 * ones, ones, by_x=False)[1]
    return dot


def _along(x: Tensor, per_channel: Tensor) -> Tensor:
    return per_channel.view(-1, *[1] * (x.ndim - 2))
