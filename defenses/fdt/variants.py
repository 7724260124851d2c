"""The FDT defenses: one mixer, and four choices of where each band comes from."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import torch
from annotated_types import Ge
from torch import Tensor

from attacks.settings import Count, NonNegative, Positive, Share
from defenses.defense import Defense, Precomputed, Tradeoff
from defenses.fdt.allocation import (
    Scheme,
    TargetedImages,
    lost_classes,
    restore,
    targets_of,
    weaknesses,
)
from defenses.fdt.spectrum import Bands, mix, percentage, resolve_thresholds
from defenses.inputs import Batch, Epoch, EpochPlan, Task
from defenses.recipe import Recipe


@dataclass(frozen=True)
class Fdt(Defense):
    citation: ClassVar[str] = """@inproceedings{fdt2025,
  author = {Anonymous},
  title = {To Tackle Adversarial Transferability: A Novel Ensemble Training Method with
    {F}ourier Transformation},
  booktitle = {International Conference on Learning Representations},
  note = {Review version, OpenReview KW8yzAOIZr},
  year = {2025}}"""
    settings_scope: ClassVar[str] = "fdt"
    bands: ClassVar[Bands]

    tau1: float | str = 0.2
    """The top of the low band: an amplitude, or a percentile such as 30%."""
    tau2: float | str = 0.8
    """The top of the middle band, likewise."""
    sigma: NonNegative = 0.289
    """The noise's standard deviation in each pixel."""
    fade_in: Share = 0.0
    """The share of training over which the noise grows from 0."""
    noise_band: Literal["low", "random"] = "low"
    """`random` is a control: the noise goes to as many frequencies chosen at random."""
    surrogate: str = "vgg11"
    """The model attacked for x′: an architecture, `same` for the members', or a weights file."""
    surrogate_epochs: Annotated[int, Ge(0)] = 0
    """How long the surrogate trains; 0 means as long as the members."""
    attack_eps: Share = 0.05
    """The L∞ budget of x′; 0 is a control without the attack, where x′ = x."""
    attack_steps: Count = 5
    """Sign steps towards the target, with momentum, from a random start."""
    attack_step_size: Positive = 0.005
    """The size of each."""
    allocation: Scheme = "round-robin"
    """How weak directions are dealt to members."""
    weak_parts: Literal["drop", "clean"] = "drop"
    """Whether a member skips the images of its weak directions, or sees them unchanged."""
    partitions: Count = 10
    """How often the partition and its x′ are drawn; each lasts epochs/partitions."""

    def __post_init__(self) -> None:
        low, high = (percentage(t) if isinstance(t, str) else t for t in (self.tau1, self.tau2))
        if min(low, high) < 0:
            raise ValueError("a threshold cannot be negative")
        comparable = isinstance(self.tau1, str) == isinstance(self.tau2, str)
        if self.bands[0] != self.bands[1] and comparable and low > high:
            raise ValueError(f"tau1 ({self.tau1}) cannot be above tau2 ({self.tau2})")

    def tradeoff(self) -> Tradeoff:
        # The paper varies tau2, which hardly moves either accuracy (see docs/results.md).
        setting = "sigma" if "noise" in self.bands else "attack_eps"
        return Tradeoff.around(setting, getattr(self, setting))

    def depends_on_size(self) -> bool:
        return self.allocation != "none"

    def precomputed(self, task: Task, epoch: int) -> Precomputed | None:
        if "adversarial" not in self.bands or self.attack_eps == 0:
            return None
        return TargetedImages(
            surrogate=self.surrogate,
            surrogate_epochs=self.surrogate_epochs,
            partition_number=self._partition_number(task, epoch),
            eps=self.attack_eps,
            step_size=self.attack_step_size,
            steps=self.attack_steps,
        )

    def plan_epoch(self, epoch: Epoch) -> EpochPlan:
        task, data = epoch.task, epoch.data
        labels = data.labels.numpy()
        targets = targets_of(data, self._partition_number(task, epoch.number)).numpy()
        rng = data.rng("allocation")
        allocated = weaknesses(labels, targets, task.members, task.classes, self.allocation, rng)
        weak = allocated[epoch.member or 0]  # Members train together only with no allocation.
        clean = weak if self.weak_parts == "clean" else lost_classes(labels, weak)
        return EpochPlan(
            indices=torch.from_numpy(~weak | clean).nonzero().flatten(),
            state={
                "clean": torch.from_numpy(clean),
                "thresholds": resolve_thresholds((self.tau1, self.tau2), data.images),
            },
        )

    def transform(self, batch: Batch) -> Tensor:
        x, state = batch.x, batch.state
        noise = adversarial = None
        if "noise" in self.bands:
            noise = self.sigma * batch.faded_in(self.fade_in) * torch.randn_like(x)
        if "precomputed" in state:
            adversarial = restore(x, state["precomputed"][batch.index], self.attack_eps)
        mixed = mix(
            x,
            self.bands,
            state["thresholds"],
            noise=noise,
            adversarial=adversarial,
            scatter_noise=self.noise_band == "random",
        )
        return torch.where(state["clean"][batch.index, None, None, None], x, mixed.clamp_(0, 1))

    def _partition_number(self, task: Task, epoch: int) -> int:
        return epoch * min(self.partitions, task.epochs) // task.epochs


@dataclass(frozen=True)
class FdtRandom(Fdt):
    """FDT with noise in place of the amplitudes up to tau2."""

    bands: ClassVar[Bands] = ("noise", "noise", "image")

    allocation: Scheme = "none"


@dataclass(frozen=True)
class FdtTarget(Fdt):
    """FDT with a targeted adversarial image, x′, in place of the amplitudes up to tau2."""

    bands: ClassVar[Bands] = ("adversarial", "adversarial", "image")


@dataclass(frozen=True)
class FdtHybrid(Fdt):
    """FDT with noise up to tau1, and x′ from there to tau2."""

    bands: ClassVar[Bands] = ("noise", "adversarial", "image")


@dataclass(frozen=True)
class FdtReleased(Fdt):
    """FDT as in its authors' code: noise up to tau2, x′ above it, as SGD fine-tuning."""

    bands: ClassVar[Bands] = ("noise", "noise", "adversarial")

    surrogate: str = "resnet20"
    allocation: Scheme = "none"
    lr: Positive = 0.01
    """SGD's first learning rate."""

    def warm_start(self) -> bool:
        return True

    def recipe(self, shared: Recipe) -> Recipe:
        return replace(shared, optimizer="sgd", lr=self.lr)
