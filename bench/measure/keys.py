"""The hashes by which the records of ensembles and measurements are found and compared.

An id says what was asked for, and names a record's file. A key says what decides the content, so
a record with another key is stale. A revision stands for the code: seeds are averaged only where
it agrees. Stores keep all three, so a change here loses or splits what users have stored.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from bench.config.settings import as_json
from bench.measure.weights import TrainedWeights
from bench.store.units import Unit, in_order
from reports.records.sealed import digest

if TYPE_CHECKING:
    from bench.measure.contract import Measurement
    from bench.measure.spec import EnsembleSpec


def ensemble_key(spec: "EnsembleSpec") -> str:
    """Hash what decides a measurement's outcomes. A label or a preset's name does not."""
    return digest([spec.weights.key, spec.facts.fingerprint, spec.rule, spec.seed, spec.by_value])


def series_id(spec: "EnsembleSpec") -> str:
    """Hash what was asked for, less the seed. A method's new version replaces its old one."""
    label, rule, data = spec.label, spec.rule, [spec.facts.name, spec.facts.fingerprint]
    parts: list[object]
    match spec.weights:
        case TrainedWeights(units=(unit, *_)):
            method, setup = unit.defense, unit.setup
            settings, init = method.settings | method.files, unit.given and unit.given.digest
            parts = [
                [label, method.origin.place(spec.store), settings, as_json(setup.recipe)],
                [*data, spec.preset],
                [setup.arch.origin.place(spec.store), spec.members, rule, init],
            ]
        case TrainedWeights(model=model, arch=arch, other_code=other_code) if model:
            parts = [model.series, [rule, label, *data]]
            as_trained = [model.rule, model.label, model.data.name, model.data.fingerprint]
            if other_code:
                parts.append(arch.origin.place(spec.store))
            elif parts[1] == as_trained and spec.changed == spec.changed | spec.by_value:
                return model.series
        case _:
            parts = [label, spec.weights.series, *data, rule, spec.preset]
    return digest([*parts, *({flag: value} for flag, value in spec.by_value.items())])


def model_id(spec: "EnsembleSpec") -> str:
    return digest([spec.series, spec.seed])


def model_revision(spec: "EnsembleSpec") -> str:
    match spec.weights:
        case TrainedWeights(units=(unit, *_), arch=arch):
            units = in_order([unit])
            # A surrogate's architecture may be a further plug-in.
            sources = {plugin.source for each in units for plugin in each.plugins}
            further = sorted(
                map(str, sources - {None, unit.defense.origin.source, arch.origin.source})
            )
            return _revision([unit.defense.code, arch.origin.source, *further], units)
        case TrainedWeights(model=model, other_code=other_code) if model:
            return digest([model.revision, spec.weights.key]) if other_code else model.revision
    return ""


def measurement_id(measurement: "Measurement") -> str:
    what = {name: value for name, value in measurement.parameters.items() if name != "changed"}
    spec, origins = measurement.spec, [method.origin for method in measurement.methods]
    files = [origin.place(spec.store) for origin in origins if not origin.builtin]
    return digest([spec.id, what, measurement.units[0].count, *files])


def measurement_key(measurement: "Measurement") -> str:
    return digest(measurement.identity())


def measurement_revision(measurement: "Measurement") -> str:
    """Hash the code that measured, and not the code that made the weights."""
    training = {unit.key for unit in measurement.spec.weights.needs}
    measuring = in_order(measurement.units, skip=lambda unit: unit.key in training)
    return _revision([method.code for method in measurement.methods], measuring)


def _revision(code: Sequence[object], units: Iterable[Unit]) -> str:
    """Hash code and versions. Version 1 is omitted, so that adding one splits no stored seeds."""
    versions = {name: n for unit in units for name, n in unit.versions.items() if n != 1}
    return digest([*code, versions] if versions else code)
