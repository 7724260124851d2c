"""Each image's smallest breaking ε, which gives the accuracy at every budget."""

import math
from dataclasses import dataclass, field
from typing import Annotated

import torch
from annotated_types import Gt, Le
from torch import Tensor

from attacks.adapting import Adaptive
from attacks.contract import Problem, Proposal
from attacks.losses import Runs, clean_standing
from attacks.search import MOST_RIGHT, GradientAttack, Search, Trials
from attacks.settings import lowered
from attacks.sigma_zero import STEPS, sigma_zero
from attacks.step import Cosine
from attacks.target import Answer


@dataclass(frozen=True)
class CurveRun:
    steps: int
    betas: tuple[float, ...] = ()
    """MORA's loss from a random start; with none, the shift loss from the nearest success."""
    rank: int | None = None
    """The wrong class to aim at, of which the strongest is 0."""
    first_step: float = 2.0
    """As a share of ε."""
    factor: float = 0.15
    """The share by which ε changes at the first step."""


RUNS = (
    CurveRun(30, (0.5,)),
    CurveRun(15, first_step=0.5, factor=0.05),
    *(CurveRun(15, (0.5,), rank) for rank in range(3)),
    *(CurveRun(8, (0.5,), rank) for rank in range(3, 9)),
    CurveRun(20, (0.0,)),
    CurveRun(40, first_step=0.5, factor=0.05),
)
_TRIAL = CurveRun(20, first_step=1.0)
_FIRST_SHARE = 0.004  # of the largest change that an image can have
_LAST_FACTOR = 0.002
_GROWTH = 1.5


@dataclass(frozen=True)
class CurveAttack(GradientAttack):
    """Finds each image's smallest breaking ε, and so the accuracy at every budget."""

    for_ensembles = True
    citation = """@inproceedings{pintor2021fast,
  title = {Fast Minimum-norm Adversarial Attacks through Adaptive Norm Constraints},
  author = {Pintor, Maura and Roli, Fabio and Brendel, Wieland and Biggio, Battista},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2021}
}"""
    bounded = False
    minimal = True
    norms = ("linf", "l2", "l1", "l0")
    adaptive = True
    batch_independent = False

    effort: Annotated[float, Gt(0), Le(1000)] = 1.0
    """Multiplies the steps of every run."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "effort", "draws")

    def run(self, problem: Problem) -> Proposal:
        nearest = _Nearest(self.drawing(problem), self.effort)
        nearest.run()
        return nearest.adapt()


class _Nearest(Adaptive):
    """Each image's nearest mistake in one view of a model. Its score is the distance."""

    def __init__(self, problem: Problem, effort: float, stream: int = 0) -> None:
        super().__init__(problem, effort, stream)
        self.clean, self.rivals = clean_standing(problem)
        self.diameter = problem.threat.diameter(values := problem.x[0].numel())
        self.eps.fill_(problem.threat.usual(values) or _FIRST_SHARE * self.diameter)

    @property
    def progress(self) -> Tensor:
        return self.scores.clamp(max=self.diameter)

    def run(self) -> None:
        for run in RUNS:
            self._shrink(run)
        if self.problem.norm == "l0":
            sigma_zero(self, math.ceil(self.effort * STEPS))

    def resume(self) -> None:
        self._shrink(_TRIAL)

    def improved(self, before: Tensor) -> Tensor:
        return self.clearly_lower(self.scores, before, slice(None))

    def _shrink(self, run: CurveRun) -> None:
        targets = None if run.rank is None else self.rivals[:, run.rank : run.rank + 1]
        runs, steps = Runs(self.problem, run.betas, targets), math.ceil(self.effort * run.steps)
        schedule = Cosine(steps, run.first_step)
        search = _Shrinking(
            self.problem, runs.loss, schedule, steps, clean=self.clean, factor=run.factor
        )
        self.attack(search, "random" if run.betas else "best", len(runs))


@dataclass(kw_only=True)
class _Shrinking(Search):
    """An image's budget shrinks when it is broken and else grows. Its score is its distance."""

    schedule: Cosine = field(kw_only=False)
    clean: Tensor
    factor: float

    def judge(self, trials: Trials, answer: Answer, score: Tensor) -> tuple[Tensor, Tensor]:
        threat, clean = self.problem.threat, self.clean[trials.image]
        fell, distance = (
            answer.right(trials.y) <= MOST_RIGHT,
            threat.size(trials.current - trials.x),
        )
        found = distance.masked_fill(~fell, math.inf)
        nearest = found.minimum(trials.lowest)
        factor = (self.factor * self.schedule.share(trials.step)).clamp(min=_LAST_FACTOR)
        # Where the margin would be zero if it were linear, which spares many steps of shrinking.
        crossing = (clean / (clean - score)).nan_to_num(1).clamp(0.25, 1) * distance
        grown = trials.eps * torch.where(nearest.isinf(), _GROWTH, 1 + factor)
        ceiling = ((1 - factor) * nearest).clamp(max=threat.diameter(trials.x[0].numel()))
        return found, crossing.where(fell, grown).minimum(ceiling)
