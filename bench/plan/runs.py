"""Finding one of our runs in a store, and its weights."""

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bench.config import names
from bench.config.settings import SettingLayers
from bench.errors import InputError
from bench.measure.weights import TrainedWeights
from bench.models.architecture import REGISTRY, Architecture
from bench.models.hubs import is_pretrained
from bench.plugins.methods import REGISTRIES, Method, resolve_defense
from bench.store.cache import Store
from bench.store.reading import read_stores
from bench.train.loop import predicting_modules
from bench.train.train_unit import Trained, TrainUnit
from bench.train.trials import revised_architecture, revised_defense
from defenses.defense import Defense
from defenses.inputs import Task
from reports.records import CLEAN, Model, StoredFinding
from reports.records.sealed import digest

SHORTEST_ID = 6
OTHER_CODE = StoredFinding(
    code="other-code",
    message="The weights were run in an architecture or defense whose code is not known to be the "
    "one that they were trained with, so these may not be the trained ensemble's results.",
    advice="Give the plug-in as it was at training, or train again with `bench run`.",
)


def find_run(name: str, store: Store) -> Model:
    """Find a run by its label, its model's id, a result's id, or the start of either id."""
    if not store.layout.models.is_dir():
        raise InputError(f"'{name}' is not a file, and there is no store at {store.layout.root}.")
    collection = read_stores(store.layout.root, store.log)
    # Given models have no units, and weights that were run in other code have another key.
    runs = {key: m for key, m in collection.models.items() if m.key == digest(m.units)}
    owners = {key: key for key in runs} | {r.id: r.model for r in collection.results}
    by_id = {
        owner for key, owner in owners.items() if len(name) >= SHORTEST_ID and key.startswith(name)
    }
    found = [model for model in runs.values() if model.id in by_id]
    if not found:
        label = names.match(name, dict.fromkeys(m.label for m in runs.values()), "file or run")
        found = [model for model in runs.values() if model.label == label]
    # `bench eval` with another rule or dataset records the same run again; the first is meant.
    found.sort(key=lambda model: model.provenance.created)
    if len({model.key for model in found}) > 1:
        choices = "".join(
            f"\n  {m.id}  {m.label}, {m.members} × {m.arch}, {m.data.name}, {m.preset}, "
            f"{m.rule}, seed {m.seed}"
            for m in found
        )
        raise InputError(f"Several runs are called '{name}'. Give one's id:{choices}")
    return found[0]


def is_label(name: str, store: Store) -> bool:
    records = (store.record(path, Model) for path in store.layout.models.glob("*.json"))
    return any(model and model.units and model.label == name for model in records)


def stored_weights(
    model: Model, store: Store, arch: Any = None, defense: Any = None
) -> TrainedWeights:
    # A record never says which file to run: only the caller can point at a plug-in's code.
    header = store.header(store.path(TrainUnit.kind, model.units[0]), Trained)
    trained_with = header.info.arch_source if header else None
    builtin = trained_with is None and model.arch in REGISTRY.builtin
    needs_no_file = builtin or is_pretrained(model.arch) or model.arch in REGISTRY.installed()
    if arch is None and not needs_no_file:
        raise InputError(
            f"{model.label} has the plug-in architecture '{model.arch}'. "
            f"Say where it is: --arch file.py:{model.arch}"
        )
    found = Architecture.find(arch or model.arch)
    if found.origin.builtin and not (builtin and found.origin.name == model.arch):
        raise InputError(
            f"{model.label} was trained as {'' if builtin else 'the plug-in '}{model.arch}, "
            f"and not as the built-in {found.origin.name}."
        )
    root, classes = store.layout.root, len(model.data.class_names)
    found = revised_architecture(found, model.data.shape, classes, root, trained_with)
    method = _defense(model, defense, root)
    other_code = found.origin.source != trained_with or not _is_as_trained(model, method)
    weights = TrainedWeights(found, method, model=model, other_code=other_code)
    if replace(weights, other_code=False).digest(store) != model.weights:
        raise InputError(
            f"The weights of {model.label} ({model.id}) are missing from {store.layout.root}, or "
            f"damaged. This trains them again: {_training_command(model, store)} --force"
        )
    if weights.other_code:
        try:
            weights.members(store)
        except RuntimeError as error:
            raise InputError(
                f"The weights of {model.label} do not fit {found.origin.cli_name}: {error}"
            ) from error
    return weights


def _defense(model: Model, reference: Any, store: Path) -> Method[Defense] | None:
    """Rebuild the model's defense, if the weights cannot predict without it."""
    if not model.prediction:
        return None
    if reference is None and model.defense not in REGISTRIES[Defense].names():
        raise InputError(
            f"{model.label} predicts with code of the plug-in defense '{model.defense}'. "
            "Say where it is, as for `bench run`: --defense file.py:Class"
        )
    scope = "" if "+" in model.defense else f"{model.defense}."
    settings = {scope + key: value for key, value in model.settings.items()}
    method = resolve_defense(reference or model.defense, SettingLayers([], settings))
    epochs = model.training.epochs if model.training else 0
    task = Task(model.members, len(model.data.class_names), model.data.shape, epochs)
    method = revised_defense(method, task, store, preferred=partial(_is_as_trained, model))
    made = predicting_modules(method.build(), task, model.seed)
    parts = model.prediction.model_dump(exclude={"identity"}, exclude_none=True)
    if {name: type(module).__name__ for name, module in made.items()} != parts:
        raise InputError(f"{method.origin.cli_name} is not the defense that trained {model.label}.")
    return method


def _is_as_trained(model: Model, method: Method[Defense] | None) -> bool:
    return not (method and model.prediction) or digest(method.identity) == model.prediction.identity


def _training_command(model: Model, store: Store) -> str:
    """Return the command that retrains this model without attacking it."""
    collection = read_stores(store.layout.root, store.log)
    commands = (
        result.command
        for result in sorted(collection.results, key=lambda result: result.attack != CLEAN)
        if collection.models[result.model].key == model.key
        and result.command.startswith("bench run")
    )
    return f"{next(commands, 'bench run ...')} --out {shlex.quote(str(store.layout.root))}"
