"""σ-zero (Cinà et al., 2025), which seeks the fewest changed values that fool a model."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.combiners import Combiner
from attacks.losses import shift_loss
from attacks.margins import shift_margin
from attacks.search import BROKEN, MOST_RIGHT, Search, Trials
from attacks.step import Adam, Cosine, Memory, Position
from attacks.survivors import Survivors
from attacks.target import Answer
from attacks.threat import IMAGE_AXES, L0, rescaled

STEPS = 1000
_SMOOTHING = 1e-3
_FIRST_THRESHOLD, _THRESHOLD_RATE = 0.3, 0.01
_LAST_RATE = 0.1


def sigma_zero(survivors: Survivors, steps: int, enough: float = 0) -> None:
    """Each image's score becomes its fewest changed values, or `BROKEN` once they are `enough`.

    In place of a budget, each trial adapts the threshold under which a change is dropped.
    """
    budgets, survivors.eps = survivors.eps, torch.full_like(survivors.eps, _FIRST_THRESHOLD)
    search = _Thinning(survivors.problem, _loss, _Thresholded(1.0, steps), steps, enough=enough)
    survivors.attack(search, "clean")
    survivors.eps = budgets


def _loss(logits: Tensor, rule: Combiner, trials: Trials) -> tuple[Tensor, Tensor]:
    margin, squares = shift_margin(logits, trials.y, rule), (trials.current - trials.x).square()
    changed_share = (squares / (squares + _SMOOTHING)).mean(IMAGE_AXES)
    return shift_loss(logits, trials.y, rule, margin) * (margin >= 0) - changed_share, margin


def _rate(step: Tensor, steps: int) -> Tensor:
    return _LAST_RATE + (1 - _LAST_RATE) * Cosine(steps).share(step)


@dataclass(frozen=True)
class _Thresholded(Adam):
    steps: int

    def move(self, at: Position, gradient: Tensor) -> tuple[Tensor, Memory]:
        change, memory = self.change(at, rescaled(gradient))
        images = (at.images + _rate(at.step, self.steps) * change).clamp(0, 1)
        return images.where((images - at.x).abs() >= at.threat.eps, at.x), memory


@dataclass(kw_only=True)
class _Thinning(Search):
    enough: float

    def judge(self, trials: Trials, answer: Answer, score: Tensor) -> tuple[Tensor, Tensor]:
        fell = answer.right(trials.y) <= MOST_RIGHT
        count = L0.size(trials.current - trials.x).masked_fill(~fell, math.inf)
        drift = _THRESHOLD_RATE * _rate(trials.step, self.looks) * (2 * fell - 1)
        return count.masked_fill(count <= self.enough, BROKEN), (trials.eps + drift).clamp(0, 1)
