"""The moving average of the weights that `train.ema` asks for."""

from collections.abc import Sequence

import torch
from torch import Tensor


class WeightAverage:
    """A moving average of parameters, which forgets faster at first. With no decay it is idle."""

    def __init__(self, parameters: Sequence[Tensor], decay: float) -> None:
        self.decay = decay
        self.parameters = list(parameters) if decay else []
        self.means = [parameter.detach().clone() for parameter in self.parameters]
        self.steps = torch.zeros((), dtype=torch.int64)
        self.state = {f"average/{position}": mean for position, mean in enumerate(self.means)}
        if decay:
            self.state["average/steps"] = self.steps

    def next_weight(self) -> float:
        """Count a step on the host, and return the share that its parameters get in the average."""
        if not self.decay:
            return 0.0
        step = int(self.steps.add_(1))
        return 1 - min(self.decay, (1 + step) / (10 + step))

    def update(self, weight: float | Tensor) -> None:
        if not self.decay:
            return
        if isinstance(weight, Tensor):  # The fused lerp takes only a number from the host.
            moves = torch._foreach_sub(self.parameters, self.means)
            torch._foreach_mul_(moves, weight.float())
            torch._foreach_add_(self.means, moves)
        else:
            torch._foreach_lerp_(self.means, self.parameters, weight)

    def copy_to(self, parameters: Sequence[Tensor]) -> None:
        for parameter, mean in zip(parameters, self.means, strict=False):
            parameter.detach().copy_(mean)
