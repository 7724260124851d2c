"""The records that a store keeps for good. Every report is made from these alone.

Stored files must open in every later release: add fields with defaults, and never rename
or reinterpret one without a new format version and a migration.
"""

import math
from collections.abc import Iterable
from datetime import datetime
from statistics import fmean, median_low
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue, model_validator

from reports.records.migrations import with_attack_traits

Settings = dict[str, JsonValue]

CLEAN = "clean"
WORST_CASE = "worst-case"
LISTED = "listed attacks"
"""The heading of a `worst-case` record whose attacks are too weak to give a worst case."""
TRANSFER_MATRIX = "transfer-matrix"
Norm = Literal["linf", "l2", "l1", "l0"]
SURVIVED, BROKEN, NOT_ATTEMPTED = "s", "b", "-"


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class StoredFinding(Frozen):
    """A `Finding` as a record keeps it, under `flags`. Readers see it as a warning."""

    code: str
    message: str
    advice: str
    invalidates: bool = False
    """The number is known to be meaningless: it is shown with this reason, and never ranked."""
    repairable: bool = False
    """A sign of masked gradients, which says nothing against an adaptive attack."""


class Provenance(Frozen):
    created: datetime
    hardware: str
    versions: dict[str, str]


class Data(Frozen):
    name: str
    fingerprint: str
    split: Literal["test", "val"]
    """Where the attacked images come from."""
    official: bool
    """False when the images or their counts are not the dataset's official split."""
    train_images: int
    test_images: int
    shape: tuple[int, int, int]
    class_names: list[str]


class Monitored(Frozen):
    """Accuracy on held-out images as training went on, of one member or of all together."""

    images: int
    eps: float
    """The L∞ budget of the short PGD behind `robust`, which is no worst case."""
    epochs: list[int]
    """After how many epochs each accuracy was measured."""
    clean: list[float]
    robust: list[float]
    """Both are shares, from 0 to 1."""


class Training(Frozen):
    """The cost of training an ensemble, summed over its members."""

    recipe: Settings
    epochs: int
    images: int
    """How many training images the recipe drew on."""
    steps: int
    seconds: float
    prerequisite_epochs: int
    """The epochs of a warm start and of a surrogate."""
    prerequisite_seconds: float
    """The time of the warm start, the surrogate and the precomputed images."""
    peak_memory_bytes: int
    loss_curves: list[list[float]]
    """Mean loss by epoch: a curve for each member, or one if they train together."""
    monitored: list[Monitored] = []
    """With `--monitor`: one for each of the loss curves."""

    @property
    def total_seconds(self) -> float:
        return self.seconds + self.prerequisite_seconds


class Prediction(Frozen):
    """How a defense departs from plain members under a built-in rule."""

    preprocessor: str | None = None
    combiner: str | None = None
    """The names of their classes. A combiner takes the place of the model's `rule`."""
    identity: str
    """A hash of the defense that makes them, without which the weights cannot predict."""


class Model(Frozen):
    """One ensemble: one seed of a defense, or someone's checkpoint."""

    folder: ClassVar[str] = "models"

    id: str
    series: str
    """Shared by the models that differ only in their seed."""
    key: str
    """A hash of all that decides the weights, the method's version and source included."""
    revision: str = ""
    """A hash of the method's version and source. Seeds are averaged only where it agrees."""
    weights: str
    """A digest of the weights themselves."""
    units: list[str]
    """The training units that hold the weights; none for someone's checkpoint."""
    label: str
    defense: str
    """`external` for someone's checkpoint."""
    arch: str
    members: int
    seed: int
    preset: str
    rule: Literal["softmax", "logits", "vote"]
    data: Data
    settings: Settings
    """Every setting of the defense."""
    changed: Settings
    """The settings of defense and training that differ from the preset's, by their `--set` keys."""
    training: Training | None
    measures: dict[str, float]
    """The members' measures on clean images: `confidence` in the true class and, for two
    members or more, `gradient_cosine` and `gradient_cosine_abs`."""
    flags: list[StoredFinding]
    """Warnings about the model, which hold for every attack on it."""
    citations: list[str]
    """BibTeX entries."""
    provenance: Provenance
    prediction: Prediction | None = None
    masking: list[StoredFinding] = []
    """Signs of masked gradients, which hold for the gradient attacks that do not adapt."""

    @property
    def combined_by(self) -> str:
        """The rule, or the defense's own combiner."""
        return (self.prediction and self.prediction.combiner) or self.rule


class MeasurementRecord(Frozen):
    folder: ClassVar[str]
    """The kind's folder under the store's `records/`."""

    id: str
    key: str
    """A hash of all that decides the measurement, the attack's version and source included."""
    revision: str = ""
    """A hash of the code and libraries that measured. Only equal revisions are averaged."""
    model: str
    weights: str
    """The digest of the weights that were measured; stale if the model's is another."""
    settings: Settings
    """Every setting of the attack; for a worst case, those of each attack by its name."""
    changed: Settings
    """The settings that differ from the preset's, by their `--set` keys."""
    shortened: bool
    seconds: float
    command: str
    """The shell command that makes it again."""
    provenance: Provenance
    flags: list[StoredFinding] = []
    citations: list[str] = []


