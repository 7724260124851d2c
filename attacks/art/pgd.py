"""ART's PGD, stepping only the images that still stand."""

from typing import Any

import torch
from art.attacks.evasion import ProjectedGradientDescentPyTorch
from torch import Tensor
from torch.nn import functional as F

from attacks.art.classifier import ART_NORMS, ArtClassifier
from attacks.contract import Problem, Proposal
from attacks.geometry import rescaled
from attacks.survivors import SurvivorTracker


class _WatchedClassifier(ArtClassifier):
    """Keeps the members' logits of its last pass, and sees NaN before ART zeroes it."""

    def __init__(self, tracker: SurvivorTracker) -> None:
        self._tracker = tracker
        super().__init__(self._soft_scores, tracker.problem.x, tracker.problem.model.classes)

    def _soft_scores(self, x: Tensor) -> Tensor:
        model = self._tracker.problem.model
        self.member_logits = model.member_logits(x)
        return model.combiner.stand_in(self.member_logits)

    def loss_gradient(self, x: Tensor, y: Tensor, **_: Any) -> Tensor:
        return rescaled(self._tracker.finite(super().loss_gradient(x, y)))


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
        self._tracker = SurvivorTracker(problem)
        super().__init__(
            _WatchedClassifier(self._tracker),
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
        tracker = self._tracker
        for _, rows in tracker.runs(range(max(1, self.num_random_init))):
            self._climb(rows)
        return tracker.proposal()

    def _climb(self, rows: Tensor) -> None:
        tracker, problem = self._tracker, self._tracker.problem
        x, labels = problem.x[rows], F.one_hot(problem.y[rows], problem.model.classes)
        current = tracker.random_start(rows) if self.num_random_init else x
        momentum = torch.zeros_like(x)
        for step in range(self.max_iter):
            following = self._compute_pytorch(
                current, x, labels, None, self.eps, self.eps_step, False, momentum
            )
            keep = tracker.retire(rows, current, self.estimator.member_logits, step, self.max_iter)
            rows, x, labels, current, momentum = (
                tensor[keep] for tensor in (rows, x, labels, following, momentum)
            )
            if not len(rows):
                return
        if self.max_iter == 1 and not self.num_random_init:
            tracker.images[rows] = current  # FGSM has no other images to weigh these against.
        else:
            tracker.conclude(rows, current)

    @staticmethod
    def _projection(values: Tensor, eps: float, norm_p: float) -> Tensor:
        # ART's builds a float64 copy of ε for every pixel, on the host, at every step.
        if norm_p == ART_NORMS["linf"]:
            return values.clamp(-eps, eps)
        return values.renorm(2, 0, eps)
