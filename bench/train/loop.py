"""The one training loop. An epoch depends only on the seed, its number and the state before."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from attacks.combiners import Combiner
from bench.devices.choice import CPU
from bench.devices.memory import PeakMemory, keep_freed_memory
from bench.devices.seeding import seeded
from bench.errors import BenchError, InputError
from bench.train.average import WeightAverage
from bench.train.batches import Draw, augment, draw_epoch, rows_on, to_float
from defenses.defense import Defense, overridden
from defenses.inputs import Batch, Choice, Epoch, Task, TrainingSet
from defenses.prediction import Preprocessor
from defenses.recipe import Recipe, derive_seed

OWN_MODULES = ("extras", "preprocessor", "combiner")


@dataclass(frozen=True)
class TrainerConfig:
    """The defense, recipe and data of one training run."""

    defense: Defense
    recipe: Recipe
    task: Task
    data: TrainingSet
    member: int | None
    """None if the members train together."""
    seed: int
    """The seed of this member's order, augmentation and noise."""


@dataclass(frozen=True)
class StepInputs:
    """All that differs between steps. A captured step gets its numbers as tensors."""

    epoch: Epoch
    state: Mapping[str, Tensor]
    draw: Draw
    other: Draw
    """The draw behind `Batch.another`."""
    step: int | Tensor
    progress: float | Tensor
    average_weight: float | Tensor
    chooser: Callable[[Choice], int] | None = None


class Trainer:
    def __init__(
        self,
        config: TrainerConfig,
        members: Sequence[nn.Module],
        device: torch.device,
        frozen: nn.Module | None = None,
    ) -> None:
        """For a trial step, the defense's `frozen` network may be left out: a member stands in."""
        keep_freed_memory()
        self.config = config
        self.device = device
        if frozen is None and config.defense.frozen_network():
            frozen = deepcopy(members[0])
        self.frozen = None if frozen is None else frozen.to(device).eval().requires_grad_(False)
        self.trained = _with_own_modules(members, config).to(device).train()
        """The members by their numbers, and the defense's own modules by their names."""
        self.members = nn.ModuleList(members)
        self.callers: list[nn.Module] = list(self.members)
        """The members as the loss gets them, perhaps in faster wrappers."""
        self.take_step: Callable[[StepInputs], Tensor] | None = None
        """A faster form of `plain_step`, if there is one."""
        self.images = rows_on(device, config.data.images)
        self.labels = config.data.labels.to(device)
        self.parameters = [each for each in self.trained.parameters() if each.requires_grad]
        self.optimizer = _optimizer(self.parameters, config.recipe, device)
        self.average = WeightAverage(self.parameters, config.recipe.ema)
        self.memory = PeakMemory(device)

    def run_epoch(
        self,
        number: int,
        precomputed: Tensor | None = None,
        advance: Callable[[float], object] = lambda share: None,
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
        for group in self.optimizer.param_groups:
            group["lr"] = self.config.recipe.lr_at(number)
        for inputs in self.step_inputs(number, precomputed):
            yield (self.take_step or self.plain_step)(inputs), float(inputs.progress)

    def plain_step(self, inputs: StepInputs) -> Tensor:
        """Train on one batch, and return its loss. Nothing here waits for the device."""
        defense, batch = self.config.defense, self.batch(inputs)
        with _autocast(self.device, self.config.recipe):
            loss = defense.loss(self.callers, batch)
        self.memory.sample()
        self.optimizer.zero_grad()
        # Naming the inputs spares the gradients of images that a loss made differentiable.
        loss.backward(inputs=self.parameters)
        self.optimizer.step()
        with torch.no_grad():
            defense.after_step(list(self.members), batch)
            self.average.update(inputs.average_weight)
        return loss.detach()

    def step_inputs(self, number: int, precomputed: Tensor | None) -> Iterator[StepInputs]:
        config, recipe = self.config, self.config.recipe
        epoch = Epoch(config.task, config.data, number, config.member)
        plan = config.defense.plan_epoch(epoch)
        state = {**plan.state, **({} if precomputed is None else {"precomputed": precomputed})}
        state = {name: rows_on(self.device, tensor) for name, tensor in state.items()}
        indices = torch.arange(len(self.labels)) if plan.indices is None else plan.indices
        if len(indices) == 0:
            raise BenchError(f"the defense chose no images for epoch {number + 1}")
        rng = np.random.default_rng(derive_seed(config.seed, "order", number))
        draws, others = (draw_epoch(indices, recipe, rng, self.device) for _ in range(2))
        for step, (draw, other) in enumerate(zip(draws, others, strict=True)):
            progress = (number + step / len(draws)) / recipe.epochs
            yield StepInputs(epoch, state, draw, other, step, progress, self.average.next_weight())

    def batch(self, inputs: StepInputs) -> Batch:
        config, draw = self.config, inputs.draw
        batch = Batch(
            x=to_float(self.images[draw.index]),
            y=self.labels[draw.index],
            index=draw.index,
            state=inputs.state,
            epoch=inputs.epoch,
            step=inputs.step,
            progress=inputs.progress,
            another=partial(self._augmented, inputs.other),
            frozen=self.frozen,
            chooser=inputs.chooser,
            **{name: self.trained[name] for name in OWN_MODULES if name in self.trained},
        )
        return replace(batch, x=augment(config.defense.transform(batch), draw.moves, config.recipe))

    def _augmented(self, draw: Draw) -> Tensor:
        return augment(to_float(self.images[draw.index]), draw.moves, self.config.recipe)

    def result(self) -> nn.ModuleDict:
        """Return the modules that would be kept if training ended now, and change nothing."""
        defense, numbers = self.config.defense, list(self.trained)[: len(self.members)]
        kept = nn.ModuleDict(dict(self.trained.items()))
        # Some networks cannot be copied, so only those that need it are.
        if self.average.decay or "final_members" in overridden(defense):
            kept = deepcopy(kept)
            self.average.copy_to([each for each in kept.parameters() if each.requires_grad])
        extras = kept.pop("extras") if "extras" in kept else None
        with seeded(derive_seed(self.config.seed, "final"), self.device), torch.no_grad():
            final = defense.final_members([kept[number] for number in numbers], extras)
        if len(final) != len(numbers):
            raise BenchError(f"final_members gave {len(final)} networks for {len(numbers)}")
        kept.update(dict(zip(numbers, final, strict=True)))
        return kept

    def state(self) -> dict[str, Tensor]:
        """The weights, their average and the optimiser's moments: all that the next epoch needs."""
        moments = {
            f"optimizer/{parameter}/{name}": value
            for parameter, values in self.optimizer.state_dict()["state"].items()
            for name, value in values.items()
            if value is not None
        }
        return self.trained.state_dict() | self.average.state | moments

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.trained.load_state_dict({name: state[name] for name in self.trained.state_dict()})
        for name, tensor in self.average.state.items():
            tensor.copy_(state[name])
        moments: dict[int, dict[str, Tensor]] = {}
        for key in (key for key in state if key.startswith("optimizer/")):
            _, position, name = key.split("/")
            value, parameter = state[key], self.parameters[int(position)]
            if value.ndim:
                # A fused optimiser walks memory, so moments need their parameter's layout.
                value = torch.empty_like(parameter).copy_(value)
            moments.setdefault(int(position), {})[name] = value.clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})