class Result(MeasurementRecord):
    """One model's outcomes under one attack and budget, image by image."""

    folder: ClassVar[str] = "results"

    attack: str
    """`clean`, `worst-case` or an attack; a weakened one has a suffix, as in `pgd-short`."""
    method: str
    """The attack's name without the suffix, as `--attack` takes it."""
    suite: str | None
    """For a worst case: `fast-v1`, `standard-v1` or the attacks, as in `fgsm+pgd`, with
    `-short` added where one was shortened."""
    eps: float | None
    """None for `clean` and for an unbounded attack."""
    norm: Norm | None
    black_box: bool
    thorough: bool
    """True if some attack of it is strong enough for a report to speak of a worst case."""
    for_ensembles: bool
    """True if some attack of it is made for ensembles."""
    libraries: list[str]
    """The distributions that its attacks ran through."""
    sampling: Literal["first", "stratified"]
    indices: list[int]
    labels: list[int]
    predicted: list[int]
    outcomes: str
    """A character for each image: survived, broken, or not attempted as wrong when clean."""
    member_correct: list[int]
    """How many of the scored images each member gets right; empty for a worst case."""
    broken_by: dict[str, int]
    """For a worst case: how many images each attack was the first to break, in their order."""
    distortion: float | None
    """For an unbounded attack: the median L2 distance of the images that it broke."""
    adaptive: bool = False
    """Whether one of its attacks gets past masked gradients by itself."""
    repairs: dict[str, int] = {}
    """For each repair or escalation that the survivors met, how many images it broke."""
    expected: list[float] | None = None
    """For a randomised model: each image's share of right answers over repeated queries."""
    passes: int | None = None
    """How many times its attacks put an image through the ensemble, with or without a gradient.
    None for `clean`, and where the work was done by a release that did not count."""
    distances: list[float | None] = []
    """For `curve`: the smallest ε, in `norm`, that broke each image. It is 0 for a clean mistake,
    and None where none did."""

    _migrate = model_validator(mode="before")(with_attack_traits)

    @property
    def is_worst_case(self) -> bool:
        return self.attack == WORST_CASE and self.thorough

    @property
    def heading(self) -> str:
        return LISTED if self.attack == WORST_CASE and not self.thorough else self.attack

    @property
    def images(self) -> int:
        return len(self.outcomes)

    @property
    def correct(self) -> int:
        return self.outcomes.count(SURVIVED)

    @property
    def accuracy(self) -> float:
        return fmean(self.expected) if self.expected else self.correct / self.images

    @property
    def median_distance(self) -> float | None:
        """The ε at which a curve's accuracy falls to a half or less; infinite if it never does."""
        if not self.distances:
            return None
        return median_low(math.inf if found is None else found for found in self.distances)

    def correct_at(self, eps: float) -> int:
        """How many of a curve's images stand at this budget."""
        return sum(found is None or found > eps for found in self.distances)


class Headline(Frozen):
    """One number that sums up a profile. It is a row in the gate, and in tables if an accuracy."""

    attack: str
    share: float
    """From 0 to 1."""
    eps: float | None = None
    norm: Norm | None = None
    is_accuracy: bool = True


class Profile(MeasurementRecord):
    """Any measurement other than accuracy under an attack.

    Each kind is a subclass that adds its own fields and gives `method` a default. General code
    reads every kind as a plain `Profile`, which keeps those fields for `profiles_of`.
    """

    model_config = ConfigDict(extra="allow")
    folder: ClassVar[str] = "profiles"

    method: str
    """The word by which `--attack` asks for it."""
    eps: float | None = None
    norm: Norm | None = None
    images: int
    headlines: list[Headline] = []


Kind = TypeVar("Kind", bound=Profile)


def profiles_of(kind: type[Kind], profiles: Iterable[Profile]) -> list[Kind]:
    """Return the profiles of one kind, with that kind's own fields."""
    method = kind.model_fields["method"].default
    return [kind.model_validate(each.model_dump()) for each in profiles if each.method == method]


class TransferMatrix(Profile):
    """How often PGD on one member fools another."""

    folder: ClassVar[str] = "matrices"

    method: str = TRANSFER_MATRIX
    eps: float
    norm: Norm
    attacked: int
    """How many of the images every member gets right; only those are attacked."""
    fooled: list[list[int]]
    """Entry (i, j) counts the attacked images, made on member i, that fool member j."""

    def model_post_init(self, context: object) -> None:
        """The headline is derived, since release 0.1.0 did not store one."""
        threat: dict[str, Any] = {"attack": self.method, "eps": self.eps, "norm": self.norm}
        self.headlines[:] = [Headline(share=self.rate_between_members, is_accuracy=False, **threat)]

    @property
    def rate_between_members(self) -> float:
        others = [n for i, row in enumerate(self.fooled) for j, n in enumerate(row) if i != j]
        return fmean(others) / max(self.attacked, 1)
