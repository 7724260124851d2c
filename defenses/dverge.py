"""DVERGE: member i minimises Σ_{j≠i} CE(z_i(x′_j), y), on the images that the others distil."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import torch
from annotated_types import Ge
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.geometry import sign_ascent
from attacks.settings import Count, Positive, Share
from attacks.transfer import DVERGE
from defenses.defense import Defense
from defenses.gradients import require_pairs
from defenses.inputs import Batch, Task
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
        draw = batch.step // self.layer_steps if self.layer_steps else 0
        return int(batch.epoch.data.rng("layer", batch.epoch.number, draw).integers(layers))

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
