"""The inner features of any network: what goes into each activation, and last the logits."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from defenses.gradients import evaluating

# Watching functions finds an activation whether or not a module wraps it.
ACTIVATIONS = frozenset(
    {F.relu, F.relu6, F.leaky_relu, F.prelu, F.elu, F.selu, F.gelu, F.silu, F.mish, F.softplus}
    | {F.hardswish, F.hardtanh, torch.relu, torch.relu_, torch.tanh}
    | {Tensor.relu, Tensor.relu_, Tensor.tanh}
)


class _Reached(Exception):
    """Ends a forward pass early, since the layers above are not needed."""

    def __init__(self, features: Tensor) -> None:
        self.features = features


class _Watch(TorchFunctionMode):
    def __init__(self, stop_at: int | None = None) -> None:
        super().__init__()
        self.stop_at = stop_at
        self.passed = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func in ACTIVATIONS:
            if self.passed == self.stop_at:
                raise _Reached(args[0])
            self.passed += 1
        return func(*args, **(kwargs or {}))


def count_layers(network: nn.Module, x: Tensor) -> int:
    with evaluating(network), torch.no_grad(), _Watch() as watch:
        network(x[:1])
    return int(watch.passed) + 1


def features(network: nn.Module, x: Tensor, layer: int) -> Tensor:
    try:
        with _Watch(stop_at=layer):
            logits: Tensor = network(x)
    except _Reached as reached:
        return reached.features
    return logits
