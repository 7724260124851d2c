"""How often an attack on one member fools another."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from attacks.contract import Problem
from attacks.geometry import RandomStreams, project, steepest
from attacks.settings import Count, lowered
from attacks.target import Target

_STEP_SIZE = 0.2


@dataclass(frozen=True)
class PairwiseTransfer:
    """PGD on each member alone, to the last step, scored on every member."""

    version: ClassVar[int] = 1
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
        model, streams = problem.model, RandomStreams(problem.seeds)
        rows = torch.arange(len(problem.x), device=problem.x.device)
        size = len(model.members)
        fooled = rows.new_zeros((size, size, len(rows)), dtype=torch.bool)
        for _ in range(self.restarts):
            start = streams.start(rows, problem.x, problem.eps, problem.norm)
            for index, member in enumerate(model.members):
                source = Target([member], "logits", model.classes, model.draws)
                images = self._climb(source, start, problem)
                with torch.no_grad():
                    fooled[index] |= model.member_logits(images).argmax(-1) != problem.y
        return fooled

    @torch.enable_grad()
    def _climb(self, source: Target, current: Tensor, problem: Problem) -> Tensor:
        for _ in range(self.steps):
            leaf = current.detach().requires_grad_()
            loss = F.cross_entropy(source(leaf), problem.y, reduction="sum")
            (gradient,) = torch.autograd.grad(loss, leaf)
            step = _STEP_SIZE * problem.eps * steepest(gradient.nan_to_num(0, 0, 0), problem.norm)
            current = project(current + step, problem.x, problem.eps, problem.norm)
        return current
