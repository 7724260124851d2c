"""The read-only inputs that the training loop hands a defense."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor, nn

from defenses.recipe import derive_seed


@dataclass(frozen=True)
class Task:
    """The ensemble that is wanted."""

    members: int
    """How many members the whole ensemble has."""
    classes: int
    """How many logits each returns."""
    shape: tuple[int, int, int]
    """An image's channels, height and width."""
    epochs: int
    """How long they train."""


@dataclass(frozen=True)
class TrainingSet:
    """All of the training images, on the CPU. Writing into them is an error."""

    images: Tensor
    """uint8, N×C×H×W."""
    labels: Tensor
    """int64, N."""
    classes: int
    """How many classes the dataset has."""
    seed: int
    """The run's seed."""

    def rng(self, *purpose: int | str) -> np.random.Generator:
        """A generator that depends on the run's seed and `purpose`, alike for every member."""
        return np.random.default_rng(derive_seed(self.seed, "defense", *purpose))


@dataclass(frozen=True)
class Epoch:
    """One pass over the training images."""

    task: Task
    """The ensemble that is in training."""
    data: TrainingSet
    """The images that it trains on."""
    number: int
    """Counted from 0."""
    member: int | None
    """The member in training, or None if they train together."""


@dataclass(frozen=True)
class EpochPlan:
    """A defense's answer to `plan_epoch`."""

    indices: Tensor | None = None
    """The positions, on the CPU, of the images to train on in this epoch; None means all."""
    state: Mapping[str, Tensor] = field(default_factory=dict)
    """Tensors that the loop moves to the device and hands back as `Batch.state`."""


Choice = Callable[[Epoch, int], int]


@dataclass(frozen=True)
class Batch:
    """One step's images. Its tensors are on the training device.

    `step` and `progress` are Python numbers, except in a step that `--compile` captures as a CUDA
    graph. There they are tensors, and a step that turns them into numbers is not captured.
    """

    x: Tensor
    """float32 in [0, 1], N×C×H×W."""
    y: Tensor
    """Their labels."""
    index: Tensor
    """Each image's position in the training set."""
    state: Mapping[str, Tensor]
    """The epoch plan's tensors, and under `precomputed` the one that the defense asked for."""
    epoch: Epoch
    """The epoch that this step belongs to."""
    step: int | Tensor
    """Counted from 0 within the epoch."""
    progress: float | Tensor
    """The share of training that is done, from 0 to 1."""
    another: Callable[[], Tensor]
    """Gives an independent batch of augmented images, of the same size."""
    frozen: nn.Module | None = None
    """The network that `Defense.frozen_network` named, in eval mode, from images to logits."""
    extras: nn.Module | None = None
    """The module from `Defense.make_extras`."""
    preprocessor: nn.Module | None = None
    """The module from `Defense.make_preprocessor`, if the defense is joint."""
    combiner: nn.Module | None = None
    """The module from `Defense.make_combiner`, if the defense is joint."""
    chooser: Callable[[Choice], int] | None = None
    """Set by the loop, which must see the answers of `choose` to capture a step."""

    def faded_in(self, share: float) -> float | Tensor:
        """A factor that grows from 0 to 1 over the first `share` of training."""
        if not share:
            return 1.0
        grown = self.progress / share
        return grown.clamp(max=1) if isinstance(grown, Tensor) else min(1.0, grown)

    def choose(self, choice: Choice) -> int:
        """Return `choice(epoch, step)`, a number on which the step's Python may branch.

        `choice` must depend on nothing else that changes. Each answer gets its own CUDA graph.
        """
        return self.chooser(choice) if self.chooser else choice(self.epoch, int(self.step))
