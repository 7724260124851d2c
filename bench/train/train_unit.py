"""The unit that trains one member, or all of them if they train together."""

import copy
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from bench.config.settings import as_json
from bench.data import DataFacts, DataSource, choose_images, load
from bench.devices.choice import CPU
from bench.devices.provenance import provenance
from bench.devices.seeding import seeded
from bench.devices.timing import stopwatch
from bench.errors import BenchError
from bench.models.architecture import Architecture
from bench.models.checkpoints import GivenWeights
from bench.models.ensemble import Member
from bench.plugins.methods import Method
from bench.plugins.registry import Origin
from bench.store.cache import Header, Store
from bench.store.units import Context, Unit
from bench.train.batches import rows_on
from bench.train.fast_paths import speed_up
from bench.train.loop import OWN_MODULES, Trainer, TrainerConfig
from bench.train.monitor import Monitor, log_to_tensorboard
from defenses.defense import Defense
from defenses.inputs import Task, TrainingSet
from defenses.recipe import Recipe, derive_seed
from reports.records import Monitored, Provenance
from reports.text import file_names

if TYPE_CHECKING:
    from bench.train.precomputed import PrecomputeUnit

Role = Literal["member", "surrogate", "held-out"]

LOOP_VERSION = 1
# A GPU's epoch can take little longer than saving it.
SECONDS_BETWEEN_CHECKPOINTS = {"cpu": 0, "cuda": 30}


@dataclass(frozen=True)
class TrainingSetup:
    """The data, architecture, recipe and seed that all units of one ensemble share."""

    source: DataSource
    facts: DataFacts
    arch: Architecture
    recipe: Recipe
    """The shared recipe, before a defense departs from it."""
    seed: int
    store: Path
    """The store's folder, which has the revisions of a surrogate's plug-in architecture."""

    @property
    def classes(self) -> int:
        return len(self.facts.class_names)

    @property
    def images(self) -> int:
        return min(self.recipe.images or self.facts.train_images, self.facts.train_images)

    def training_set(self) -> TrainingSet:
        """Return tensors that share their memory with other units. A plug-in must get a copy."""
        dataset = load(self.source)
        x, y = dataset.x_train, dataset.y_train
        if self.images < len(y):
            chosen, _ = choose_images(y, self.images)
            x, y = x[chosen], y[chosen]
        return TrainingSet(torch.from_numpy(x), torch.from_numpy(y), self.classes, self.seed)

    def refuse_changes(self, data: TrainingSet, author: str) -> None:
        """Refuse a write into the data, which only a CPU would train on and a resume would lose."""
        original = self.training_set()
        if not (data.images.equal(original.images) and data.labels.equal(original.labels)):
            raise TrainingFault(
                "leaves the data alone",
                f"{author} wrote into the training set that it was handed. Change a clone, and "
                "pass that on in `EpochPlan.state`; or change the batch in `transform` or `loss`.",
            )


class TrainingFault(BenchError):
    """A promise that a defense broke, under the name that `bench conform` gives it."""

    def __init__(self, promise: str, message: str) -> None:
        super().__init__(message)
        self.promise = promise


class Cost(BaseModel):
    role: str
    epochs: int
    seconds: float


class Trained(BaseModel):
    """The facts that are stored beside the weights."""

    members: int
    shape: tuple[int, int, int]
    classes: int
    relu_slope: float
    provenance: Provenance
    prerequisites: dict[str, Cost]
    """The costs of the units that it needed, kept here since their files may be freed."""
    arch_source: str | None = None
    """The digest of a plug-in architecture's code."""
    losses: list[float] = []
    steps: int = 0
    seconds: float = 0.0
    peak_memory_bytes: int = 0
    monitored: Monitored | None = None


def read_own_weights(store: Store, key: str) -> dict[str, Tensor]:
    """Read the weights of the defense's preprocessor and combiner."""
    _, weights = store.require(store.path(TrainUnit.kind, key), Trained)
    return {name: each for name, each in weights.items() if name.startswith(OWN_MODULES)}


def read_members(store: Store, key: str, arch: Architecture) -> list[Member]:
    info, weights = store.require(store.path(TrainUnit.kind, key), Trained)
    with seeded(0, CPU):
        members = [
            arch.member(info.shape, info.classes, relu_slope=info.relu_slope)
            for _ in range(info.members)
        ]
    nn.ModuleList(members).eval().load_state_dict(_of_members(weights))
    return members


