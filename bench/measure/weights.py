"""Where the members under attack come from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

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
    """The members of one ensemble, whether trained here or given by someone else."""

    @property
    def needs(self) -> Sequence[Unit]:
        return ()

    @property
    def plugins(self) -> Sequence[Origin]:
        """The code that the members run."""
        return ()

    @property
    def unit_keys(self) -> list[str]:
        return []

    @property
    @abstractmethod
    def key(self) -> str:
        """A hash of what decides the weights, known before they exist."""

    @property
    def series(self) -> str:
        """Like `key`, but without the files and variables that a given model's code reads."""
        return self.key

    @abstractmethod
    def digest(self, store: Store) -> str | None:
        """Hash the weights themselves, or return None while some are missing."""

    @abstractmethod
    def members(self, store: Store) -> Sequence[nn.Module]:
        """Load the members on the CPU, in eval mode."""

    def combiner(self, store: Store) -> Combiner | None:
        """Return the ensemble's own combiner, which takes the place of a built-in rule."""
        return None

    @property
    def prediction(self) -> Prediction | None:
        return None

    def training(self, store: Store) -> Training | None:
        return None


@dataclass(frozen=True)
class TrainedWeights(Weights):
    """Weights of our own training: those of `units`, or else of the earlier run `model`."""

    arch: Architecture
    defense: Method[Defense] | None
    """An earlier run needs it only if its record has a `prediction`."""
    units: tuple[TrainUnit, ...] = ()
    model: Model | None = None
    other_code: bool = False
    """True if `arch` or `defense` is not known to be the code with which they were trained."""

    @classmethod
    def of(cls, units: Sequence[TrainUnit]) -> Self:
        return cls(units[0].setup.arch, units[0].defense, tuple(units))

    @property
    def needs(self) -> Sequence[Unit]:
        return self.units

    @property
    def plugins(self) -> Sequence[Origin]:
        return [self.arch.origin, *([self.defense.origin] if self.defense else [])]

    @property
    def unit_keys(self) -> list[str]:
        return self.model.units if self.model else [unit.key for unit in self.units]

    @property
    def key(self) -> str:
        trained, sources = digest(self.unit_keys), [each.source for each in self.plugins]
        return digest([trained, *sources]) if self.other_code else trained

    def digest(self, store: Store) -> str | None:
        """Hash the tensors, and any plug-in code that predicts with them."""
        paths = [store.path(TrainUnit.kind, key) for key in self.unit_keys]
        headers = [header for path in paths if (header := store.header(path, Trained))]
        if len(headers) < len(paths):
            return None
        tensors = digest([header.digest for header in headers])
        prediction = self.model.prediction if self.model else self._plugins_prediction
        whole = digest([tensors, headers[0].info.arch_source, prediction and prediction.identity])
        if self.model is None:
            return whole if self.arch.origin.snapshot or prediction else tensors
        trained = whole if whole == self.model.weights else tensors
        return digest([trained, self.key]) if self.other_code else trained

    @cached_property
    def _plugins_prediction(self) -> Prediction | None:
        return self.prediction if self.defense and self.defense.origin.snapshot else None

    def members(self, store: Store) -> Sequence[nn.Module]:
        networks = [each for key in self.unit_keys for each in read_members(store, key, self.arch)]
        step = self._trained_modules(store).get("preprocessor")
        return networks if step is None else [Preprocessed(step, each).eval() for each in networks]

    def combiner(self, store: Store) -> Combiner | None:
        return self._trained_modules(store).get("combiner")

    @property
    def prediction(self) -> Prediction | None:
        if not (self.defense and (modules := self.fresh_modules())):
            return None
        classes = {name: type(module).__name__ for name, module in modules.items()}
        return Prediction(**classes, identity=digest(self.defense.identity))

    def training(self, store: Store) -> Training | None:
        return self.model.training if self.model else training_cost(self.units, store)

    def fresh_modules(self) -> nn.ModuleDict:
        """Make the defense's preprocessor and combiner as they were made for training."""
        if self.defense is None:
            return nn.ModuleDict()
        if (model := self.model) and model.training:
            data, seed = model.data, model.seed
            task = Task(model.members, len(data.class_names), data.shape, model.training.epochs)
        else:
            task, seed = self.units[0].task, self.units[0].setup.seed
        return nn.ModuleDict(predicting_modules(self.defense.build(), task, seed)).eval()

    def _trained_modules(self, store: Store) -> dict[str, Any]:
        modules = self.fresh_modules()
        if modules and self.defense and self.defense.build().joint:
            modules.load_state_dict(read_own_weights(store, self.unit_keys[0]))
        return dict(modules.items())
