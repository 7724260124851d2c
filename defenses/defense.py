"""The contract of a defense: what it may say about itself, and when it is asked."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from attacks.combiners import Combiner
from defenses.inputs import Batch, Epoch, EpochPlan, Task, TrainingSet
from defenses.prediction import Preprocessor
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
        """Return a row for each image of `data`, for `compute` to read; by default the label."""
        return data.labels

    @abstractmethod
    def compute(self, surrogate: nn.Module, x: Tensor, per_image: Tensor) -> Tensor:
        """The rows for one batch.

        Args:
            surrogate: The frozen model, in eval mode, from images to logits.
            x: Unaugmented images in [0, 1], on the surrogate's device.
            per_image: Their part of what `per_image` returned.
        """


class Tradeoff(NamedTuple):
    """The setting that trades clean accuracy for robustness, for `bench frontier` to vary."""

    setting: str
    """The name of one of the defense's fields."""
    values: Sequence[float | str]
    """A few values for it, from the mildest to the strongest."""

    @classmethod
    def around(cls, setting: str, value: float) -> "Tradeoff":
        """`setting` at a quarter of `value`, a half, `value` itself, twice and four times it."""
        return cls(setting, [factor * value for factor in (0.25, 0.5, 1, 2, 4)])


@dataclass(frozen=True)
class Defense:
    """A way to train an ensemble. Its fields are its settings; override only what differs.

    The hooks are called in this order.

    1. While the run is planned, perhaps several times: `tradeoff` (for a frontier), `recipe`,
       `check`, `precomputed`, `frozen_network`, `warm_start` and `depends_on_size`.
    2. When training starts or resumes: `make_extras`; if `joint`, also `make_preprocessor` and
       `make_combiner`.
    3. Before each epoch: `plan_epoch`.
    4. At each step: `transform`, the crop and flip, `loss`, the optimiser's step, `after_step`.
    5. At the end: `final_members`. It gets copies, and is also tried before the first step.
    6. Whenever the trained ensemble is loaded: `make_preprocessor` and `make_combiner`.

    Members train one after another, or in other processes, unless `joint` is set. The loop
    seeds torch's global generator for each member and epoch, so `torch.randn_like` is
    repeatable and survives a resume. All that lasts from step to step belongs in `make_extras`.
    """

    citation: ClassVar[str] = ""
    """A BibTeX entry."""
    version: ClassVar[int] = 1
    """Raise it when the same settings would give other weights."""
    joint: ClassVar[bool] = False
    """True if `loss` needs all members at once; otherwise it gets one at a time."""
    settings_scope: ClassVar[str] = ""
    """A prefix of `--set` keys that reaches it and its sibling defenses, as `fdt` does."""
    budget_setting: ClassVar[str] = ""
    """The setting that is its training ε, which a study scales along with its dataset."""

    def tradeoff(self) -> Tradeoff | None:
        """The setting that `bench frontier` varies, with its values; None if there is none."""
        return None

    def recipe(self, shared: Recipe) -> Recipe:
        """The recipe, where the method departs from `shared`, which all defenses are given."""
        return shared

    def check(self, task: Task) -> None:
        """Raise ValueError, with the reason, if the method cannot train the ensemble of `task`."""

    def precomputed(self, task: Task, epoch: int) -> Precomputed | None:
        """The tensor that epoch number `epoch` of `task` needs as `batch.state["precomputed"]`."""
        return None

    def frozen_network(self) -> str | None:
        """The normally trained network that the loss needs as `batch.frozen`.

        Name an architecture, `same` for the members', or a weights file.
        """
        return None

    def warm_start(self) -> bool:
        """Whether members start from the trained vanilla ensemble."""
        return False

    def depends_on_size(self) -> bool:
        """If False, ensembles of any size share the members that they have in common."""
        return True

    def make_extras(self, members: Sequence[nn.Module], task: Task) -> nn.Module | None:
        """A module for the defense's own parameters and buffers, given back as `batch.extras`.

        It is moved to the device and checkpointed, and those of its parameters that require a
        gradient are trained with the members'. It is not kept after training.

        Args:
            members: Those that `loss` will get, with their first weights. Copy what is needed.
            task: The ensemble that is wanted.
        """
        return None

    def make_preprocessor(self, task: Task) -> Preprocessor | None:
        """The step in front of the members of `task` when they predict.

        Training does not apply it. If the defense is `joint`, the loss has it as
        `batch.preprocessor`, and its parameters are trained and kept with the members'.
        """
        return None

    def make_combiner(self, task: Task) -> Combiner | None:
        """How the members of `task` reach one decision, in place of `--rule`.

        If the defense is `joint`, the loss has it as `batch.combiner`, and its parameters are
        trained and kept with the members'.
        """
        return None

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

    def after_step(self, members: Sequence[nn.Module], batch: Batch) -> None:
        """Change the weights of `members`, or `batch.extras`, in place, with gradients off."""

    def final_members(
        self, members: Sequence[nn.Module], extras: nn.Module | None
    ) -> Sequence[nn.Module]:
        """The networks to keep as the result, one for each member and of its architecture.

        Args:
            members: Copies of the trained members; with `train.ema`, their averages.
            extras: A copy of what `make_extras` returned, as training left it.
        """
        return members


HOOKS = tuple(
    name for name, value in vars(Defense).items() if callable(value) and not name.startswith("_")
)


def overridden(defense: Defense) -> set[str]:
    """The hooks in which `defense` departs from normal training."""
    functions = {hook: getattr(getattr(defense, hook), "__func__", None) for hook in HOOKS}
    return {hook for hook, function in functions.items() if function is not vars(Defense)[hook]}
