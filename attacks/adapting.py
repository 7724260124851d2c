"""Escalation: the survivors of an attack meet whatever their model's quirks call for.

A repaired gradient is one more way to propose images. It is tried on a few survivors, and all of
them pay for it only if it does better there than the attack had done.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from attacks.combiners import COMBINERS, MeanSoftmax
from attacks.contract import Problem, Proposal
from attacks.rewiring import Rewiring
from attacks.search import BROKEN
from attacks.stand_ins import with_soft_relus
from attacks.survivors import Survivors
from attacks.target import Target
from attacks.threat import TINY

IMAGES_FOR_EACH_AUDIT = 64
CLEAR_GAIN = 0.03
"""The share of the attack's own progress that a repair must add to count as better."""
STRAIGHT_THROUGH, INNER_SCORES = "straight-through", "inner-scores"
_SHARPNESSES = (10, 3)
_WATCHED_IMAGES = 8
_WATCHED_DRAWS = 8


class Adaptive(Survivors, ABC):
    """An attack that can be run again on some of its images, with another gradient."""

    def __init__(self, problem: Problem, effort: float, stream: int = 0) -> None:
        super().__init__(problem, stream)
        self.effort = effort
        self.repairs: dict[str, Tensor] = {}

    @abstractmethod
    def run(self) -> None:
        """The whole attack."""

    @abstractmethod
    def resume(self) -> None:
        """One short run from the best points."""

    @property
    @abstractmethod
    def progress(self) -> Tensor:
        """For each image, the amount against which a gain in score is measured."""

    def take(self, rows: Tensor, other: Self) -> None:
        """Keep the images that another attack found for these rows, where they are better."""
        self.keep(rows, other.images, other.scores)

    def audit(self, model: Target) -> None:
        """Look, without this model's gradients, for what they have missed."""

    def meet_randomness(self, models: dict[str, Target]) -> None:
        """Attack each of these views of a randomised model in full."""
        for name, model in models.items():
            self.widen(name, model)

    def adapt(self) -> Proposal:
        """Call it once the model's own gradient has done what it can."""
        if len(self.standing()):
            model, repaired = self.problem.model, _repaired(self.problem)
            if model.randomised:
                # Noisy scores cannot be compared on a few images.
                self.meet_randomness(repaired)
            else:
                self._repair(repaired)
        proposal = replace(self.proposal(), repairs=self.repairs)
        return replace(proposal, findings=()) if STRAIGHT_THROUGH in self.repairs else proposal

    def _repair(self, repaired: dict[str, Target]) -> None:
        base, reference = self.problem.model, self
        for name, model in repaired.items():
            # Inner scores have a scale of their own, so a gain in them would not show.
            if name == INNER_SCORES or self.gains(model):
                base, reference = model, self.widen(name, model)
        soft = [
            base.view(guides=[with_soft_relus(guide, sharpness) for guide in base.guides])
            for sharpness in _SHARPNESSES
        ]
        if reference.gains(soft[0]):
            for model in soft:
                self.widen("soft-relu", model)
        self.audit(base)

    def sample(self) -> Tensor:
        """The rows of a few survivors: the nearest to breaking, and as many drawn by seed."""
        count = math.ceil(self.effort * len(self.scores) / IMAGES_FOR_EACH_AUDIT)
        nearness = (self.scores / self.progress.clamp(min=TINY)).masked_fill(self.broken, math.inf)
        lottery = self.keys.masked_fill(self.broken, torch.iinfo(torch.int64).max)
        return self.standing((ranks(nearness) < count) | (ranks(lottery) < count))

    def part(self, rows: Tensor, model: Target) -> Self:
        """The same attack, not yet run, on some of the images and another view of the model."""
        whole, self._searches = self.problem, self._searches + 1
        seeds = [whole.seeds[row] for row in rows.tolist()]
        problem = replace(whole, model=model, x=whole.x[rows], y=whole.y[rows], seeds=seeds)
        return type(self)(problem, self.effort, stream=self._searches % 2**16)

    def gains(self, model: Target, attempt: Callable[[Self], None] | None = None) -> bool:
        """Whether a short attempt from the best points of a few survivors clearly improves one."""
        if not len(rows := self.sample()):
            return False
        trial = self.part(rows, model)
        trial.images, trial.scores, trial.eps = self.images[rows], self.scores[rows], self.eps[rows]
        (attempt or type(self).resume)(trial)
        return bool(self.clearly_lower(trial.scores, self.scores[rows], rows).any())

    def clearly_lower(self, scores: Tensor, before: Tensor, rows: Tensor | slice) -> Tensor:
        return (scores == BROKEN) | (before - scores > CLEAR_GAIN * self.progress[rows].abs())

    def widen(self, name: str, model: Target) -> Self:
        """Run the whole attack on all the survivors, with another view of the model."""
        if not len(rows := self.standing()):
            return self
        other = self.part(rows, model)
        other.run()
        with self.crediting(name):
            self.take(rows, other)
        return other

    def improved(self, before: Tensor) -> Tensor:
        """The images that count as a repair's work, given the scores from before it."""
        return self.broken & (before != BROKEN)

    @contextmanager
    def crediting(self, name: str) -> Iterator[None]:
        before = self.scores.clone()
        yield
        self.repairs[name] = self.improved(before) | self.repairs.get(name, False)


def ranks(values: Tensor) -> Tensor:
    return values.argsort().argsort()


def _repaired(problem: Problem) -> dict[str, Target]:
    """The views of the model whose gradient or scores differ from its own."""
    model = problem.model
    if model.built_in:
        return {}
    if not (members := model.rewirings):
        x = problem.x if model.sample is None else model.sample
        # A fit needs several different images, so a few are rolled to make more.
        count = min(_WATCHED_IMAGES, max(4, problem.batch_size))
        x = torch.stack([x[at % len(x)].roll([at // len(x)] * 2, (1, 2)) for at in range(count)])
        draws = _WATCHED_DRAWS if model.noisy else 1
        members += [Rewiring(member, x, model.classes, draws) for member in model.members]
    views = {}
    if any(member.links for member in members):
        views[STRAIGHT_THROUGH] = model.view(guides=[member.outputs for member in members])
    own_rule = type(model.combiner) not in COMBINERS.values() and not model.combiner.random
    if own_rule or any(member.hides_scores for member in members):
        # One module may hide a whole ensemble, whose members MORA can then weigh.
        alone = len(members) == 1 and not model.combiner.random
        guides = [member.inner_scores if alone else member.pooled_scores for member in members]
        rule = MeanSoftmax() if own_rule else None
        views[INNER_SCORES] = model.view(guides=guides, guide_rule=rule)
    return views
