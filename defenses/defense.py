"""The contract of a defense: what it may say about itself, and when it is asked."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional as F

from defenses.inputs import Batch, Epoch, EpochPlan, Task, TrainingSet
from defenses.recipe import Recipe


@dataclass(frozen=True)
class Precomputed(ABC):
    """A tensor with a row for each training image, made with a frozen surrogate.

    Its fields are its identity: it is computed once and shared by all who ask for the same.
    The surrogate is trained first; then `per_image` is called once, and `compute` for each batch.
    """

    version: ClassVar[int] = 1
    """Raise it when the same fields would give other rows."""

    surrogate: str
    """The normally trained model: an architecture, `same` for the members', or a weights file."""
    surrogate_epochs: int
    """How long that model trains; 0 means as long as the members."""

    def per_image(self, data: TrainingSet) -> Tensor:
        """What `compute` needs to know about each image of `data`; by default its label."""
        return data.labels

    @abstractmethod
    def compute(self, surrogate: nn.Module, x: Tensor, per_image: Tensor) -> Tensor:
        """The rows for one batch.

        Args:
            surrogate: The frozen model, in eval mode, from images to logits.
            x: Unaugmented images in [0, 1], on the surrogate's device.
            per_image: Their part of what `per_image` returned.
        """


@dataclass(frozen=True)
class Defense:
    """A way to train an ensemble. Its fields are its settings; override only what differs.

    The hooks are called in this order.

    1. While the run is planned, perhaps several times: `recipe`, `check`, `precomputed`,
       `warm_start` and `depends_on_size`.
    2. Before each epoch: `plan_epoch`.
    3. At each step: `transform`, the crop and flip, `loss`, and the optimiser's step.

    Members train one after another, or in other processes, unless `joint` is set. The loop
    seeds torch's global generator for each member and epoch, so `torch.randn_like` is
    repeatable and survives a resume. A defense keeps no state of its own between steps.
    """

    citation: ClassVar[str] = ""
    """A BibTeX entry."""
    version: ClassVar[int] = 1
    """Raise it when the same settings would give other weights."""
    joint: ClassVar[bool] = False
    """True if `loss` needs all members at once; otherwise it gets one at a time."""

    def recipe(self, shared: Recipe) -> Recipe:
        """The recipe, where the method departs from `shared`, which all defenses are given."""
        return shared

    def check(self, task: Task) -> None:
        """Raise ValueError, with the reason, if the method cannot train the ensemble of `task`."""

    def precomputed(self, task: Task, epoch: int) -> Precomputed | None:
        """What epoch number `epoch` of `task` needs as `batch.state["precomputed"]`."""
        return None

    def warm_start(self) -> bool:
        """Whether members start from the trained vanilla ensemble."""
        return False

    def depends_on_size(self) -> bool:
        """If False, ensembles of any size share the members that they have in common."""
        return True

    def plan_epoch(self, epoch: Epoch) -> EpochPlan:
        """Which images `epoch` trains on, and any tensors that its steps need."""
        return EpochPlan()

    def transform(self, batch: Batch) -> Tensor:
        """The images to train on in place of `batch.x`, before they are cropped and flipped."""
        return batch.x

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        """The scalar to minimise; by default the sum of the members' cross-entropies.

        Args:
            members: In training mode, from images in [0, 1] to logits. All of them if the
                defense is `joint`, and otherwise one.
            batch: The step's images, transformed and augmented, and their labels.
        """
        losses = [F.cross_entropy(member(batch.x), batch.y) for member in members]
        return sum(losses[1:], losses[0])
