"""The spec of one ensemble. Its keys and its command derive from it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from attacks.settings import Rule
from bench.config.options import Decides, options_of
from bench.config.request import EvalRequest, TrainRequest
from bench.data import DataFacts, DataSource
from bench.measure import keys
from bench.measure.weights import Weights
from bench.train.train_unit import TrainingSetup, TrainUnit
from reports.analysis.facts import without_prefix
from reports.analysis.grouping import grouped
from reports.records import Settings, StoredFinding
from reports.text import counted, differing, flattened


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleSpec:
    """One seed of a defense, or a given model, with the images on which it is measured.

    A new option declares `Decides.VALUE`, and joins the hashes of `keys.py` when it is used.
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
    """The store's folder. A plug-in's path is recorded relative to its parent."""

    # These only describe what the fields above decide.
    defense: str
    arch: str
    members: int
    settings: Settings = field(default_factory=dict)
    changed: Settings = field(default_factory=dict)
    citations: Sequence[str] = ()
    flags: Sequence[StoredFinding] = ()
    title_suffix: list[str] = field(default_factory=list)
    """The facts that `disambiguate` adds where titles would be equal."""

    @property
    def title(self) -> str:
        seed = [f"seed {self.seed}"] if self.weights.needs else []
        return ", ".join([self.label, *self.title_suffix, *seed])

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

    key = cached_property(keys.ensemble_key)
    series = cached_property(keys.series_id)
    id = cached_property(keys.model_id)
    revision = cached_property(keys.model_revision)

    def command(self, **measured: Any) -> list[str]:
        """Return the command that repeats this ensemble, with further fields of a request."""
        settings = self.options.get("settings", {}) | measured.get("settings", {})
        options = {**self.options, **measured, "settings": settings}
        words = ["bench", "run" if issubclass(self.asked_by, TrainRequest) else "eval"]
        for name, value in options.items():
            if value is not None:
                words += options_of(self.asked_by)[name].words(value)
        return words


def disambiguate(specs: Iterable[EnsembleSpec]) -> None:
    """Add to the titles of a defense's ensembles, and of their training, the facts that differ."""
    for alike in grouped(specs, lambda spec: spec.defense).values():
        facts = [
            {"data": spec.facts.name, "arch": spec.arch, "size": counted(spec.members, "member")}
            | without_prefix(flattened(spec.changed), spec.defense)
            for spec in alike
        ]
        for spec, title_suffix in zip(alike, differing(facts), strict=True):
            if spec.label == spec.defense:
                spec.title_suffix[:] = title_suffix
            for unit in spec.weights.needs:
                if isinstance(unit, TrainUnit):
                    unit.title_suffix[:] = title_suffix