def _of_members(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if not name.startswith(OWN_MODULES)}


def _layout(weights: Mapping[str, Tensor]) -> set[tuple[str, torch.Size]]:
    return {(name, tensor.shape) for name, tensor in weights.items()}


@dataclass(frozen=True, eq=False)
class TrainUnit(Unit):
    kind: ClassVar[str] = "members"

    setup: TrainingSetup
    defense: Method[Defense]
    role: Role
    indices: tuple[int, ...]
    """Which of the ensemble's members it trains."""
    size: int
    warm_start: tuple["TrainUnit", ...] = ()
    given: GivenWeights | None = None
    precomputed: Mapping[int, "PrecomputeUnit"] | None = None
    """The precomputed rows that each epoch needs."""
    frozen: "TrainUnit | None" = None
    """The network that the loss gets as `batch.frozen`."""
    monitor: Monitor | None = None
    title_suffix: list[str] = field(default_factory=list)
    """The facts that `disambiguate` adds where titles would be equal."""

    @property
    def title(self) -> str:
        if self.role != "member":
            return f"train {self.role} {self.setup.arch.origin.name} {self.indices[0] + 1}"
        which = f"{self.size} members" if len(self.indices) > 1 else f"member {self.indices[0] + 1}"
        name = ", ".join([self.defense.name, *self.title_suffix])
        return f"train {name}, {which}, seed {self.setup.seed}"

    @property
    def needs(self) -> Sequence["TrainUnit | PrecomputeUnit"]:
        precomputed = dict.fromkeys((self.precomputed or {}).values())
        return [*self.warm_start, *precomputed, *([self.frozen] if self.frozen else [])]

    @property
    def plugins(self) -> Sequence[Origin]:
        return [self.defense.origin, self.setup.arch.origin]

    @property
    def recipe(self) -> Recipe:
        return self.defense.build().recipe(self.setup.recipe)

    @property
    def versions(self) -> dict[str, int]:
        return {"loop": LOOP_VERSION, self.defense.name: self.defense.build().version}

    @property
    def steps(self) -> int:
        recipe = self.recipe
        return len(self.indices) * recipe.epochs * self.setup.images // recipe.batch_size

    @property
    def task(self) -> Task:
        return Task(self.size, self.setup.classes, self.setup.facts.shape, self.recipe.epochs)

    def identity(self) -> object:
        setup = self.setup
        return {
            "loop": LOOP_VERSION,
            "data": setup.facts.fingerprint or setup.facts.name,
            "arch": [setup.arch.origin.name, setup.arch.origin.source],
            "recipe": as_json(replace(self.recipe, images=setup.images)),
            "defense": self.defense.identity,
            "seed": [setup.seed, self.role, self.indices],
            "size": self.size if self.defense.build().depends_on_size() else None,
            "needs": [unit.key for unit in self.needs],
            "given": self.given and self.given.digest,
        }

    def header(self, store: Store) -> Header[Trained] | None:
        return store.header(self.path(store), Trained)

    def is_done(self, store: Store) -> bool:
        return self.header(store) is not None

    def costs(self, store: Store) -> dict[str, Cost]:
        if (header := self.header(store)) is None:
            return {}
        info = header.info
        own = Cost(role=self.role, epochs=len(info.losses), seconds=info.seconds)
        return info.prerequisites | {self.key: own}

    def members(self, store: Store) -> list[Member]:
        return read_members(store, self.key, self.setup.arch)

    def trainer_config(self) -> TrainerConfig:
        setup, defense, recipe = self.setup, self.defense.build(), self.recipe
        member = None if defense.joint else self.indices[0]
        seed = derive_seed(setup.seed, self.role, *self.indices)
        data = setup.training_set()
        if not self.defense.origin.builtin:
            data = copy.deepcopy(data)
        return TrainerConfig(defense, recipe, self.task, data, member, seed)

    def fresh_members(self) -> list[Member]:
        """Make the members with their first weights, which are the same under every defense."""
        setup, dataset = self.setup, load(self.setup.source)
        mean, std = (None, None) if setup.arch.pretrained else (dataset.mean, dataset.std)
        members = []
        for index in self.indices:
            with seeded(derive_seed(setup.seed, self.role, index, "init"), CPU):
                member = setup.arch.member(
                    setup.facts.shape, setup.classes, mean, std, self.recipe.relu_slope
                )
            members.append(member)
        return members

    def run(self, context: Context) -> None:
        store = context.store
        frozen = self.frozen.members(store)[0] if self.frozen else None
        members = self._starting_members(store)
        layout = _layout(nn.ModuleList(members).state_dict())
        trainer = Trainer(self.trainer_config(), members, context.device, frozen)
        self._result(trainer, layout)
        recipe = trainer.config.recipe
        info = Trained(
            members=len(self.indices),
            shape=self.setup.facts.shape,
            classes=self.setup.classes,
            relu_slope=recipe.relu_slope,
            arch_source=self.setup.arch.origin.source,
            provenance=provenance(context.device),
            prerequisites={k: v for unit in self.needs for k, v in unit.costs(store).items()},
        )
        if saved := store.load(self.checkpoint(store), Trained):
            info = saved[0].info
            trainer.restore(saved[1])
        ours = self.setup.arch.origin.builtin and self.defense.origin.builtin
        speed_up(trainer, context.compile, ours=ours, log=store.log)

        loaded: dict[str, Tensor] = {}
        saved_at = time.monotonic()
        for epoch in range(len(info.losses), recipe.epochs):
            elapsed = stopwatch(context.device)
            unit = (self.precomputed or {}).get(epoch)
            if unit and unit.key not in loaded:
                loaded = {unit.key: rows_on(context.device, unit.tensor(store))}
            rows = loaded[unit.key] if unit else None
            loss, steps = trainer.run_epoch(epoch, rows, context.advance)
            if not self.defense.origin.builtin:
                self.setup.refuse_changes(trainer.config.data, self.defense.name)
            self._refuse_non_finite(loss, trainer, epoch, store)
            info.losses.append(loss)
            info.steps += steps
            info.seconds += elapsed()
            info.peak_memory_bytes = max(info.peak_memory_bytes, trainer.memory.bytes)
            if epoch == 0:
                self._result(trainer, layout)
            self._report_epoch(trainer, info, context)
            if time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS[context.device.type]:
                store.save(self.checkpoint(store), trainer.state(), info)
                saved_at = time.monotonic()
        store.save(self.path(store), self._result(trainer, layout), info)

    def _report_epoch(self, trainer: Trainer, info: Trained, context: Context) -> None:
        loss = info.losses[-1]
        remark = f"loss {loss:.3g}"
        if self.monitor:
            seen = info.monitored = self.monitor.extend(info.monitored, trainer, len(info.losses))
            (name,) = file_names([self.title.removeprefix("train ")], [self.key])
            folder = context.store.layout.tensorboard / f"{name}-{self.key[:6]}"
            log_to_tensorboard(folder, loss, seen)
            remark += f", clean {seen.clean[-1]:.1%}, robust {seen.robust[-1]:.1%}"
        context.remark(remark)

    def _result(self, trainer: Trainer, layout: set[tuple[str, torch.Size]]) -> dict[str, Tensor]:
        """Return the weights to keep, or raise if the architecture could not load them again."""
        weights: dict[str, Tensor] = trainer.result().state_dict()
        if odd := layout ^ _layout(_of_members(weights)):
            raise TrainingFault(
                "can be loaded",
                f"{self.defense.name} leaves members that {self.setup.arch.origin.name} cannot "
                f"load: '{min(odd)[0]}' is new, missing or of another shape. Keep the defense's "
                "own tensors in `make_extras`, and return plain members from `final_members`.",
            )
        return weights

    def _starting_members(self, store: Store) -> list[Member]:
        members = self.fresh_members()
        if self.given:
            states = self.given.states()
            starts = [states[index] for index in self.indices]
        else:
            starts = [each.state_dict() for unit in self.warm_start for each in unit.members(store)]
        for member, start in zip(members, starts, strict=False):
            # Given weights may lack a normalisation; the dataset's then stays.
            member.load_state_dict(member.state_dict() | start)
        return members

    def _refuse_non_finite(self, loss: float, trainer: Trainer, epoch: int, store: Store) -> None:
        tensors = *trainer.members.state_dict().values(), *trainer.parameters
        if math.isfinite(loss) and torch.stack([each.isfinite().all() for each in tensors]).all():
            return
        kept = "No epoch was saved"
        if saved := store.header(self.checkpoint(store), Trained):
            kept = f"Epoch {len(saved.info.losses)} is kept in {self.checkpoint(store)}"
        raise TrainingFault(
            "stays finite",
            f"the loss or the weights turned non-finite in epoch {epoch + 1}. {kept}. "
            "Try a lower learning rate, or look for a log or a division in the loss.",
        )
