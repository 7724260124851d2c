"""The bookkeeping of an attack that spends its passes on survivors only."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from attacks.contract import Problem, Proposal
from attacks.findings import NAN_GRADIENTS, is_late
from attacks.geometry import RandomStreams
from attacks.margins import safe_margin

Run = TypeVar("Run")
Objective = Callable[[Tensor, Tensor, Tensor], Tensor]
"""What an attack raises, from the members' logits, the rows that they are of, and their images."""


class SurvivorTracker:
    """Each image's best candidate so far. `rows` always index the problem's images."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.images = problem.x.clone()
        self.margins = torch.full_like(problem.y, math.inf, dtype=problem.x.dtype)
        self.retired = torch.zeros_like(problem.y, dtype=torch.bool)
        self._late = torch.zeros_like(self.retired)
        self._all_finite = self.retired.new_ones(())
        self._streams = RandomStreams(problem.seeds)

    def runs(self, runs: Iterable[Run]) -> Iterator[tuple[Run, Tensor]]:
        """Each run with the rows that are still standing, until none is."""
        for run in runs:
            rows = (~self.retired).nonzero().squeeze(1)
            if not len(rows):
                return
            yield run, rows

    def random_start(self, rows: Tensor, eps: Tensor | None = None) -> Tensor:
        """Within the problem's budget, or each image's own."""
        problem = self.problem
        budget = problem.eps if eps is None else eps
        return self._streams.start(rows, problem.x[rows], budget, problem.norm)

    def finite(self, gradient: Tensor) -> Tensor:
        """The gradient with zeros for NaN and infinities, which the proposal then reports."""
        self._all_finite &= gradient.sum().isfinite()
        return gradient.nan_to_num(0, 0, 0)

    @torch.enable_grad()
    def gradient(self, loss: Objective, rows: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """One pass: the members' logits, and the finite gradient of the loss by the images."""
        leaf = images.detach().requires_grad_()
        logits = self.problem.model.member_logits(leaf)
        (gradient,) = torch.autograd.grad(loss(logits, rows, leaf.detach()), leaf)
        return logits.detach(), self.finite(gradient)

    def scores(self, images: Tensor) -> Tensor:
        """The model for a library that takes its own gradients, which pass through `finite`."""
        model = self.problem.model
        if images.requires_grad:
            images.register_hook(self.finite)
        return model.combiner.deciding_scores(model.member_logits(images).float())

    def retire(
        self, rows: Tensor, images: Tensor, logits: Tensor, step: int, steps: int
    ) -> Tensor | slice:
        """Retire the images that these member logits get wrong after `step` of `steps`.

        Returns an index of those to go on with, which copies nothing while that is all of them.
        """
        model = self.problem.model
        if model.randomised:
            return slice(None)
        margins = safe_margin(logits, self.problem.y[rows], model.combiner)
        fell = margins < 0
        if not fell.any():
            return slice(None)
        fallen = rows[fell]
        self.images[fallen] = images.detach()[fell]
        self.margins[fallen] = margins[fell]
        self.retired[fallen] = True
        self._late[fallen] = is_late(step, steps)
        return ~fell

    @torch.no_grad()
    def drawn_margins(self, images: Tensor, y: Tensor) -> Tensor:
        """The real margins on each of the model's draws, of which a plain model has one."""
        model = self.problem.model
        logits = (model.member_logits(images, draws=1) for _ in range(model.draws))
        return torch.stack([safe_margin(draw, y, model.combiner) for draw in logits])

    def conclude(self, rows: Tensor, images: Tensor) -> None:
        """End a run: keep each image that is nearer to fooling the model than any before it.

        A randomised model's images retire only here, and only if they fool it on every draw.
        """
        draws = self.drawn_margins(images, self.problem.y[rows])
        margins, fell = draws.mean(0), (draws < 0).all(0)
        better = fell | (margins < self.margins[rows])
        self.images[rows[better]] = images[better]
        self.margins[rows[better]] = margins[better]
        self.retired[rows] = fell
        self._late[rows] = fell & (not self.problem.model.randomised)

    def proposal(self) -> Proposal:
        findings = () if self._all_finite else (NAN_GRADIENTS,)
        return Proposal(self.images.clamp(0, 1), self._late, findings)
