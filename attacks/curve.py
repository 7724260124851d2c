"""Each image's smallest breaking ε, which gives the accuracy at every budget."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import Gt, Le
from torch import Tensor

from attacks.contract import Attack, Problem, Proposal
from attacks.geometry import norms
from attacks.margins import safe_margin, shift_loss, shift_margin, strongest_rivals
from attacks.mora import momentum_step, mora_loss
from attacks.settings import lowered
from attacks.survivors import SurvivorTracker


@dataclass(frozen=True)
class CurveRun:
    steps: int
    beta: float | None = None
    """MORA's loss from a random start; None for the shift loss from the nearest success."""
    rank: int | None = None
    """The wrong class to aim at, of which the strongest is 0."""
    first_step: float = 2.0
    """As a share of ε."""
    factor: float = 0.15
    """The share by which ε changes at the first step."""


RUNS = (
    CurveRun(30, beta=0.5),
    CurveRun(15, first_step=0.5, factor=0.05),
    *(CurveRun(15, beta=0.5, rank=rank) for rank in range(3)),
    *(CurveRun(8, beta=0.5, rank=rank) for rank in range(3, 9)),
    CurveRun(20, beta=0.0),
    CurveRun(40, first_step=0.5, factor=0.05),
)
_FIRST_SHARE = 0.004  # of the largest change that an image can have
_LAST_FACTOR = 0.002
_GROWTH = 1.5


@dataclass(frozen=True)
class CurveAttack(Attack):
    """Finds each image's smallest breaking ε, and so the accuracy at every budget."""

    citation = """@inproceedings{pintor2021fast,
  title = {Fast Minimum-norm Adversarial Attacks through Adaptive Norm Constraints},
  author = {Pintor, Maura and Roli, Fabio and Brendel, Wieland and Biggio, Battista},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2021}
}"""
    norms = ("linf", "l2")
    bounded = False
    minimal = True
    batch_independent = True

    effort: Annotated[float, Gt(0), Le(1000)] = 1.0
    """Multiplies the steps of every run."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "effort")

    def run(self, problem: Problem) -> Proposal:
        search = _ShrinkingBudgets(problem)
        for run in RUNS:
            if (run.rank or 0) < search.rivals.shape[1]:
                search.shrink(run, math.ceil(self.effort * run.steps))
        return search.tracker.proposal()


class _ShrinkingBudgets:
    """Each image has a budget of its own, which shrinks when it is broken and else grows."""

    def __init__(self, problem: Problem) -> None:
        self.tracker = SurvivorTracker(problem)
        with torch.no_grad():
            logits = problem.model.member_logits(problem.x)
            self.rivals = strongest_rivals(problem.model.combiner.stand_in(logits), problem.y)
        self.clean = shift_margin(logits, problem.y, problem.model.combiner)
        self.largest = 1.0 if problem.norm == "linf" else math.sqrt(problem.x[0].numel())
        self.eps = torch.full_like(self.clean, _FIRST_SHARE * self.largest)
        self.nearest = torch.full_like(self.clean, math.inf)

    def shrink(self, run: CurveRun, steps: int) -> None:
        tracker, problem = self.tracker, self.tracker.problem
        x, y, combiner = problem.x, problem.y, problem.model.combiner
        rows = torch.arange(len(x), device=x.device)
        target = None if run.rank is None else self.rivals[:, run.rank]
        margins = self.clean

        def loss(logits: Tensor, *_: Tensor) -> Tensor:
            nonlocal margins
            margins = shift_margin(logits, y, combiner)
            if run.beta is None:
                return shift_loss(logits, y, combiner, margins)
            return mora_loss(logits, y, combiner, run.beta, target)

        current, previous = tracker.images.clone(), None
        if run.beta is not None:
            current = tracker.random_start(rows, self.eps.view(-1, 1, 1, 1))
        for step in range(steps):
            logits, gradient = tracker.gradient(loss, rows, current)
            left = (1 + math.cos(math.pi * step / steps)) / 2
            self._adapt(current, logits, margins, max(_LAST_FACTOR, left * run.factor))
            eps = self.eps.view(-1, 1, 1, 1)
            size = left * run.first_step * eps
            ahead = momentum_step(current, previous, gradient, size, x, eps, problem.norm)
            previous, current = current, ahead

    def _adapt(self, images: Tensor, logits: Tensor, margins: Tensor, factor: float) -> None:
        tracker, problem = self.tracker, self.tracker.problem
        distances = norms(images - problem.x, problem.norm)
        fell = safe_margin(logits, problem.y, problem.model.combiner) < 0
        if problem.model.randomised:
            fell &= (tracker.drawn_margins(images, problem.y) < 0).all(0)
        nearer = fell & (distances < self.nearest)
        tracker.images = torch.where(nearer.view(-1, 1, 1, 1), images, tracker.images)
        self.nearest = torch.where(nearer, distances, self.nearest)
        # Where the margin would be zero if it were linear, which spares many steps of shrinking.
        crossing = (self.clean / (self.clean - margins)).nan_to_num(1).clamp(0.25, 1) * distances
        grown = self.eps * torch.where(self.nearest.isinf(), _GROWTH, 1 + factor)
        ceiling = ((1 - factor) * self.nearest).clamp(max=self.largest)
        self.eps = torch.where(fell, crossing, grown).minimum(ceiling)
