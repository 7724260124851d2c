"""How heavy a network is, by a count that is the same on every machine."""

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from defenses.gradients import evaluating


def forward_operations(member: nn.Module, images: Tensor) -> int:
    with evaluating(member), torch.no_grad(), FlopCounterMode(display=False) as counter:
        member(images)
    return int(counter.get_total_flops())
