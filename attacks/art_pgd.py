"""ART's PGD, stepping only the images that still stand."""

from typing import Any

import torch
from art.attacks.evasion import ProjectedGradientDescentPyTorch
from torch import Tensor
from torch.nn import functional as F

from attacks import rules
from attacks.art_classifier import ART_NORMS, Classifier
from attacks.contract import Problem, Proposal
from attacks.geometry import rescaled
from attacks.pursuit import Pursuit


class _WatchedClassifier(Classifier):
    """Keeps the members' logits of its last pass, and sees NaN before ART zeroes it."""

    def __init__(self, pursuit: Pursuit) -> None:
        self._pursuit = pursuit
        super().__init__(self._soft_scores, pursuit.problem.x, pursuit.problem.model.classes)

    def _soft_scores(self, x: Tensor) -> Tensor:
        model = self._pursuit.problem.model
        self.member_logits = model.member_logits(x)
        return rules.soft_scores(self.member_logits, model.rule)

    def loss_gradient(self, x: Tensor, y: Tensor, **_: Any) -> Tensor:
        return rescaled(self._pursuit.finite(super().loss_gradient(x, y)))


class SurvivorPGD(ProjectedGradientDescentPyTorch):  # type: ignore[misc]
    """ART's step, from per-image random starts, until the real decision rule is fooled.

    With no restarts it makes one run from the clean images.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        steps: int,
        step_size: float,
        restarts: int = 0,
        decay: float | None = None,
    ) -> None:
        self._pursuit = Pursuit(problem)
        super().__init__(
            _WatchedClassifier(self._pursuit),
            norm=ART_NORMS[problem.norm],
            # ART refuses numpy's floats, and a step of zero.
            eps=float(problem.eps),
            eps_step=float(step_size * problem.eps) or step_size,
            decay=decay,
            max_iter=steps,
            num_random_init=restarts,
            verbose=False,
        )

    @torch.enable_grad()
    def propose(self) -> Proposal:
        pursuit = self._pursuit
        for _, rows in pursuit.runs(range(max(1, self.num_random_init))):
            self._climb(rows)
        return pursuit.proposal()

    def _climb(self, rows: Tensor) -> None:
        pursuit, problem = self._pursuit, self._pursuit.problem
        x, labels = problem.x[rows], F.one_hot(problem.y[rows], problem.model.classes)
        current = pursuit.random_start(rows) if self.num_random_init else x
        momentum = torch.zeros_like(x)
        for step in range(self.max_iter):
            following = self._compute_pytorch(
                current, x, labels, None, self.eps, self.eps_step, False, momentum
            )
            keep = pursuit.retire(rows, current, self.estimator.member_logits, step, self.max_iter)
            rows, x, labels, current, momentum = (
                tensor[keep] for tensor in (rows, x, labels, following, momentum)
            )
            if not len(rows):
                return
        pursuit.conclude(rows, current)

    @staticmethod
    def _projection(values: Tensor, eps: float, norm_p: float) -> Tensor:
        # ART's builds a float64 copy of ε for every pixel, on the host, at every step.
        if norm_p == ART_NORMS["linf"]:
            return values.clamp(-eps, eps)
        return values.renorm(2, 0, eps)
