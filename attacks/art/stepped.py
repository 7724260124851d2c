"""ART's PGD, and the SPSA that ART lacks, as ART attacks whose loop is our `Search`.

ART's own loop waits for the device at every step, and goes on with images that are broken.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from art.attacks import EvasionAttack
from art.attacks.evasion import ProjectedGradientDescentPyTorch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from attacks import streams
from attacks.art.classifier import Array, ArtClassifier
from attacks.combiners import Combiner
from attacks.contract import Problem, Proposal
from attacks.losses import cross_entropy
from attacks.margins import margin
from attacks.search import Search, Trials
from attacks.step import Adam, Constant, ascend
from attacks.survivors import Survivors
from attacks.target import Answer

_PAIRS_AT_ONCE = 64
_PIXELS_AT_ONCE = 2**16  # Queries of tiny images go in larger batches, to spare Python.


def _estimator(problem: Problem) -> ArtClassifier:
    return ArtClassifier(problem.model.forward, problem.x, problem.model.classes)


class _Stepped(EvasionAttack):  # type: ignore[misc]
    problem: Problem

    def propose(self) -> Proposal:
        raise NotImplementedError

    def generate(self, x: Array, y: NDArray[np.int64], **_: Any) -> Array:
        """ART's way in: attack other images, given their class indices."""
        images, labels = (torch.tensor(each, device=self.estimator.device) for each in (x, y))
        self.problem = replace(self.problem, x=images, y=labels, seeds=range(len(x)))
        return self.propose().images.cpu().numpy()


class SteppedPGD(_Stepped, ProjectedGradientDescentPyTorch):  # type: ignore[misc]
    """With no restarts it makes one run from the clean images."""

    def __init__(
        self, problem: Problem, steps: int, step_size: float, restarts: int, decay: float
    ) -> None:
        self.problem = problem
        super().__init__(
            _estimator(problem),
            norm=problem.threat.order,
            # ART refuses numpy's floats, and a step of zero.
            eps=float(problem.eps),
            eps_step=float(step_size * problem.eps) or step_size,
            decay=decay or None,
            max_iter=steps,
            num_random_init=restarts,
            verbose=False,
        )

    def propose(self) -> Proposal:
        problem = replace(self.problem, eps=self.eps)
        survivors, schedule = Survivors(problem), Constant(self.eps_step, self.decay or 0.0)
        if self.max_iter > 1 or self.num_random_init:
            search = Search(problem, cross_entropy, schedule, self.max_iter + 1, keeps_last=True)
            start = "random" if self.num_random_init else "clean"
            survivors.attack(search, start, max(1, self.num_random_init))  # type: ignore[arg-type]
            return survivors.proposal()

        def one_step(x: Tensor, y: Tensor) -> Tensor:
            """FGSM has no other images to weigh its own against, and so saves the second pass."""

            def loss(images: Tensor) -> Tensor:
                return F.cross_entropy(problem.model(survivors.watch(images)), y, reduction="sum")

            return ascend(loss, x, problem.threat, schedule, steps=1)

        batches = (tensor.split(problem.batch_size) for tensor in (problem.x, problem.y))
        survivors.images = torch.cat(list(map(one_step, *batches)))
        return survivors.proposal()


class SteppedSPSA(_Stepped):
    """Adam on the margin, with gradients estimated from pairs of opposite random queries."""

    attack_params: ClassVar[list[str]] = ["max_iter", "samples", "delta", "rate", "stop_early"]
    _estimator_requirements = (ArtClassifier,)

    def __init__(
        self,
        problem: Problem,
        steps: int,
        samples: int,
        delta: float,
        rate: float,
        stop_early: bool,
    ) -> None:
        super().__init__(estimator=_estimator(problem))
        self.problem, self.max_iter, self.samples = problem, steps, samples
        self.delta, self.rate, self.stop_early = delta, rate, stop_early

    def propose(self) -> Proposal:
        survivors = Survivors(self.problem)
        search = _Estimating(
            self.problem, _lead, Adam(self.rate), self.max_iter + 1, True, spsa=self
        )
        survivors.attack(search, "clean")
        return replace(survivors.proposal(), findings=())


def _lead(logits: Tensor, rule: Combiner, trials: Trials) -> tuple[Tensor, Tensor]:
    lead = margin(rule.deciding_scores(logits), trials.y)
    return -lead, lead


@dataclass(kw_only=True)
class _Estimating(Search):
    spsa: SteppedSPSA

    @torch.no_grad()
    def look(self, trials: Trials) -> tuple[Answer, Tensor, Tensor]:
        answer, score, _ = self.glance(trials)
        size = max(self.problem.batch_size, _PIXELS_AT_ONCE // trials.x[0].numel())
        keys, group = streams.substream(trials.key, trials.step), max(1, size // self.spsa.samples)
        groups = (each.split(group) for each in (trials.current, trials.y, keys))
        return answer, score, torch.cat(list(map(partial(self._estimate, size), *groups)))

    def judge(self, trials: Trials, answer: Answer, score: Tensor) -> tuple[Tensor, Tensor]:
        return super().judge(trials, answer, score) if self.spsa.stop_early else (score, trials.eps)

    def _estimate(self, size: int, images: Tensor, y: Tensor, keys: Tensor) -> Tensor:
        model, pairs, total = self.problem.model, self.spsa.samples // 2, torch.zeros_like(images)
        for done in range(0, pairs, _PAIRS_AT_ONCE):
            count = min(_PAIRS_AT_ONCE, pairs - done)
            signs = streams.signs(streams.substream(keys, done), (count, *images.shape[1:]))
            queries = images[:, None].add(torch.cat([signs, -signs], 1), alpha=self.spsa.delta)
            batches = queries.clamp_(0, 1).flatten(0, 1).split(size)
            logits = torch.cat([model.member_logits(batch) for batch in batches], 1)
            scores = model.combiner.deciding_scores(logits).unflatten(0, (len(y), 2, count))
            ahead, behind = margin(scores, y[:, None, None]).unbind(1)
            total += torch.einsum("np,np...->n...", (behind - ahead).nan_to_num(0, 0, 0), signs)
        return total / (2 * self.spsa.delta * pairs)
