"""What a stranger's model does that a plain network does not, found from a few images."""

import pickle
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# A sampler that takes its usual way nine times in ten passes 200 repeats once in a billion.
_THOROUGH_REPEATS = 200
# With no generator in sight, small images still get many repeats, since they cost little.
_PIXELS_REPEATED = 100 * 32 * 32
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

# Rounding in half precision moves the logits by less than this share of their spread.
_BATCH_TOLERANCE = 0.02
_PILED_WITHIN = 0.002
_FEWEST_PILED = 4
_SQUASHING = ("Sigmoid", "Tanh", "Hardtanh", "Hardsigmoid")
_PASSING_ON = {
    *("View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Alias"),
    *("Select", "Slice", "Index", "Stack", "Cat", "Mean", "Sum", "Add", "Sub", "Rsub", "Neg"),
    *("Clamp", "ClampMin", "Where", "Log", "Logsumexp", "Softmax", "LogSoftmax"),
}


@torch.no_grad()
def is_randomised(member: nn.Module, x: Tensor) -> bool:
    """Whether the member, in the mode that it is in, answers the same image differently."""
    x, before = x[:1], _random_state(x.device)
    first = member(x)
    held = (value for module in member.modules() for value in vars(module).values())
    if _random_state(x.device) != before or any(isinstance(v, _GENERATORS) for v in held):
        repeats = _THOROUGH_REPEATS
    else:
        repeats = min(100, max(1, _PIXELS_REPEATED // x.shape[2:].numel()))
    rounding = 1e-5 * float(first.nan_to_num(0, 0, 0).abs().max())
    return any(
        not torch.allclose(member(x), first, rtol=0, atol=rounding, equal_nan=True)
        for _ in range(repeats)
    )


def _random_state(device: torch.device) -> bytes:
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    numpy_state = np.random.get_state()  # noqa: NPY002
    return pickle.dumps([[state.tolist() for state in states], numpy_state, random.getstate()])


@torch.enable_grad()
def input_gradient(member: nn.Module, x: Tensor) -> Tensor | None:
    """That of a mix of its logits, or None if autograd cannot pass through the member."""
    leaf = x.detach().requires_grad_()
    try:
        logits = member(leaf)
        weights = torch.linspace(-1, 1, logits.shape[-1], device=x.device)
        return torch.autograd.grad((logits * weights).sum(), leaf)[0]
    except torch.OutOfMemoryError:
        raise
    except Exception:  # Such as a forward pass that reads `.grad`, which only a leaf has.
        return None


@torch.no_grad()
def depends_on_batch(member: nn.Module, x: Tensor) -> bool:
    """Whether an image's logits change when a white image takes the place of its neighbour."""
    usual = member(torch.stack([x[0], x[-1]]))[0]
    beside_white = member(torch.stack([x[0], torch.ones_like(x[0])]))[0]
    return bool((beside_white - usual).abs().max() > _BATCH_TOLERANCE * _spread(usual))


def is_squashed(logits: Tensor) -> bool:
    """Whether these scores, with their graph, went through a bounded function last.

    The graph shows the usual functions. Any other shows by scores that pile up at its bounds.
    """
    spread = _spread(logits.detach())
    piled = int((spread > (1 - _PILED_WITHIN) * spread.max()).sum())
    if piled >= max(_FEWEST_PILED, len(spread) / 2):
        return True
    return _squashes(logits.grad_fn, softmax_follows=True)


def _spread(logits: Tensor) -> Tensor:
    return logits.amax(-1) - logits.amin(-1)


def _squashes(node: Any, *, softmax_follows: bool) -> bool:
    """Walk back from the output, through what only moves or rescales scores."""
    if node is None:
        return False
    name = node.name().partition("Backward")[0]
    if name in _SQUASHING or (name == "Softmax" and softmax_follows):
        return True
    inputs = [earlier for earlier, _ in node.next_functions if earlier is not None]
    rescales = name in ("Mul", "Div") and len(inputs) == 1
    if not (rescales or name in _PASSING_ON):
        return False
    if name in ("Log", "Softmax", "LogSoftmax"):
        softmax_follows = name != "Log"
    return any(_squashes(earlier, softmax_follows=softmax_follows) for earlier in inputs)
