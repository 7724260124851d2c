"""An attack's best candidate for each image, over all of its runs."""

import math
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from attacks import streams
from attacks.contract import Problem, Proposal
from attacks.findings import NAN_GRADIENTS, is_late
from attacks.margins import shift_margin
from attacks.search import BROKEN, Search, Trials, standing_score
from attacks.threat import THREATS, per_image

Start = Literal["clean", "random", "best"]


class Survivors:
    """Each image's best candidate so far, and its score, which is `BROKEN` once it has fallen."""

    def __init__(self, problem: Problem, stream: int = 0) -> None:
        self.problem = problem
        self.images = problem.x.clone()
        self.scores = torch.full_like(problem.y, math.inf, dtype=torch.float32)
        self.eps = torch.full_like(self.scores, problem.eps)
        self.late = torch.zeros_like(problem.y, dtype=torch.bool)
        self.all_finite = self.late.new_ones(())
        self._searches = stream << 32

    @cached_property
    def keys(self) -> Tensor:
        return streams.keys_of(self.problem.seeds, self.problem.x.device)

    @property
    def broken(self) -> Tensor:
        return self.scores == BROKEN

    def standing(self, among: Tensor | None = None) -> Tensor:
        """The rows of the unbroken images. The host must wait for them."""
        return (~self.broken if among is None else among & ~self.broken).nonzero().flatten()

    def attack(
        self, search: Search, start: Start = "random", runs: int = 1, among: Tensor | None = None
    ) -> None:
        """Give each unbroken image these runs, of which the first to break it counts."""
        self._searches += 1
        if not runs or not len(rows := self.standing(among)):
            return
        trials = self._trials(search, start, rows, runs)
        search.run(trials, runs)
        winners = trials.lowest.view(runs, -1).nan_to_num(math.inf, neginf=BROKEN).argmin(0)
        won = trials.at(winners * len(rows) + torch.arange(len(rows), device=rows.device))
        self.keep(rows, won.best, won.lowest)
        self.eps[rows] = won.eps
        self.late[rows] = (won.lowest == BROKEN) & is_late(won.step - 1, search.looks - 1)
        self.all_finite &= trials.finite.all()

    def _trials(self, search: Search, start: Start, rows: Tensor, runs: int) -> Trials:
        image = rows.repeat(runs)
        run = torch.arange(len(image), device=rows.device) // len(rows)
        key = streams.substream(streams.substream(self.keys[image], self._searches), run)
        x, eps, best = self.problem.x[image], self.eps[image], self.images[image]
        if start == "random":
            current = THREATS[self.problem.norm](per_image(eps)).start(key, x)
        else:
            current = (x if start == "clean" else best).clone()
        return Trials(
            *(image, run, x, self.problem.y[image], key, eps, current, best),
            lowest=self.scores[image],
            step=torch.zeros_like(image),
            left=torch.full_like(image, search.looks),
            finite=torch.ones_like(image, dtype=torch.bool),
            memory=search.schedule.begin(current),
        )

    def keep(self, rows: Tensor, images: Tensor, scores: Tensor) -> None:
        better = scores < self.scores[rows]
        self.images[rows] = images.where(per_image(better), self.images[rows])
        self.scores[rows] = scores.where(better, self.scores[rows])

    @torch.no_grad()
    def offer(self, rows: Tensor, images: Tensor) -> None:
        """Score images that were made elsewhere, and keep those that are nearer to breaking."""
        size = self.problem.batch_size
        for part, batch in zip(rows.split(size), images.split(size), strict=True):
            answer, y = self.problem.model.answer(batch), self.problem.y[part]
            margin = shift_margin(answer.real.mean(0), y, answer.real_rule)
            self.keep(part, batch, standing_score(answer, y, margin))

    def watch(self, images: Tensor) -> Tensor:
        """Replace NaN and infinities in the gradient of these images, and report them later."""

        def finite(gradient: Tensor) -> Tensor:
            self.all_finite &= gradient.sum().isfinite()
            return gradient.nan_to_num(0, 0, 0)

        if images.requires_grad:
            images.register_hook(finite)
        return images

    def deciding_scores(self, images: Tensor) -> Tensor:
        """The model for a library that takes its own gradients."""
        model = self.problem.model
        return model.combiner.deciding_scores(model.member_logits(self.watch(images)).float())

    def proposal(self) -> Proposal:
        findings = () if self.all_finite else (NAN_GRADIENTS,)
        late = None if self.problem.model.randomised else self.late
        return Proposal(self.images, late, findings)
