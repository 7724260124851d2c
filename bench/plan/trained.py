"""Planning `bench run`: an ensemble for each defense and seed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from bench.config import names
from bench.config.presets import Preset
from bench.config.request import TrainRequest, refuse_too_many
from bench.devices.choice import CPU
from bench.errors import InputError
from bench.measure.evaluation import Evaluation
from bench.measure.spec import disambiguate
from bench.measure.weights import TrainedWeights
from bench.models.architecture import Architecture
from bench.models.checkpoints import GivenWeights
from bench.plan.resolved import SEEN_IN_TRAINING, ResolvedRequest
from bench.plugins.methods import Method, resolve_defense, unique
from bench.plugins.spelling import spelling_flags
from bench.train.ensemble_units import ensemble_units, try_a_step
from bench.train.monitor import IMAGES, Monitor
from bench.train.train_unit import TrainUnit
from bench.train.trials import revised_architecture, revised_defense
from defenses import DEFAULT_DEFENSES, DEFENSES
from defenses.defense import Defense

ALL = "all"


def plan_training(
    request: TrainRequest,
    preset: Preset,
    *,
    need_data: bool,
    store: Path = Path("runs"),
    device: torch.device = CPU,
) -> list[Evaluation]:
    if request.epochs:
        if names.find("train.epochs", request.settings):
            raise InputError("Give --epochs or --set train.epochs, and not both.")
        settings = request.settings | {"train.epochs": request.epochs}
        request = request.model_copy(update={"settings": settings})
    resolved = ResolvedRequest(request, preset, need_data=need_data, store=store)
    if not resolved.facts.train_images:
        raise InputError(
            f"{resolved.facts.name} has no training images, so it can only be evaluated on. "
            "They belong in train/<class>/, in x_train and y_train, or under a CSV's 'split'."
        )
    methods = _defenses(request, resolved)
    resolved.layers.refuse_unused()
    seeds = list(dict.fromkeys(request.seeds)) or [0]
    refuse_too_many(len(methods) * len(seeds) * request.members)
    arch, given = _architecture(request, resolved)
    arch = revised_architecture(arch, resolved.facts.shape, len(resolved.facts.class_names), store)
    for position, method in enumerate(methods):
        if not method.origin.builtin and resolved.facts.fingerprint:
            setup = resolved.setup(arch, seed=0)
            unit = ensemble_units(setup, method, request.members, given, preset.stand_ins)[0]
            methods[position] = revised_defense(method, unit.task, store, unit)

    monitor = _monitor(request, resolved) if request.monitor else None
    evaluations = []
    for seed in seeds:
        for method in methods:
            setup = resolved.setup(arch, seed)
            units = ensemble_units(setup, method, request.members, given, preset.stand_ins, monitor)
            if seed == seeds[0] and not arch.origin.builtin:
                try_a_step(units[0], device)
            evaluations.append(_evaluation(request, resolved, units))
        if seed == seeds[0]:  # Every seed has as many units, so the first tells.
            own = [unit for each in evaluations for unit in (*each.spec.weights.needs, *each.units)]
            refuse_too_many(len({unit.key for unit in own}) * len(seeds))
    disambiguate(evaluation.spec for evaluation in evaluations)
    return evaluations


def expand_all(references: Iterable[Any]) -> list[Any]:
    """Replace the word `all` with the names of the built-in defenses."""
    groups = (DEFENSES if names.fold(str(each)) == ALL else [each] for each in references)
    return [reference for group in groups for reference in group]


def _defenses(request: TrainRequest, resolved: ResolvedRequest) -> list[Method[Defense]]:
    references = expand_all(request.defenses or DEFAULT_DEFENSES)
    methods = unique([resolve_defense(each, resolved.layers, [ALL]) for each in references])
    if request.label and len(methods) > 1:
        raise InputError("--name labels one defense, and this run has several.")
    return methods


def _monitor(request: TrainRequest, resolved: ResolvedRequest) -> Monitor:
    facts = resolved.facts
    eps = request.eps[0] if request.eps and request.norm == "linf" else facts.eps[0]
    return Monitor(resolved.source, min(IMAGES, facts.test_images), eps, request.rule or "softmax")


def _architecture(
    request: TrainRequest, resolved: ResolvedRequest
) -> tuple[Architecture, GivenWeights | None]:
    if not request.init:
        name = request.arch or resolved.preset.arch
        return Architecture.find(name, narrow=resolved.preset.stand_ins), None
    facts = resolved.facts
    given = GivenWeights.read(
        [Path(path).expanduser() for path in request.init],
        Architecture.find(request.arch) if request.arch else None,
        facts.shape,
        len(facts.class_names),
    )
    if (held := given.members) < request.members:
        raise InputError(f"--init holds {held} members, and --members asks for {request.members}.")
    return given.arch, given


def _evaluation(
    request: TrainRequest, resolved: ResolvedRequest, units: tuple[TrainUnit, ...]
) -> Evaluation:
    method, setup, given = units[0].defense, units[0].setup, units[0].given
    changed = method.changed | resolved.training.changed
    flags = list(given.flags) if given else []
    if given and request.split == "val":
        flags.append(SEEN_IN_TRAINING)
    options: dict[str, object] = {
        "defenses": method.origin.cli_name,
        "arch": setup.arch.origin.cli_name,
        "members": request.members,
        "seeds": setup.seed,
        "epochs": None,  # It is among the settings.
        "settings": changed,
    }
    weights, rule = TrainedWeights.of(units), request.rule
    if weights.prediction and weights.prediction.combiner:
        rule = options["rule"] = None  # It decides nothing, so it must not tell results apart.
    if not method.origin.builtin:
        parts = [part.build() for part in method.parts]
        flags += spelling_flags(parts, weights.fresh_modules().values())
    return resolved.evaluation(
        options,
        setup.arch,
        weights=weights,
        rule=rule or "softmax",
        seed=setup.seed,
        label=request.label or method.name,
        defense=method.name,
        arch=setup.arch.origin.name,
        members=request.members,
        settings=method.settings,
        changed=changed | ({"init": ",".join(path.name for path in given.paths)} if given else {}),
        citations=method.citations,
        flags=flags,
    )