def predicting_modules(defense: Defense, task: Task, seed: int) -> dict[str, nn.Module]:
    """The defense's preprocessor and combiner, if it has them, as the run's `seed` makes them."""
    with seeded(derive_seed(seed, "prediction"), CPU):
        made = {
            "preprocessor": (defense.make_preprocessor(task), Preprocessor),
            "combiner": (defense.make_combiner(task), Combiner),
        }
    for name, (module, kind) in made.items():
        if not isinstance(module, kind | None):
            raise InputError(
                f"{type(defense).__name__}.make_{name} must return a bench.{kind.__name__}, "
                f"and not a {type(module).__name__}."
            )
    return {name: module for name, (module, _) in made.items() if module is not None}


def _with_own_modules(members: Sequence[nn.Module], config: TrainerConfig) -> nn.ModuleDict:
    defense = config.defense
    modules = nn.ModuleDict({str(number): member for number, member in enumerate(members)})
    with seeded(derive_seed(config.seed, "extras"), CPU):
        extras = defense.make_extras(list(members), config.task)
    if extras is not None:
        modules["extras"] = extras
    if defense.joint:
        modules.update(predicting_modules(defense, config.task, config.data.seed))
    return modules


def _optimizer(
    parameters: Sequence[Tensor], recipe: Recipe, device: torch.device
) -> torch.optim.Optimizer:
    fused = device.type != "meta"
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay, fused=fused
        )
    return torch.optim.Adam(parameters, recipe.lr, weight_decay=recipe.weight_decay, fused=fused)


def _autocast(device: torch.device, recipe: Recipe) -> torch.autocast:
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=recipe.precision == "bfloat16")
