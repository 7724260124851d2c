"""Triage: spend passes only on the images that are near to breaking."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated

import torch
from annotated_types import Gt, Le
from torch import Tensor

from attacks.contract import Attack, Finding, Problem, Proposal
from attacks.geometry import RandomStreams
from attacks.margins import shift_loss, shift_margin, strongest_rivals
from attacks.mora import MORA, climb, mora_loss
from attacks.settings import lowered
from attacks.survivors import SurvivorTracker

ESCALATED = Finding(
    "escalated",
    "An image that triage had given up on fell when it was audited. The rest of its chunk then "
    "got every stage, but other chunks may hold more such images.",
    "Raise triage.effort until the accuracy stops falling, or run the standard suite.",
)


@dataclass(frozen=True)
class Stage:
    """Runs for the images whose margin is under `reach` times what it has lost so far."""

    reach: float
    steps: int
    betas: tuple[float, ...] = ()
    """A run of MORA's loss for each; with none, the loss is the shift loss."""
    ranks: range | None = None
    """A run towards each of these wrong classes, of which the strongest is 0."""
    resume: float = 0.0
    """Go on from the best point with a first step of this share of ε, and not from a random one."""


STAGES = (
    Stage(math.inf, 8, betas=(0.5,)),
    Stage(1.5, 10, resume=1.0),
    Stage(0.5, 8, betas=(0.5,), ranks=range(2)),
    Stage(0.25, 15, resume=0.5),
    Stage(0.15, 15, betas=(0.0, 0.75)),
    Stage(0.12, 8, betas=(0.5,), ranks=range(2, 9)),
    Stage(0.12, 15, ranks=range(3)),
    Stage(0.06, 20, betas=(0.25, 0.5, 1.0)),
    Stage(0.06, 30, resume=0.25),
)
_IMAGES_FOR_EACH_AUDIT = 64
_SEEDS_FOR_EACH_STAGE = 16


@dataclass(frozen=True)
class Triage(Attack):
    """Short runs of MORA and of a margin loss, for the images that are still near to breaking."""

    citation = MORA.citation
    norms = ("linf", "l2")

    effort: Annotated[float, Gt(0), Le(1000)] = 1.0
    """Multiplies each stage's steps and reach, and the number of images that are audited."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "effort")

    def run(self, problem: Problem) -> Proposal:
        # A stand-in, such as a vote's, is a poorer guide and leaves more local optima.
        effort = 2 * self.effort if problem.model.combiner.has_stand_in else self.effort
        search = _Search(problem, effort)
        everyone = torch.arange(len(problem.x), device=problem.x.device)
        lottery = RandomStreams(problem.seeds).uniform(everyone, (1,)).flatten().argsort()
        audits = math.ceil(effort * len(problem.x) / _IMAGES_FOR_EACH_AUDIT)
        abandoned, skipped = torch.zeros_like(search.fallen), []
        for index, stage in enumerate(STAGES):
            abandoned |= search.out_of(effort * stage.reach)
            # The same lottery at every stage, so that the last sample has had them all.
            skipped.append(abandoned.index_fill(0, lottery[abandoned[lottery]][:audits], False))
            search.attack(index, ~skipped[-1])
        if (abandoned & search.fallen).any():
            search.findings.append(ESCALATED)
            for index, images in enumerate(skipped):
                search.attack(index, images)
        return Proposal(search.best.clamp(0, 1), findings=tuple(dict.fromkeys(search.findings)))


class _Search:
    """Each image's best point so far and its shift margin, which is −∞ once it has fallen."""

    def __init__(self, problem: Problem, effort: float) -> None:
        self.problem, self.effort = problem, effort
        with torch.no_grad():
            logits = problem.model.member_logits(problem.x)
            self.rivals = strongest_rivals(problem.model.combiner.stand_in(logits), problem.y)
        self.clean = shift_margin(logits, problem.y, problem.model.combiner)
        self.best, self.lowest = problem.x.clone(), self.clean.clone()
        self.findings: list[Finding] = []

    @property
    def fallen(self) -> Tensor:
        return self.lowest.isneginf()

    def out_of(self, reach: float) -> Tensor:
        """The images to give up on. A margin that is noisy, or has not moved, shows nothing."""
        lost = self.clean - self.lowest
        return (self.lowest > reach * lost) & (lost > 0) & (not self.problem.model.randomised)

    def attack(self, index: int, chosen: Tensor) -> None:
        """Run a stage. Its runs share batches, since few images are left for most stages."""
        stage, rows = STAGES[index], (chosen & ~self.fallen).nonzero().flatten()
        ranks = [rank for rank in stage.ranks or [0] if rank < self.rivals.shape[1]]
        runs = list(enumerate(product(stage.betas or [0.0], ranks)))
        trials = [(row, run, beta, rank) for run, (beta, rank) in runs for row in rows.tolist()]
        if not trials:
            return
        size = len(self.problem.x)
        batches = (trials[first : first + size] for first in range(0, len(trials), size))
        ends = [self._try(index, batch) for batch in batches]
        images, margins = (torch.cat(part) for part in zip(*ends, strict=True))
        lowest, run = margins.view(len(runs), len(rows)).min(0)
        best = images[run * len(rows) + torch.arange(len(rows), device=rows.device)]
        _keep_lower(self.best, self.lowest, rows, best, lowest)

    def _try(self, index: int, trials: list[tuple[int, int, float, int]]) -> tuple[Tensor, Tensor]:
        """The best point and the lowest margin of each trial: a row, a run, its β and its rank."""
        stage, whole = STAGES[index], self.problem
        rows, _, betas, ranks = (
            torch.tensor(column, device=whole.x.device) for column in zip(*trials, strict=True)
        )
        seeds = [
            (whole.seeds[row] * len(STAGES) + index) * _SEEDS_FOR_EACH_STAGE + run
            for row, run, *_ in trials
        ]
        y, combiner, targets = whole.y[rows], whole.model.combiner, self.rivals[rows, ranks]
        tracker = SurvivorTracker(replace(whole, x=whole.x[rows], y=y, seeds=seeds))
        best, lowest = self.best[rows], self.lowest[rows]

        def loss(logits: Tensor, live: Tensor, images: Tensor) -> Tensor:
            margins = shift_margin(logits, y[live], combiner)
            _keep_lower(best, lowest, live, images, margins)
            target = targets[live] if stage.ranks else None
            if stage.betas:
                return mora_loss(logits, y[live], combiner, betas[live, None], target)
            return shift_loss(logits, y[live], combiner, margins, target)

        live = torch.arange(len(rows), device=rows.device)
        start = best.clone() if stage.resume else tracker.random_start(live)
        steps = math.ceil(self.effort * stage.steps)
        live, last = climb(tracker, live, start, loss, steps, stage.resume or 2.0)
        if whole.model.randomised:
            tracker.conclude(live, last)
        self.findings += tracker.proposal().findings
        fell = tracker.retired
        best[fell] = tracker.images[fell]
        return best, lowest.masked_fill(fell, -math.inf)


def _keep_lower(
    best: Tensor, lowest: Tensor, rows: Tensor, images: Tensor, margins: Tensor
) -> None:
    lower = margins < lowest[rows]
    lowest[rows] = torch.where(lower, margins, lowest[rows])
    best[rows] = torch.where(lower.view(-1, 1, 1, 1), images, best[rows])
