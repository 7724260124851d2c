"""MORA: reweigh the members at every step, so that none hides behind the ensemble's softmax."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import MinLen
from torch import Tensor
from torch.nn import functional as F

from attacks.combiners import Combiner, gap
from attacks.contract import Attack, Norm, Problem, Proposal
from attacks.geometry import project, steepest
from attacks.margins import score_of, strongest_rivals, wrong_classes
from attacks.settings import Count, Share, changed, incomplete, lowered
from attacks.survivors import Objective, SurvivorTracker

_MOMENTUM = 0.25


def mora_loss(
    logits: Tensor,
    y: Tensor,
    combiner: Combiner,
    beta: float | Tensor,
    target: Tensor | None = None,
) -> Tensor:
    """The sum over images of what MORA raises, from the members' M×N×k logits."""
    ensemble = combiner.stand_in(logits)
    with torch.no_grad():
        rival = wrong_classes(ensemble, y).argmax(-1) if target is None else target
        softened = (combiner.mora_gamma * logits).softmax(-1)
        of_rival = score_of(softened, rival)
        weights = of_rival * (1 + score_of(softened, y) - of_rival)
        if combiner.mora_skips_fooled:
            weights *= logits.argmax(-1) == y
        weights = weights.unsqueeze(-1)
        temperature = (gap(logits).amax(0) / 10).clamp(min=1)
    members = (weights * logits).sum(0) / (temperature * (weights.sum(0) + 1e-8))
    ensemble = ensemble / gap(ensemble).clamp(min=torch.finfo().eps)
    mixed = beta * members + (1 - beta) * ensemble
    if target is None:
        return F.cross_entropy(mixed, y, reduction="sum")
    return -F.cross_entropy(mixed, target, reduction="sum")


def momentum_step(
    current: Tensor,
    previous: Tensor | None,
    gradient: Tensor,
    size: float | Tensor,
    x: Tensor,
    eps: float | Tensor,
    norm: Norm,
) -> Tensor:
    """APGD's step within `eps` of `x`. A run's first step has no `previous` images."""
    ahead = project(current + size * steepest(gradient, norm), x, eps, norm)
    if previous is None:
        return ahead
    move = (1 - _MOMENTUM) * (ahead - current) + _MOMENTUM * (current - previous)
    return project(current + move, x, eps, norm)


def climb(
    tracker: SurvivorTracker,
    rows: Tensor,
    start: Tensor,
    loss: Objective,
    steps: int,
    first_step: float = 2.0,
) -> tuple[Tensor, Tensor]:
    """Take steps that fall on a cosine from `first_step` times ε to zero.

    Returns the rows that still stand, and their last images, which the model has not yet seen.
    """
    problem = tracker.problem
    eps, norm, x = problem.eps, problem.norm, problem.x[rows]
    current, previous = start, None
    for step in range(steps):
        logits, gradient = tracker.gradient(loss, rows, current)
        size = first_step / 2 * eps * (1 + math.cos(math.pi * step / steps))
        ahead = momentum_step(current, previous, gradient, size, x, eps, norm)
        keep = tracker.retire(rows, current, logits, step, steps)
        rows, x, previous, current = (part[keep] for part in (rows, x, current, ahead))
        if not len(rows):
            break
    return rows, current


@dataclass(frozen=True)
class _Reweighing(Attack):
    citation = """@inproceedings{yu2022mora,
  title = {{MORA}: Improving Ensemble Robustness Evaluation with Model-Reweighing Attack},
  author = {Yu, Yunrui and Gao, Xitong and Xu, Cheng-Zhong},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2022}
}"""
    norms = ("linf", "l2")
    batch_independent = True

    steps: Count = 100
    """Gradient steps in a run."""

    def _climb(
        self, tracker: SurvivorTracker, rows: Tensor, beta: float, targets: Tensor | None = None
    ) -> None:
        y, combiner = tracker.problem.y, tracker.problem.model.combiner

        def loss(logits: Tensor, rows: Tensor, _: Tensor) -> Tensor:
            target = None if targets is None else targets[rows]
            return mora_loss(logits, y[rows], combiner, beta, target)

        rows, images = climb(tracker, rows, tracker.random_start(rows), loss, self.steps)
        if len(rows):
            tracker.conclude(rows, images)


@dataclass(frozen=True)
class MORA(_Reweighing):
    """An attack made for ensembles: it weighs the members by how much they still matter."""

    betas: Annotated[tuple[Share, ...], MinLen(1)] = (0.5, 0.0, 0.25, 0.75, 1.0)
    """One run for each: the share of the reweighed members against the ensemble's output."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps") or incomplete(self, "betas")

    def run(self, problem: Problem) -> Proposal:
        tracker = SurvivorTracker(problem)
        for beta, rows in tracker.runs(self.betas):
            self._climb(tracker, rows, beta)
        return tracker.proposal()


@dataclass(frozen=True)
class MultiTargetMORA(_Reweighing):
    """MORA's targeted runs alone; the paper's multi-target form is their worst case with mora."""

    targets: Count = 9
    """One run towards each of this many wrong classes, the strongest first."""
    beta: Share = 0.5
    """The share of the reweighed members against the ensemble's output."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps", "targets") or changed(self, "beta")

    def run(self, problem: Problem) -> Proposal:
        with torch.no_grad():
            ranked = strongest_rivals(problem.model(problem.x), problem.y, self.targets)
        tracker = SurvivorTracker(problem)
        for targets, rows in tracker.runs(ranked.unbind(1)):
            self._climb(tracker, rows, self.beta, targets)
        return tracker.proposal()
