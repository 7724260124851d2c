"""How often an attack on one member fools another."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from attacks import streams
from attacks.contract import Problem
from attacks.settings import Count, lowered
from attacks.step import Constant, ascend
from attacks.target import Target

_STEP_SIZE = 0.2


@dataclass(frozen=True)
class PairwiseTransfer:
    """PGD on each member alone, to the last step, scored on every member."""

    version: ClassVar[int] = 2
    norms: ClassVar[tuple[str, ...]] = ("linf", "l2")
    libraries: ClassVar[tuple[str, ...]] = ()

    steps: Count = 50
    """Steps of ε/5 in a run."""
    restarts: Count = 1
    """Runs from a random start; a member is fooled if any of them fools it."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps")

    def fooled(self, problem: Problem) -> Tensor:
        """M×M×N: whether image n, attacked through member i, fools member j."""
        model, x, y, threat = problem.model, problem.x, problem.y, problem.threat
        keys, size = streams.keys_of(problem.seeds, x.device), len(model.members)
        fooled = y.new_zeros((size, size, len(y)), dtype=torch.bool)
        schedule = Constant(_STEP_SIZE * problem.eps)
        for restart in range(self.restarts):
            start = threat.start(streams.substream(keys, restart), x)
            for index, member in enumerate(model.members):
                loss = partial(_loss, Target([member], "logits", model.classes, model.noisy), y)
                images = ascend(loss, x, threat, schedule, self.steps, start)
                with torch.no_grad():
                    fooled[index] |= model.member_logits(images).argmax(-1) != y
        return fooled


def _loss(source: Target, y: Tensor, images: Tensor) -> Tensor:
    return F.cross_entropy(source(images), y, reduction="sum")
