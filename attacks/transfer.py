"""DVERGE's black-box protocol: many versions of each image, made on held-out ensembles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Annotated

import torch
from annotated_types import MinLen
from torch import Tensor
from torch.nn import functional as F

from attacks import streams
from attacks.citations import DVERGE
from attacks.contract import Attack, Problem
from attacks.margins import margin
from attacks.settings import Count, incomplete, lowered
from attacks.step import Constant, ascend
from attacks.survivors import Survivors
from attacks.target import Target

Loss = Callable[[Tensor, Tensor], Tensor]

_LOSSES: tuple[Loss, ...] = (
    lambda scores, y: F.cross_entropy(scores, y, reduction="sum"),
    lambda scores, y: -margin(scores, y).sum(),
)
_STEP_SIZE = 0.2
_MOST_SHRINKAGE = 0.1


def diversify(images: Tensor, draws: Tensor) -> Tensor:
    """Shrink about half the images and pad them with black, as N×4 uniform draws decide."""
    chance, size, *position = draws.unbind(1)
    zoom = 1 / (1 - _MOST_SHRINKAGE * size)
    across, down = ((zoom - 1) * (2 * place - 1) for place in position)
    zero = torch.zeros_like(zoom)
    affine = torch.stack([zoom, zero, across, zero, zoom, down], 1).view(-1, 2, 3)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    shrunk = F.grid_sample(images, grid, align_corners=False)
    return torch.where(chance.view(-1, 1, 1, 1) < 0.5, shrunk, images)


@dataclass(frozen=True)
class Transfer(Attack):
    """Momentum PGD on held-out vanilla ensembles; an image must survive every version."""

    citation = DVERGE
    version = 2
    black_box = True
    expensive = True
    batch_independent = True

    sizes: Annotated[tuple[Count, ...], MinLen(1)] = (3, 5, 8)
    """The number of members in each held-out ensemble."""
    steps: Count = 100
    """Steps of ε/5 for each version."""
    restarts: Count = 3
    """Random starts without input diversity, for each ensemble and loss; one more run has it."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps", "restarts") or incomplete(self, "sizes")

    def held_out(self) -> tuple[int, ...]:
        return self.sizes

    def run(self, problem: Problem) -> Tensor:
        survivors, diverse_or_not = Survivors(problem), [False] * self.restarts + [True]
        for number, version in enumerate(product(problem.held_out, _LOSSES, diverse_or_not)):
            if not len(rows := survivors.standing()):
                break
            keys = streams.substream(survivors.keys[rows], number)
            images = self._version(problem, rows, keys, *version)
            with torch.no_grad():
                right = problem.model.answer(images).right(problem.y[rows])
            survivors.keep(rows, images, right.log())
        return survivors.images

    def _version(
        self,
        problem: Problem,
        rows: Tensor,
        keys: Tensor,
        source: Target,
        loss: Loss,
        diverse: bool,
    ) -> Tensor:
        x, y, threat = problem.x[rows], problem.y[rows], problem.threat
        draws: Iterator[Tensor] = iter(streams.uniform(keys, (self.steps, 4)).unbind(1))

        def objective(images: Tensor) -> Tensor:
            return loss(source(diversify(images, next(draws)) if diverse else images), y)

        schedule = Constant(_STEP_SIZE * problem.eps, decay=1.0)
        start = None if diverse else threat.start(keys, x)
        return ascend(objective, x, threat, schedule, self.steps, start)
