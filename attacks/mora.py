"""MORA: reweigh the members at every step, so that none hides behind the ensemble's softmax."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import MinLen
from torch import Tensor
from torch.nn import functional as F

from attacks import rules
from attacks.contract import Attack, Problem, Proposal
from attacks.geometry import project, steepest
from attacks.margins import score_of, wrong_classes
from attacks.pursuit import Pursuit
from attacks.settings import Count, Share, changed, incomplete, lowered

_GAMMA: dict[rules.Rule, float] = {"softmax": 0.2, "vote": 0.8, "logits": 0.0}
_MOMENTUM = 0.25


def mora_loss(
    logits: Tensor, y: Tensor, rule: rules.Rule, beta: float, target: Tensor | None = None
) -> Tensor:
    """The sum over images of what MORA raises, from the members' M×N×k logits."""
    ensemble = rules.soft_scores(logits, rule)
    with torch.no_grad():
        rival = wrong_classes(ensemble, y).argmax(-1) if target is None else target
        softened = (_GAMMA[rule] * logits).softmax(-1)
        of_rival = score_of(softened, rival)
        weights = of_rival * (1 + score_of(softened, y) - of_rival)
        if rule != "logits":
            weights *= logits.argmax(-1) == y
        weights = weights.unsqueeze(-1)
        temperature = (rules.gap(logits).amax(0) / 10).clamp(min=1)
    members = (weights * logits).sum(0) / (temperature * (weights.sum(0) + 1e-8))
    ensemble = ensemble / rules.gap(ensemble).clamp(min=torch.finfo().eps)
    mixed = beta * members + (1 - beta) * ensemble
    if target is None:
        return F.cross_entropy(mixed, y, reduction="sum")
    return -F.cross_entropy(mixed, target, reduction="sum")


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
        self, pursuit: Pursuit, rows: Tensor, beta: float, targets: Tensor | None = None
    ) -> None:
        problem = pursuit.problem
        model, eps, norm = problem.model, problem.eps, problem.norm
        x, y = problem.x[rows], problem.y[rows]
        current = previous = pursuit.random_start(rows)
        for step in range(self.steps):
            with torch.enable_grad():
                leaf = current.detach().requires_grad_()
                logits = model.member_logits(leaf)
                target = None if targets is None else targets[rows]
                (gradient,) = torch.autograd.grad(
                    mora_loss(logits, y, model.rule, beta, target), leaf
                )
            size = eps * (1 + math.cos(math.pi * step / self.steps))
            ahead = project(current + size * steepest(pursuit.finite(gradient), norm), x, eps, norm)
            if step:
                move = (1 - _MOMENTUM) * (ahead - current) + _MOMENTUM * (current - previous)
                ahead = project(current + move, x, eps, norm)
            keep = pursuit.retire(rows, current, logits, step, self.steps)
            rows, x, y, previous, current = (part[keep] for part in (rows, x, y, current, ahead))
            if not len(rows):
                return
        pursuit.conclude(rows, current)


@dataclass(frozen=True)
class MORA(_Reweighing):
    """An attack made for ensembles: it weighs the members by how much they still matter."""

    betas: Annotated[tuple[Share, ...], MinLen(1)] = (0.5, 0.0, 0.25, 0.75, 1.0)
    """One run for each: the share of the reweighed members against the ensemble's output."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps") or incomplete(self, "betas")

    def run(self, problem: Problem) -> Proposal:
        pursuit = Pursuit(problem)
        for beta, rows in pursuit.runs(self.betas):
            self._climb(pursuit, rows, beta)
        return pursuit.proposal()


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
            rivals = wrong_classes(problem.model(problem.x), problem.y)
        ranked = rivals.topk(min(self.targets, problem.model.classes - 1)).indices
        pursuit = Pursuit(problem)
        for targets, rows in pursuit.runs(ranked.unbind(1)):
            self._climb(pursuit, rows, self.beta, targets)
        return pursuit.proposal()
