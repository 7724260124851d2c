"""What a defense says about itself, and what the training loop hands it.

The loop seeds torch's global generator for each member and epoch, so `torch.randn_like`
is repeatable and survives a resume. A defense keeps no state of its own between steps.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from defenses.recipe import Recipe
from defenses.seeds import derive_seed


@dataclass(frozen=True)
class Task:
    """The ensemble that is wanted."""

    members: int
    classes: int
    shape: tuple[int, int, int]
    epochs: int


@dataclass(frozen=True)
class TrainingSet:
    """All of the training images, on the CPU."""

    images: Tensor
    """uint8, N×C×H×W."""
    labels: Tensor
    classes: int
    seed: int

    def rng(self, *purpose: int | str) -> np.random.Generator:
        """A generator that depends on the run's seed and `purpose`, alike for every member."""
        return np.random.default_rng(derive_seed(self.seed, "defense", *purpose))


@dataclass(frozen=True)
class Epoch:
    task: Task
    data: TrainingSet
    number: int
    """Counted from 0."""
    member: int | None
    """The member in training, or None if they train together."""


@dataclass(frozen=True)
class EpochPlan:
    indices: Tensor | None = None
    """The images to train on in this epoch; None means all."""
    state: Mapping[str, Tensor] = field(default_factory=dict)
    """Tensors that the loop moves to the device and hands back as `Batch.state`."""


@dataclass(frozen=True)
class Batch:
    """One step's images. Its tensors are on the training device."""

    x: Tensor
    """float32 in [0, 1], N×C×H×W."""
    y: Tensor
    index: Tensor
    """Each image's position in the training set."""
    state: Mapping[str, Tensor]
    """The epoch plan's tensors, and under `precomputed` the one that the defense asked for."""
    epoch: Epoch
    step: int
    """Counted from 0 within the epoch."""
    progress: float
    """The share of training that is done, from 0 to 1."""
    another: Callable[[], Tensor]
    """Gives an independent batch of augmented images, of the same size."""

    def faded_in(self, share: float) -> float:
        """A factor that grows from 0 to 1 over the first `share` of training."""
        return min(1.0, self.progress / share) if share else 1.0


@dataclass(frozen=True)
class Precomputed(ABC):
    """A tensor with a row for each training image, made with a frozen surrogate.

    Its fields are its identity: it is computed once and shared by all who ask for the same.
    """

    version: ClassVar[int] = 1

    surrogate: str
    """The normally trained model: an architecture, `same` for the members', or a weights file."""
    surrogate_epochs: int
    """How long that model trains; 0 means as long as the members."""

    def per_image(self, data: TrainingSet) -> Tensor:
        """What `compute` needs to know about each image; by default its label."""
        return data.labels

    @abstractmethod
    def compute(self, surrogate: nn.Module, x: Tensor, per_image: Tensor) -> Tensor:
        """The rows for one batch of unaugmented images."""


@dataclass(frozen=True)
class Defense:
    """A way to train an ensemble. Its fields are its settings; override only what differs."""

    citation: ClassVar[str] = ""
    """A BibTeX entry."""
    version: ClassVar[int] = 1
    """Raise it when the same settings would give other weights."""
    joint: ClassVar[bool] = False
    """True if `loss` needs all members at once; otherwise it gets one at a time."""

    def check(self, task: Task) -> None:
        """Raise ValueError, with the reason, for an ensemble that the method cannot train."""

    def depends_on_size(self) -> bool:
        """If False, ensembles of any size share the members that they have in common."""
        return True

    def recipe(self, shared: Recipe) -> Recipe:
        """The recipe, where the method departs from the one that all defenses share."""
        return shared

    def warm_start(self) -> bool:
        """Whether members start from the trained vanilla ensemble."""
        return False

    def precomputed(self, task: Task, epoch: int) -> Precomputed | None:
        """What this epoch needs as `batch.state["precomputed"]`."""
        return None

    def plan_epoch(self, epoch: Epoch) -> EpochPlan:
        return EpochPlan()

    def transform(self, batch: Batch) -> Tensor:
        """The images to train on, before they are cropped and flipped."""
        return batch.x

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        """The scalar to minimise. Members take `batch.x` and return logits."""
        losses = [F.cross_entropy(member(batch.x), batch.y) for member in members]
        return sum(losses[1:], losses[0])
