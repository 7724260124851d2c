"""Where the members under attack come from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from attacks.combiners import Combiner
from bench.models.architecture import Architecture
from bench.plugins.methods import Method
from bench.plugins.registry import Origin
from bench.store.cache import Store
from bench.store.units import Unit
from bench.train.ensemble_units import training_cost
from bench.train.loop import predicting_modules
from bench.train.train_unit import Trained, TrainUnit, read_members, read_own_weights
from defenses.defense import Defense
from defenses.inputs import Task
from defenses.prediction import Preprocessed
from reports.records import Model, Prediction, Training
from reports.records.sealed import digest


class Weights(ABC):
    @property
    def needs(self) -> Sequence[Unit]:
        return ()

    @property
    def plugins(self) -> Sequence[Origin]:
        """The code that the members need, beside that of `needs`."""
        return ()

    @property
    def unit_keys(self) -> list[str]:
        return [unit.key for unit in self.needs]

    @property
    def key(self) -> str:
        """A hash of what decides the weights, known before they exist."""
        return digest(self.unit_keys)

    def digest(self, store: Store) -> str | None:
        """A hash of the weights themselves, or None while some are missing."""
        paths = [store.path(TrainUnit.kind, key) for key in self.unit_keys]
        found = [header.digest for path in paths if (header := store.header(path, Trained))]
        return digest(found) if len(found) == len(paths) else None

    @abstractmethod
    def members(self, store: Store) -> Sequence[nn.Module]:
        """On the CPU, in eval mode."""

    def combiner(self, store: Store) -> Combiner | None:
        """Their own, which takes the place of a built-in rule."""
        return None

    @property
    def prediction(self) -> Prediction | None:
        return None

    @abstractmethod
    def training(self, store: Store) -> Training | None: ...


@dataclass(frozen=True)
class Predictor:
    """Makes a defense's preprocessor and combiner, as they were made for training."""

    defense: Method[Defense]
    task: Task
    seed: int

    def fresh(self) -> nn.ModuleDict:
        return nn.ModuleDict(predicting_modules(self.defense.build(), self.task, self.seed)).eval()

    def trained(self, store: Store, key: str) -> dict[str, Any]:
        modules = self.fresh()
        if modules and self.defense.build().joint:
            modules.load_state_dict(read_own_weights(store, key))
        return dict(modules.items())


class DefendedWeights(Weights):
    """Those of our own training, where the defense may have a say in how they predict."""

    @property
    @abstractmethod
    def predictor(self) -> Predictor | None: ...

    @abstractmethod
    def networks(self, store: Store) -> Sequence[nn.Module]:
        """The members with nothing in front of them."""

    def members(self, store: Store) -> Sequence[nn.Module]:
        step, networks = self._own(store).get("preprocessor"), self.networks(store)
        return networks if step is None else [Preprocessed(step, each).eval() for each in networks]

    def combiner(self, store: Store) -> Combiner | None:
        return self._own(store).get("combiner")

    @property
    def prediction(self) -> Prediction | None:
        if not (self.predictor and (modules := self.predictor.fresh())):
            return None
        classes = {name: type(module).__name__ for name, module in modules.items()}
        return Prediction(**classes, identity=digest(self.predictor.defense.identity))

    def _own(self, store: Store) -> dict[str, Any]:
        return self.predictor.trained(store, self.unit_keys[0]) if self.predictor else {}


@dataclass(frozen=True)
class TrainedWeights(DefendedWeights):
    """Those that this run trains."""

    units: tuple[TrainUnit, ...]

    @property
    def needs(self) -> Sequence[Unit]:
        return self.units

    @property
    def predictor(self) -> Predictor:
        unit = self.units[0]
        return Predictor(unit.defense, unit.task, unit.setup.seed)

    def networks(self, store: Store) -> Sequence[nn.Module]:
        return [member for unit in self.units for member in unit.members(store)]

    def training(self, store: Store) -> Training:
        return training_cost(self.units, store)


@dataclass(frozen=True)
class StoredWeights(DefendedWeights):
    """Those that an earlier run left in the store."""

    model: Model
    arch: Architecture
    other_code: bool = False
    """True if `arch` is not known to be the code with which they were trained."""
    defense: Method[Defense] | None = None
    """Needed only where the model's record has a `prediction`."""

    @property
    def plugins(self) -> Sequence[Origin]:
        return [self.arch.origin]

    @property
    def key(self) -> str:
        trained = super().key
        return digest([trained, self.arch.origin.source]) if self.other_code else trained

    @property
    def unit_keys(self) -> list[str]:
        return self.model.units

    @property
    def predictor(self) -> Predictor | None:
        model, data = self.model, self.model.data
        if not (self.defense and model.training):
            return None
        task = Task(model.members, len(data.class_names), data.shape, model.training.epochs)
        return Predictor(self.defense, task, model.seed)

    def networks(self, store: Store) -> Sequence[nn.Module]:
        return [member for key in self.unit_keys for member in read_members(store, key, self.arch)]

    def training(self, store: Store) -> Training | None:
        return self.model.training
