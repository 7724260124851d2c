"""The loop that keeps a batch of fixed shape full of the trials that still have work."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from attacks.combiners import Combiner
from attacks.contract import Attack, Problem
from attacks.settings import Count, Norm, lowered
from attacks.step import Memory, Position, Schedule
from attacks.target import DRAWS, Answer
from attacks.threat import THREATS, per_image

STEPS_BETWEEN_READS = 10
"""The host looks this seldom at which trials have ended, so that a GPU seldom waits for it."""
HOSTS = ("cpu",)
"""The devices whose values can be read without a wait."""
BROKEN = -math.inf
MOST_RIGHT = 0.35
"""A nearest mistake may be right in this share of a randomised model's draws. It is under a half,
since the nearest of many is a lucky one."""


@dataclass(frozen=True)
class Trials:
    """A trial is one run on one image. Every tensor has a row for each trial."""

    image: Tensor
    """The image's row in the problem."""
    run: Tensor
    x: Tensor
    y: Tensor
    key: Tensor
    eps: Tensor
    current: Tensor
    best: Tensor
    lowest: Tensor
    """The score of `best`, which is `BROKEN` once the model is fooled."""
    step: Tensor
    left: Tensor
    """How many more times the model sees it, at most."""
    finite: Tensor
    memory: Memory

    def tensors(self) -> list[Tensor]:
        return [
            *(value for value in vars(self).values() if isinstance(value, Tensor)),
            *self.memory,
        ]

    def at(self, rows: Tensor) -> Self:
        taken = {k: v.index_select(0, rows) for k, v in vars(self).items() if k != "memory"}
        return type(self)(**taken, memory=tuple(v.index_select(0, rows) for v in self.memory))


Loss = Callable[[Tensor, Combiner, Trials], tuple[Tensor, Tensor]]
"""From M×N×k logits: each trial's loss, to be raised, and its score, which is low near breaking."""


@dataclass
class Search:
    """Steps for a table of trials. A trial that has ended is masked, and then gives up its place.

    Args:
        problem: The images, the threat and the model.
        loss: The objective.
        schedule: The update rule.
        looks: How often the model sees a trial, which is once more than its steps if the last
            point is to be judged too.
        keeps_last: Whether a trial's result is its last point, and not that of lowest score,
            which on a randomised model would be the luckiest.
    """

    problem: Problem
    loss: Loss
    schedule: Schedule
    looks: int
    keeps_last: bool = False

    def run(self, trials: Trials, runs: int) -> None:
        """Work through the trials in place. They are ordered by run, and then by image."""
        left = [self.looks] * len(trials.left)
        on_host = trials.left.device.type in HOSTS
        while left:
            # A GPU plans its kernels anew for every shape, so it gets few shapes.
            wanted = len(left) if on_host else 1 << (len(left) - 1).bit_length()
            width = min(wanted, self.problem.batch_size, len(trials.left))
            rows = (trials.left == 0).byte().argsort(stable=True)[:width]
            batch, longest = trials.at(rows), max(left[:width])
            for step in range(block := min(STEPS_BETWEEN_READS, longest)):
                batch = self.step(batch, last=step + 1 == longest)
                if on_host and not batch.left.all():
                    break
            for table, values in zip(trials.tensors(), batch.tensors(), strict=True):
                table.index_copy_(0, rows, values)
            if not on_host and len(left) <= width and max(left) <= block:
                return
            # Earlier runs go on, so that the result does not depend on which ran side by side.
            needed = (trials.lowest == BROKEN).view(runs, -1).cumsum(0) == 0
            trials.left.mul_(needed.flatten())
            left = [count for count in trials.left.tolist() if count]

    def step(self, trials: Trials, *, last: bool = False) -> Trials:
        """If this is the `last` look at all of the trials, it needs no gradient."""
        live = trials.left > 0
        answer, score, gradient = (self.glance if last else self.look)(trials)
        score, eps = self.judge(trials, answer, score)
        better = live if self.keeps_last else live & (score < trials.lowest)
        threat = THREATS[self.problem.norm](per_image(eps))
        at = Position(trials.current, trials.memory, per_image(trials.step), threat, trials.x)
        current, memory = self.schedule.move(at, gradient.nan_to_num(0, 0, 0))
        return replace(
            trials,
            current=current,
            memory=memory,
            eps=eps.where(live, trials.eps),
            best=trials.current.where(per_image(better), trials.best),
            lowest=score.where(better, trials.lowest),
            step=trials.step + live,
            left=(trials.left - 1) * (live & (score != BROKEN)),
            finite=trials.finite & (gradient.flatten(1).sum(1).isfinite() | ~live),
        )

    def look(self, trials: Trials) -> tuple[Answer, Tensor, Tensor]:
        """One pass: the model's answer, each trial's score, and the gradient of its loss."""
        with torch.enable_grad():
            trials = replace(trials, current=trials.current.detach().requires_grad_())
            answer = self.problem.model.answer(trials.current)
            loss, score = answer.mean(lambda logits, rule: self.loss(logits, rule, trials))
            total = loss.sum() if loss.requires_grad else 0 * trials.current.sum()
            (gradient,) = torch.autograd.grad(total, trials.current)
        return answer, score.detach(), gradient

    @torch.no_grad()
    def glance(self, trials: Trials) -> tuple[Answer, Tensor, Tensor]:
        """As `look`, with zeros for the gradient."""
        answer = self.problem.model.answer(trials.current)
        _, score = answer.mean(lambda logits, rule: self.loss(logits, rule, trials))
        return answer, score, torch.zeros_like(trials.x)

    def judge(self, trials: Trials, answer: Answer, score: Tensor) -> tuple[Tensor, Tensor]:
        """Each trial's final score, and its budget for the next step."""
        return standing_score(answer, trials.y, score), trials.eps


def standing_score(answer: Answer, y: Tensor, margin: Tensor) -> Tensor:
    """The margin, or for a randomised model the share of right draws; `BROKEN` if there is none."""
    right = answer.right(y)
    score = right + 0.01 * margin.tanh() if answer.randomised else margin
    return score.masked_fill(right == 0, BROKEN)


@dataclass(frozen=True)
class GradientAttack(Attack):
    """An attack that follows gradients with a `Search`."""

    version = 2
    norms: ClassVar[tuple[Norm, ...]] = ("linf", "l2")
    batch_independent = True
    batches = 4

    draws: Count = field(default=DRAWS, kw_only=True, metadata={"added": True})
    """The draws of a randomised model over which each step averages."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "draws")

    def drawing(self, problem: Problem) -> Problem:
        return replace(problem, model=problem.model.view(draws=self.draws))
