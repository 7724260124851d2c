"""Triage: spend passes only on the images that are near to breaking."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import Gt, Le
from torch import Tensor

from attacks.citations import YU
from attacks.contract import Finding, Problem, Proposal
from attacks.losses import Runs, clean_standing
from attacks.search import GradientAttack, Search
from attacks.settings import lowered
from attacks.step import Cosine
from attacks.survivors import Survivors

ESCALATED = Finding(
    "escalated",
    "An image that triage had given up on fell when it was audited. The rest of its chunk then "
    "got every stage, but other chunks may hold more such images.",
    "Raise triage.effort until the accuracy stops falling, or run the standard suite.",
)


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
_IMAGES_FOR_EACH_AUDIT = 64


@dataclass(frozen=True)
class Triage(GradientAttack):
    """Short runs of MORA and of a margin loss, for the images that are still near to breaking."""

    citation = YU
    for_ensembles = True
    batch_independent = False

    effort: Annotated[float, Gt(0), Le(1000)] = 1.0
    """Multiplies each stage's steps and reach, and the number of images that are audited."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "effort", "draws")

    def run(self, problem: Problem) -> Proposal:
        stages = Stages(self.drawing(problem), self.effort)
        escalated = (ESCALATED,) if stages.run() else ()
        return Proposal(stages.images, findings=escalated + stages.proposal().findings)


class Stages(Survivors):
    """Triage's stages for one model. An image's score is its shift margin."""

    def __init__(self, problem: Problem, effort: float) -> None:
        super().__init__(problem)
        # A stand-in, such as a vote's, is a poorer guide and leaves more local optima.
        self.effort = 2 * effort if problem.model.combiner.has_stand_in else effort
        self.clean, self.rivals = clean_standing(problem)

    def run(self) -> bool:
        """Whether an audited image fell, so that all the abandoned ones were taken up again."""
        lottery = self.keys.argsort()
        audits = math.ceil(self.effort * len(lottery) / _IMAGES_FOR_EACH_AUDIT)
        abandoned, skipped = torch.zeros_like(self.broken), []
        for stage in STAGES:
            abandoned |= self.out_of(self.effort * stage.reach)
            # The same lottery at every stage, so that the last sample has had them all.
            audited = (abandoned[lottery].cumsum(0) <= audits)[lottery.argsort()]
            skipped.append(abandoned & ~audited)
            self.run_stage(stage, ~skipped[-1])
        if escalated := bool((abandoned & self.broken).any()):
            for stage, images in zip(STAGES, skipped, strict=True):
                self.run_stage(stage, images)
        return escalated

    def out_of(self, reach: float) -> Tensor:
        """The images to give up on. A margin that is noisy, or has not moved, shows nothing."""
        lost = self.clean - self.scores
        return (self.scores > reach * lost) & (lost > 0) & (not self.problem.model.randomised)

    def run_stage(self, stage: Stage, among: Tensor) -> None:
        runs = Runs(self.problem, stage.betas, stage.ranks and self.rivals[:, stage.ranks])
        steps = math.ceil(self.effort * stage.steps)
        schedule, noisy = Cosine(steps, stage.resume or 2.0), self.problem.model.randomised
        search = Search(self.problem, runs.loss, schedule, steps, keeps_last=noisy)
        self.attack(search, "best" if stage.resume else "random", len(runs), among)
