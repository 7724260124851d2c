"""The one training loop. An epoch depends only on the seed, its number and the state before."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from bench.errors import BenchError
from bench.running.devices import PeakMemory, keep_freed_memory, seeded
from bench.train.batches import Draw, augment, draw_epoch, to_float
from defenses.defense import Defense
from defenses.inputs import Batch, Epoch, Task, TrainingSet
from defenses.recipe import Recipe, derive_seed


@dataclass(frozen=True)
class TrainerConfig:
    """What is trained, on what, and how."""

    defense: Defense
    recipe: Recipe
    task: Task
    data: TrainingSet
    member: int | None
    """None if the members train together."""
    seed: int
    """Of this member's order, augmentation and noise."""


class Trainer:
    def __init__(
        self, config: TrainerConfig, members: Sequence[nn.Module], device: torch.device
    ) -> None:
        keep_freed_memory()
        self.config = config
        self.device = device
        self.members = nn.ModuleList(members).to(device).train()
        self.callers: list[nn.Module] = list(self.members)
        """What the defense calls: the members, or faster wrappers around them."""
        self.images = config.data.images.to(device)
        self.labels = config.data.labels.to(device)
        self.optimizer = _optimizer(self.members, config.recipe, device)
        self.memory = PeakMemory(device)

    def run_epoch(
        self,
        number: int,
        precomputed: Tensor | None = None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> tuple[float, int]:
        """Return the mean loss and the number of steps; the host waits only at the end."""
        total, steps = torch.zeros((), device=self.device), 0
        with seeded(derive_seed(self.config.seed, "noise", number), self.device):
            for loss, progress in self.steps(number, precomputed):
                total, steps = total + loss, steps + 1
                advance(progress)
        return float(total) / steps, steps

    def steps(self, number: int, precomputed: Tensor | None) -> Iterator[tuple[Tensor, float]]:
        """Take an epoch's steps one by one, yielding each loss and the share of training done."""
        recipe = self.config.recipe
        for group in self.optimizer.param_groups:
            group["lr"] = recipe.lr_at(number)
        for batch in self.batches(number, precomputed):
            with _autocast(self.device, recipe):
                loss = self.config.defense.loss(self.callers, batch)
            self.memory.sample()
            self.optimizer.zero_grad()
            # Naming the inputs spares the gradients of images that a loss made differentiable.
            loss.backward(inputs=self.optimizer.param_groups[0]["params"])
            self.optimizer.step()
            yield loss.detach(), batch.progress

    def batches(self, number: int, precomputed: Tensor | None) -> Iterator[Batch]:
        config, recipe = self.config, self.config.recipe
        epoch = Epoch(config.task, config.data, number, config.member)
        plan = config.defense.plan_epoch(epoch)
        state = {**plan.state, **({} if precomputed is None else {"precomputed": precomputed})}
        state = {name: tensor.to(self.device) for name, tensor in state.items()}
        indices = torch.arange(len(self.labels)) if plan.indices is None else plan.indices
        if len(indices) == 0:
            raise BenchError(f"the defense chose no images for epoch {number + 1}")
        rng = np.random.default_rng(derive_seed(config.seed, "order", number))
        draws, others = (draw_epoch(indices, recipe, rng, self.device) for _ in range(2))
        for step, (draw, other) in enumerate(zip(draws, others, strict=True)):
            batch = Batch(
                x=to_float(self.images[draw.index]),
                y=self.labels[draw.index],
                index=draw.index,
                state=state,
                epoch=epoch,
                step=step,
                progress=(number + step / len(draws)) / recipe.epochs,
                another=partial(self._augmented, other),
            )
            yield replace(batch, x=augment(config.defense.transform(batch), draw.moves, recipe))

    def _augmented(self, draw: Draw) -> Tensor:
        return augment(to_float(self.images[draw.index]), draw.moves, self.config.recipe)

    def weights(self) -> dict[str, Tensor]:
        return self.members.state_dict()

    def state(self) -> dict[str, Tensor]:
        """The weights and the optimiser's moments: all that the next epoch depends on."""
        moments = {
            f"optimizer/{parameter}/{name}": value
            for parameter, values in self.optimizer.state_dict()["state"].items()
            for name, value in values.items()
            if value is not None
        }
        return self.weights() | moments

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.members.load_state_dict({name: state[name] for name in self.weights()})
        parameters = self.optimizer.param_groups[0]["params"]
        moments: dict[int, dict[str, Tensor]] = {}
        for key in state.keys() - self.weights().keys():
            _, position, name = key.split("/")
            value, parameter = state[key], parameters[int(position)]
            if value.ndim:
                # A fused optimiser walks memory, so moments need their parameter's layout.
                value = torch.empty_like(parameter).copy_(value)
            moments.setdefault(int(position), {})[name] = value.clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})


def _optimizer(members: nn.Module, recipe: Recipe, device: torch.device) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in members.parameters() if parameter.requires_grad]
    fused = device.type != "meta"
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay, fused=fused
        )
    return torch.optim.Adam(parameters, recipe.lr, weight_decay=recipe.weight_decay, fused=fused)


def _autocast(device: torch.device, recipe: Recipe) -> torch.autocast:
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=recipe.precision == "bfloat16")
