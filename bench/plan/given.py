"""Planning `bench eval`: one ensemble, from the store or from someone else."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from bench.config.presets import Preset
from bench.config.request import MAX_MEMBERS, EvalRequest
from bench.data import ModelInput, catalogue, load
from bench.data.labels import readable
from bench.devices.choice import CPU
from bench.errors import InputError
from bench.foreign.external import ExternalWeights
from bench.foreign.loading import Loading, sample_of
from bench.foreign.references import Reference, describe_reference, expected_input, locate
from bench.measure.evaluation import Evaluation
from bench.models.architecture import REGISTRY, Architecture
from bench.models.weight_files import split_key
from bench.plan.resolved import SEEN_IN_TRAINING, ResolvedRequest
from bench.plan.runs import OTHER_CODE, find_run, is_label, stored_weights
from bench.store.cache import Store
from reports.records import Model

EXTERNAL = "external"


def plan_given(
    request: EvalRequest, preset: Preset, store: Store, device: torch.device = CPU
) -> list[Evaluation]:
    first = request.models[0]
    if len(request.models) == 1 and isinstance(first, str) and _names_a_run(first, store):
        resolved = _resolved(request, preset, store)
        return [_stored(find_run(first, store), request, resolved, store)]
    if request.defense:
        raise InputError("--defense says how one of our runs predicts, and this is no run.")
    return [_external(request, preset, store, device)]


def _resolved(
    request: EvalRequest, preset: Preset, store: Store, model: ModelInput | None = None
) -> ResolvedRequest:
    resolved = ResolvedRequest(
        request, preset, need_data=True, model=model, store=store.layout.root
    )
    resolved.layers.refuse_unused()
    return resolved


def _evaluation(
    request: EvalRequest, resolved: ResolvedRequest, models: Sequence[str], **fields: Any
) -> Evaluation:
    options = {
        "models": models,
        "arch": request.arch and Architecture.find(request.arch).origin.cli_name,
        "settings": resolved.training.changed,
    }
    defense = getattr(fields["weights"], "defense", None)
    options["defense"] = defense and defense.origin.cli_name
    held_out = fields["arch"] if fields["arch"] in REGISTRY.builtin else resolved.preset.arch
    return resolved.evaluation(options, Architecture.find(held_out), **fields)


def _names_a_run(reference: str, store: Store) -> bool:
    if Path(reference).is_file():
        return False
    if Path(reference).is_dir():
        return is_label(reference, store)
    return not (":" in reference or Path(reference).suffix) or is_label(reference, store)


def _external(
    request: EvalRequest, preset: Preset, store: Store, device: torch.device
) -> Evaluation:
    references = [locate(model, allow_code=request.allow_code) for model in request.models]
    arch = Architecture.find(request.arch) if request.arch else None
    expected = expected_input(references, request, arch)
    resolved = _resolved(request, preset, store, expected)
    facts = resolved.facts
    named = catalogue().get(facts.name)
    standard_classes = named is not None and len(named.class_names) == len(facts.class_names)
    loading = Loading(
        facts=facts,
        sample=sample_of(load(resolved.source)),
        arch=arch,
        mean=_per_channel(request.mean, "--mean", facts.shape[0]),
        std=_per_channel(request.std, "--std", facts.shape[0]),
        relu_slope=request.relu_slope,
        straight_through=request.straight_through,
        logits=request.logits,
        standard_classes=standard_classes and request.class_map is None,
        allow_code=request.allow_code,
        norm=request.norm,
        model_dir=request.model_dir.expanduser().resolve(),
    )
    weights = ExternalWeights.read(references, loading, store.layout.root)
    weights.try_on(device)
    parts = weights.parts
    if request.rule and (own := parts[0].combiner):
        raise InputError(f"The ensemble decides by its own {own.name}, not by --rule.")
    if expected is None:
        resolved.follow(ModelInput(parts[0].classes))
    if (members := sum(len(part.members) for part in parts)) > MAX_MEMBERS:
        raise InputError(f"{members} members are more than the limit of {MAX_MEMBERS}.")
    flags = list(dict.fromkeys(flag for part in parts for flag in part.flags))
    if request.split == "val":
        flags.append(SEEN_IN_TRAINING)
    typed = [each if isinstance(each, str) else f"<{_short_name(each)}>" for each in request.models]
    return _evaluation(
        request,
        resolved,
        typed,
        weights=weights,
        rule=request.rule or parts[0].rule or "softmax",
        seed=0,
        label=request.label or "+".join(dict.fromkeys(map(_short_name, references))),
        defense=EXTERNAL,
        arch="+".join(dict.fromkeys(part.arch for part in parts)),
        members=members,
        flags=flags,
    )


def _stored(
    model: Model, request: EvalRequest, resolved: ResolvedRequest, store: Store
) -> Evaluation:
    _match_data(model, resolved)
    facts = resolved.facts
    if request.mean or request.std or request.relu_slope or request.straight_through:
        raise InputError(
            "--mean, --std, --relu-slope and --straight-through are not for one of our runs."
        )
    if facts.name == model.data.name and facts.split == "val" != model.data.split:
        raise InputError(f"{model.label} was trained on the images that --split val holds out.")
    if request.rule and model.combined_by != model.rule:
        raise InputError(f"{model.label} decides by its own {model.combined_by}, not by --rule.")
    weights = stored_weights(model, store, request.arch, request.defense)
    kept = {"seed", "defense", "arch", "members", "preset", "settings", "changed", "citations"}
    fields = model.model_dump(include=kept)
    if weights.other_code:
        fields |= {"arch": weights.arch.origin.name, "flags": [OTHER_CODE]}
    return _evaluation(
        request,
        resolved,
        [model.id],
        weights=weights,
        rule=request.rule or model.rule,
        label=request.label or model.label + (" (other code)" if weights.other_code else ""),
        **fields,
    )


def _match_data(model: Model, resolved: ResolvedRequest) -> None:
    facts, own, channels = resolved.facts, model.data, model.data.shape[0]
    if facts.shape[1:] != own.shape[1:] or facts.shape[0] not in (1, channels):
        theirs, ours = ("×".join(map(str, data.shape)) for data in (facts, own))
        raise InputError(
            f"{model.label} was trained on {own.name} ({ours}), and cannot classify {facts.name} "
            f"({theirs}). --image-size and --resize change the size of your own images."
        )
    # A whole dataset whose classes all have other names is taken to number them alike.
    renamed = facts.train_images and not set(facts.class_names) & set(own.class_names)
    by_position = renamed and len(facts.class_names) == len(own.class_names)
    names = () if by_position else tuple((name,) for name in own.class_names)
    resolved.follow(ModelInput(len(own.class_names), names, channels=channels))


def _per_channel(values: tuple[float, ...], flag: str, channels: int) -> tuple[float, ...] | None:
    if len(values) not in (0, 1, channels):
        raise InputError(
            f"{flag} has {len(values)} values, and the images have {channels} channels."
        )
    return (values * channels)[:channels] or None


def _short_name(reference: Reference) -> str:
    file, key = split_key(Path(describe_reference(reference)))
    if key and file.suffix != ".py":
        return readable(f"{file.stem}:{key}")
    path = Path(describe_reference(reference))
    if isinstance(reference, str) and (":" not in path.name or path.is_file()):
        return readable(path.stem)
    return readable(path.name.rpartition(":")[2])
