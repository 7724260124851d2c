"""DVERGE: member i minimises Σ_{j≠i} CE(z_i(x′_j), y), on the images that the others distil."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import torch
from annotated_types import Ge
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.citations import DVERGE
from attacks.settings import Count, Positive, Share
from attacks.step import sign_ascent
from defenses.defense import Defense, Tradeoff
from defenses.gradients import pgd, require_pairs
from defenses.inputs import Batch, Epoch, Task
from defenses.layers import count_layers, features
from defenses.recipe import Recipe


@dataclass(frozen=True)
class Dverge(Defense):
    """Diversified vulnerabilities: members learn to ignore each other's non-robust features."""

    citation: ClassVar[str] = DVERGE
    joint: ClassVar[bool] = True

    eps: Share = 0.07
    """The L∞ budget of distillation."""
    steps: Count = 10
    """Sign steps of eps/steps, with momentum."""
    layer_steps: Annotated[int, Ge(0)] = 0
    """Training steps until another layer is drawn; 0 means an epoch."""
    lr: Positive = 0.1
    """SGD's first learning rate."""

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("eps", self.eps)

    def check(self, task: Task) -> None:
        require_pairs(task)

    def warm_start(self) -> bool:
        return True

    def recipe(self, shared: Recipe) -> Recipe:
        return replace(shared, optimizer="sgd", lr=self.lr)

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        layer = self.draw_layer(count_layers(members[0], batch.x), batch)
        targets = batch.another()
        distilled = [self.distil(member, batch.x, targets, layer) for member in members]
        losses = [
            F.cross_entropy(member(images), batch.y)
            for i, member in enumerate(members)
            for j, images in enumerate(distilled)
            if i != j
        ]
        return torch.stack(losses).sum()

    def draw_layer(self, layers: int, batch: Batch) -> int:
        def layer_at(epoch: Epoch, step: int) -> int:
            draw = step // self.layer_steps if self.layer_steps else 0
            return int(epoch.data.rng("layer", epoch.number, draw).integers(layers))

        return batch.choose(layer_at)

    def distil(self, member: nn.Module, x: Tensor, targets: Tensor, layer: int) -> Tensor:
        """The images near `x` whose features are nearest to those of `targets`."""
        with torch.no_grad():
            wanted = features(member, targets, layer)
        return sign_ascent(
            lambda near: -F.mse_loss(features(member, near, layer), wanted, reduction="sum"),
            x,
            eps=self.eps,
            step_size=self.eps / self.steps,
            steps=self.steps,
            momentum=1.0,
        )


@dataclass(frozen=True)
class DvergeAt(Dverge):
    """DVERGE, plus each member's cross-entropy on PGD images made against itself."""

    budget_setting: ClassVar[str] = "at_eps"

    at_eps: Share = 8 / 255
    """The L∞ budget of the PGD."""
    at_steps: Count = 10
    """PGD steps, of 2.5·at_eps/at_steps, from a random start."""
    fade_in: Share = 0.0
    """The share of training over which its budget grows from 0."""

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("at_eps", self.at_eps)

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        eps, total = self.at_eps * batch.faded_in(self.fade_in), super().loss(members, batch)
        for member in members:
            images = pgd(member, batch.x, batch.y, eps=eps, steps=self.at_steps, eval_mode=False)
            total = total + F.cross_entropy(member(images), batch.y)
        return total
