"""The spec of one ensemble. Its keys, series, revision, command and record all derive from it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from attacks.settings import Rule
from bench.config.options import Decides, options_of
from bench.config.request import EvalRequest, TrainRequest
from bench.config.settings import as_json
from bench.data import DataFacts, DataSource
from bench.measure.weights import StoredWeights, TrainedWeights, Weights
from bench.store.cache import Store
from bench.store.units import Unit, in_order
from bench.train.train_unit import TrainingSetup, TrainUnit
from reports.analysis.facts import without_prefix
from reports.analysis.grouping import grouped
from reports.records import Data, Model, Provenance, Settings, StoredFinding
from reports.records.sealed import digest
from reports.text import counted, differing, flattened


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleSpec:
    """One seed of a defense, or a given model, with the images on which it is measured.

    Stored work is found by the hashes below, so what they are made of never changes. A new
    option declares `Decides.VALUE`, and joins each of them only when it is used.
    """

    asked_by: type[TrainRequest | EvalRequest]
    options: Mapping[str, Any]
    """The fields of the request that asks for this ensemble alone."""
    weights: Weights
    source: DataSource
    facts: DataFacts
    held_out: TrainingSetup
    """How an attacker's own ensembles are trained. It joins the keys of those attacks alone."""
    rule: Rule
    seed: int
    label: str
    preset: str
    store: Path
    """The store's folder, from whose parent a plug-in's place is told."""

    # These only describe what the fields above decide.
    defense: str
    arch: str
    members: int
    settings: Settings = field(default_factory=dict)
    changed: Settings = field(default_factory=dict)
    citations: Sequence[str] = ()
    flags: Sequence[StoredFinding] = ()
    aside: list[str] = field(default_factory=list)
    """What tells it from others of the same title; `tell_apart` fills it in."""

    @property
    def title(self) -> str:
        seed = [f"seed {self.seed}"] if self.weights.needs else []
        return ", ".join([self.label, *self.aside, *seed])

    @property
    def classes(self) -> int:
        return len(self.facts.class_names)

    @cached_property
    def by_value(self) -> Settings:
        """The options in use that decide results by their values, under their flags."""
        declared = options_of(self.asked_by)
        return {
            declared[name].flag: to_jsonable_python(value)
            for name, value in self.options.items()
            if declared[name].decides is Decides.VALUE
        }

    def identity(self) -> object:
        """What decides a measurement's outcomes; a label or a preset's name does not."""
        parts = [self.weights.key, self.facts.fingerprint, self.rule, self.seed]
        return extended(parts, self.by_value)

    @cached_property
    def series(self) -> str:
        """A hash of what was asked for, less the seed. A method's new version replaces its old."""
        label, rule, data = self.label, self.rule, [self.facts.name, self.facts.fingerprint]
        parts: list[object]
        match self.weights:
            case TrainedWeights(units=(unit, *_)):
                method, setup = unit.defense, unit.setup
                settings, init = method.settings | method.files, unit.given and unit.given.digest
                parts = [
                    [label, method.origin.place(self.store), settings, as_json(setup.recipe)],
                    [*data, self.preset],
                    [setup.arch.origin.place(self.store), self.members, rule, init],
                ]
            case StoredWeights(model=model, arch=arch, other_code=True):
                parts = [model.series, [rule, label, *data], arch.origin.place(self.store)]
            case StoredWeights(model=model):
                variant = [rule, label, *data]
                as_trained = [model.rule, model.label, model.data.name, model.data.fingerprint]
                if variant == as_trained and self.changed == self.changed | self.by_value:
                    return model.series
                parts = [model.series, variant]
            case _:
                parts = [label, self.weights.key, *data, rule, self.preset]
        return digest(extended(parts, self.by_value))

    @cached_property
    def id(self) -> str:
        return digest([self.series, self.seed])

    @property
    def revision(self) -> str:
        """A hash of the code that made the weights. Seeds are averaged only where it agrees."""
        match self.weights:
            case TrainedWeights(units=(unit, *_)):
                code = [unit.defense.code, unit.setup.arch.origin.source]
                units = in_order([unit])
                # A surrogate's architecture may be a further plug-in.
                sources = [plugin.source for each in units for plugin in each.plugins]
                known = (None, unit.defense.origin.source, unit.setup.arch.origin.source)
                code += sorted({str(source) for source in sources if source not in known})
                return digest(extended(code, raised_versions(units)))
            case StoredWeights(model=model, arch=arch, other_code=True):
                return digest([model.revision, arch.origin.source])
            case StoredWeights(model=model):
                return model.revision
        return ""

    def command(self, **measured: Any) -> list[str]:
        """The words that ask for this ensemble again, with these further fields of a request."""
        settings = self.options.get("settings", {}) | measured.get("settings", {})
        options = {**self.options, **measured, "settings": settings}
        words = ["bench", "run" if issubclass(self.asked_by, TrainRequest) else "eval"]
        for name, value in options.items():
            if value is not None:
                words += options_of(self.asked_by)[name].words(value)
        return words

    def record(
        self,
        store: Store,
        weights: str,
        measures: dict[str, float],
        flags: Sequence[StoredFinding],
        provenance: Provenance,
    ) -> Model:
        """The ensemble's record, given what the probe found in the weights of that digest."""
        named_alike = ("id", "series", "revision", "label", "defense", "arch", "members", "seed")
        return Model(
            **{name: getattr(self, name) for name in (*named_alike, "preset", "rule", "settings")},
            key=self.weights.key,
            weights=weights,
            units=self.weights.unit_keys,
            data=Data.model_validate(self.facts, from_attributes=True),
            changed=self.changed | self.by_value,
            training=self.weights.training(store),
            prediction=self.weights.prediction,
            measures=measures,
            flags=[*self.flags, *flags],
            citations=list(self.citations),
            provenance=provenance,
        )


def tell_apart(specs: Iterable[EnsembleSpec]) -> None:
    """Add to the titles of a defense's ensembles, and of their training, the facts that differ."""
    for alike in grouped(specs, lambda spec: spec.defense).values():
        facts = [
            {"data": spec.facts.name, "arch": spec.arch, "size": counted(spec.members, "member")}
            | without_prefix(flattened(spec.changed), spec.defense)
            for spec in alike
        ]
        for spec, aside in zip(alike, differing(facts), strict=True):
            if spec.label == spec.defense:
                spec.aside[:] = aside
            for unit in spec.weights.needs:
                if isinstance(unit, TrainUnit):
                    unit.aside[:] = aside


def extended(parts: Sequence[object], newer: Mapping[str, object]) -> list[object]:
    """What has joined a hash since the first release is left out while there is none of it."""
    return [*parts, newer] if newer else list(parts)


def raised_versions(units: Iterable[Unit]) -> dict[str, int]:
    return {name: number for unit in units for name, number in unit.versions.items() if number != 1}
