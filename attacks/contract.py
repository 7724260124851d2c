"""What an attack is given and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor

from attacks.settings import Norm
from attacks.target import Target
from attacks.threat import THREATS, Threat


@dataclass(frozen=True)
class Problem:
    """A batch to attack. The model classifies every image in it correctly."""

    model: Target
    x: Tensor
    """Contiguous float32 images, N×C×H×W in [0, 1], on the model's device."""
    y: Tensor
    """Their int64 labels."""
    eps: float
    """The budget; infinite for an unbounded attack."""
    norm: Norm
    seeds: Sequence[int]
    """One for each image, so that its random start does not depend on its batch."""
    held_out: Sequence[Target] = ()
    """The ensembles that `Attack.held_out` asked for, in its order."""
    batch_size: int = 500
    """How many images fit through the model at once."""

    @property
    def threat(self) -> Threat:
        return THREATS[self.norm](self.eps)


@dataclass(frozen=True)
class Finding:
    """A reason to doubt a number, in plain words, and what to do about it."""

    code: str
    message: str
    advice: str
    repairable: bool = False
    """True for a sign of masked gradients, which does not apply after an adaptive attack."""


@dataclass(frozen=True)
class Proposal:
    """Images, with what the attack noticed while it made them."""

    images: Tensor
    late: Tensor | None = None
    """True for each image that fell only near the end; many of them mean too short a run."""
    findings: tuple[Finding, ...] = ()
    repairs: Mapping[str, Tensor] = field(default_factory=dict)
    """For each repair or escalation that all survivors met, true for the images that it broke."""


@dataclass(frozen=True)
class Attack(ABC):
    """An attack's fields are its settings. It only proposes images; the harness scores them.

    The harness calls `check`, `held_out` and `name_suffix` while it plans, and then `run` once
    for each batch of images, in any process and order. Only `run` must be written.
    """

    citation: ClassVar[str] = ""
    """A BibTeX entry."""
    version: ClassVar[int] = 1
    """Raise it when the same settings would give other images."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """Distributions whose version decides the result."""
    norms: ClassVar[tuple[Norm, ...]] = ("linf",)
    bounded: ClassVar[bool] = True
    """False if it ignores ε; it then reports its distortion and joins no worst case."""
    minimal: ClassVar[bool] = False
    """True if it is unbounded and seeks each image's nearest mistake, in the norm asked for.
    Its row then holds every distance. An image that it cannot break is returned unchanged."""
    black_box: ClassVar[bool] = False
    for_ensembles: ClassVar[bool] = False
    """True if it is made for ensembles."""
    adaptive: ClassVar[bool] = False
    """True if it gets past masked gradients by itself, so that its result is a worst case."""
    thorough: ClassVar[bool] = False
    """True if its result is a worst case although it does not adapt."""
    expensive: ClassVar[bool] = False
    """True if it is so slow that presets give it fewer images."""
    batch_independent: ClassVar[bool] = False
    """True if an image's result depends on its own seed and on no other image."""
    batches: ClassVar[int] = 1
    """How many batches it is given at once. It keeps to `Problem.batch_size` by itself."""

    @property
    def shortened(self) -> bool:
        """Whether these settings are weaker than the ones that the attack's name stands for."""
        return False

    def name_suffix(self, classes: int) -> str:
        """What a row adds to the attack's name when it is not the standard attack."""
        return "-short" if self.shortened else ""

    def check(self, shape: tuple[int, int, int], classes: int, norm: Norm) -> None:  # noqa: B027
        """Raise a ValueError if it cannot attack images of this shape."""

    def held_out(self) -> tuple[int, ...]:
        """The sizes of the independently trained vanilla ensembles that it needs."""
        return ()

    @abstractmethod
    def run(self, problem: Problem) -> Tensor | Proposal:
        """Return one image for each of `problem.x`, in [0, 1] and within the budget."""
