"""Planning `bench run`: an ensemble for each defense and seed."""

import os
from pathlib import Path

from bench.config import names
from bench.config.presets import Preset
from bench.config.request import MAX_UNITS, TrainRequest
from bench.config.settings import as_json, set_flags
from bench.errors import InputError
from bench.measure.evaluation import Evaluation
from bench.measure.subject import Subject
from bench.measure.warnings import SEEN_IN_TRAINING
from bench.measure.weights import TrainedWeights
from bench.models.architecture import Architecture
from bench.models.checkpoints import GivenWeights
from bench.plan.frame import Frame
from bench.plugins.methods import Method, resolve, unique
from bench.train.ensemble_units import ensemble_units, try_a_step
from defenses import DEFENSES
from defenses.defense import Defense
from reports.records.sealed import digest

DEFAULT_DEFENSES = ("vanilla", "fdt-hybrid")
ALL = "all"


def plan_training(request: TrainRequest, preset: Preset, *, need_data: bool) -> list[Evaluation]:
    if request.epochs:
        if names.find("train.epochs", request.settings):
            raise InputError("Give --epochs or --set train.epochs, and not both.")
        settings = request.settings | {"train.epochs": request.epochs}
        request = request.model_copy(update={"settings": settings})
    frame = Frame(request, preset, need_data=need_data)
    methods = _defenses(request, frame)
    frame.layers.refuse_unused()
    seeds = list(dict.fromkeys(request.seeds)) or [0]
    if len(methods) * len(seeds) * request.members > MAX_UNITS:
        raise InputError(f"This asks for more than the limit of {MAX_UNITS:,} units.")
    arch, given = _architecture(request, frame)

    evaluations = []
    for seed in seeds:
        for method in methods:
            setup = frame.setup(arch, seed)
            units = ensemble_units(setup, method, request.members, given, preset.stand_ins)
            if seed == seeds[0] and not arch.origin.builtin:
                try_a_step(units[0])
            subject = _subject(request, frame, method, TrainedWeights(units))
            evaluations.append(frame.evaluation(subject, arch))
    return evaluations


def _defenses(request: TrainRequest, frame: Frame) -> list[Method[Defense]]:
    references = []
    for reference in request.defenses or DEFAULT_DEFENSES:
        everything = isinstance(reference, str) and names.fold(reference) == ALL
        references += list(DEFENSES) if everything else [reference]
    methods = unique([resolve(Defense, reference, frame.layers, [ALL]) for reference in references])
    if request.label and len(methods) > 1:
        raise InputError("--name labels one defense, and this run has several.")
    return methods


def _architecture(request: TrainRequest, frame: Frame) -> tuple[Architecture, GivenWeights | None]:
    if not request.init:
        name = request.arch or frame.preset.arch
        return Architecture.find(name, stand_in=frame.preset.stand_ins), None
    facts = frame.facts
    given = GivenWeights.read(
        [Path(path).expanduser() for path in request.init],
        Architecture.find(request.arch) if request.arch else None,
        facts.shape,
        len(facts.class_names),
    )
    if (held := len(given.states())) < request.members:
        raise InputError(f"--init holds {held} members, and --members asks for {request.members}.")
    return given.arch, given


def _subject(
    request: TrainRequest, frame: Frame, method: Method[Defense], weights: TrainedWeights
) -> Subject:
    first = weights.units[0]
    arch, seed, rule = first.setup.arch.origin, first.setup.seed, request.rule or "softmax"
    changed = method.changed | frame.training.changed
    command = ["bench", "run", "--defense", method.origin.typed, *frame.common_flags(rule)]
    command += ["--arch", arch.typed, "--members", str(request.members), "--seeds", str(seed)]
    command += [word for path in request.init for word in ("--init", path)] + set_flags(changed)
    if first.given:
        changed["init"] = ",".join(path.name for path in first.given.paths)
    label = request.label or method.name
    settings = method.settings | method.files
    asked = [
        [label, os.path.normpath(method.origin.typed), settings, as_json(frame.recipe)],
        [frame.facts.name, frame.facts.fingerprint, frame.preset.name],
        [os.path.normpath(arch.typed), request.members, rule, first.given and first.given.digest],
    ]
    return Subject(
        weights=weights,
        source=frame.source,
        facts=frame.facts,
        rule=rule,
        seed=seed,
        label=label,
        defense=method.name,
        arch=arch.name,
        members=request.members,
        preset=frame.preset.name,
        series=digest(asked),
        revision=digest([method.code, arch.source]),
        command=command,
        settings=method.settings,
        changed=changed,
        citations=method.citations,
        flags=[SEEN_IN_TRAINING] if first.given and request.split == "val" else [],
    )
