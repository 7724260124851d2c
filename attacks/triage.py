"""Triage: spend passes only on the images that are near to breaking."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Self

import torch
from annotated_types import Gt, Le
from torch import Tensor

from attacks.adapting import IMAGES_FOR_EACH_AUDIT, STRAIGHT_THROUGH, Adaptive
from attacks.arc import arc
from attacks.citations import YU
from attacks.contract import Problem, Proposal
from attacks.losses import Runs, clean_standing
from attacks.queries import SquareSearch
from attacks.search import BROKEN, GradientAttack, Search
from attacks.settings import lowered
from attacks.sigma_zero import STEPS, sigma_zero
from attacks.stand_ins import with_neighbours
from attacks.step import Constant, Cosine
from attacks.survivors import Survivors
from attacks.target import Target


@dataclass(frozen=True)
class Stage:
    """An image enters a stage only if its margin is under `reach` times the margin it has lost."""

    reach: float
    steps: int
    betas: tuple[float, ...] = ()
    """A run of MORA's loss for each; with none, the loss is the shift loss."""
    ranks: slice | None = None
    """A run towards each of these wrong classes, of which the strongest is 0."""
    resume: float = 0.0
    """Go on from the best point with a first step of this share of ε, and not from a random one."""


STAGES = (
    Stage(math.inf, 8, betas=(0.5,)),
    Stage(1.5, 10, resume=1.0),
    Stage(0.5, 8, betas=(0.5,), ranks=slice(2)),
    Stage(0.25, 15, resume=0.5),
    Stage(0.15, 15, betas=(0.0, 0.75)),
    Stage(0.12, 8, betas=(0.5,), ranks=slice(2, 9)),
    Stage(0.12, 15, ranks=slice(3)),
    Stage(0.06, 20, betas=(0.25, 0.5, 1.0)),
    Stage(0.06, 30, resume=0.25),
)
_TRIAL = Stage(math.inf, 8, resume=0.5)
_AUDIT_QUERIES = 24
_QUERY_ROUNDS = (32, 64, 128, 256, 512, 1024, 3000)
_QUERY_REACH = 8
_CHOOSING_DRAWS = 256


@dataclass(frozen=True)
class Triage(GradientAttack):
    """Short runs of MORA and of a margin loss, for the images that are still near to breaking."""

    citation = YU
    for_ensembles = True
    norms = ("linf", "l2", "l1", "l0")
    adaptive = True
    batch_independent = False

    effort: Annotated[float, Gt(0), Le(1000)] = 1.0
    """Multiplies each stage's steps and reach, and the number of images that are audited."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "effort", "draws")

    def run(self, problem: Problem) -> Proposal:
        stages = Stages(self.drawing(problem), self.effort)
        stages.run()
        return replace(stages.adapt(), late=None)


class Stages(Adaptive):
    """Triage's stages for one view of a model. An image's score is its shift margin."""

    def __init__(self, problem: Problem, effort: float, stream: int = 0) -> None:
        super().__init__(problem, effort, stream)
        self.clean, self.rivals = clean_standing(problem)

    @property
    def progress(self) -> Tensor:
        return self.clean - self.scores

    def run(self) -> None:
        """If an audited image falls, all the abandoned ones are taken up again."""
        # L1 has more local optima, and so does a stand-in such as a vote's.
        rugged = self.problem.norm == "l1" or self.problem.model.combiner.has_stand_in
        effort = 2 * self.effort if rugged else self.effort
        lottery = self.keys.argsort()
        audits = math.ceil(effort * len(lottery) / IMAGES_FOR_EACH_AUDIT)
        abandoned, skipped = torch.zeros_like(self.broken), []
        for stage in STAGES:
            # A margin that is noisy, or has not moved, shows nothing.
            if not self.problem.model.randomised:
                lost = self.progress
                abandoned |= (self.scores > effort * stage.reach * lost) & (lost > 0)
            # The same lottery at every stage, so that the last sample has had them all.
            audited = (abandoned[lottery].cumsum(0) <= audits)[lottery.argsort()]
            skipped.append(abandoned & ~audited)
            self._run_stage(stage, effort, ~skipped[-1])
        if (abandoned & self.broken).any():
            for stage, images in zip(STAGES, skipped, strict=True):
                self._run_stage(stage, effort, images)
        if self.problem.norm == "l0" and len(rows := self.standing()):
            sparsest = Survivors(self.problem)
            sparsest.scores.masked_fill_(self.broken, BROKEN)
            sigma_zero(sparsest, math.ceil(self.effort * STEPS), enough=self.problem.eps)
            self.offer(rows, self.problem.threat.project(sparsest.images, self.problem.x)[rows])

    def resume(self) -> None:
        self._run_stage(_TRIAL, self.effort)

    def take(self, rows: Tensor, other: Self) -> None:
        self.offer(rows, other.images)  # The other's margins may be of other scores.

    def audit(self, model: Target) -> None:
        """Queries that improve on gradients show a loss that is rough, or has no gradient."""
        if not self.gains(self.problem.model, lambda part: part._query(_AUDIT_QUERIES)):
            return
        smoothed = model.view(
            guides=[with_neighbours(g, self.problem.threat) for g in model.guides]
        )
        if self.gains(smoothed):
            self.widen("neighbours", smoothed)
        with self.crediting("queries"):
            promising = ~self.broken
            for queries in _QUERY_ROUNDS:
                before = self.scores.clone()
                self._query(queries, promising)
                promising &= self.scores < _QUERY_REACH * (before - self.scores)

    def meet_randomness(self, models: dict[str, Target]) -> None:
        problem = self.problem
        super().meet_randomness(models)
        for model in (problem.model, *models.values()):
            self.widen("mean-loss", model.view(averages_losses=True))
        if problem.model.combiner.random:
            # Draws of the combiner cost little, so many of them choose between the attacks.
            exact = Survivors(
                replace(problem, model=problem.model.view(combiner_draws=_CHOOSING_DRAWS))
            )
            rows = torch.arange(len(problem.x), device=problem.x.device)
            exact.offer(rows, self.images)
            self.images, self.scores = exact.images, exact.scores
            with self.crediting("arc"):
                model = models.get(STRAIGHT_THROUGH, problem.model)
                for part in rows.split(problem.batch_size):
                    batch = replace(problem, model=model, x=problem.x[part], y=problem.y[part])
                    exact.offer(part, arc(batch))

    def _run_stage(self, stage: Stage, effort: float, among: Tensor | None = None) -> None:
        runs = Runs(self.problem, stage.betas, stage.ranks and self.rivals[:, stage.ranks])
        steps = math.ceil(effort * stage.steps)
        schedule, noisy = Cosine(steps, stage.resume or 2.0), self.problem.model.randomised
        search = Search(self.problem, runs.loss, schedule, steps, keeps_last=noisy)
        self.attack(search, "best" if stage.resume else "random", len(runs), among)

    def _query(self, queries: int, among: Tensor | None = None) -> None:
        looks = math.ceil(self.effort * queries)
        search = SquareSearch(self.problem, Runs(self.problem).loss, Constant(0.0), looks)
        self.attack(search, "best", among=among)
