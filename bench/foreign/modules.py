"""Live modules, lists of them and ensembles, as members that can be attacked."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from attacks.combiners import COMBINERS
from bench.devices.choice import CPU
from bench.errors import InputError
from bench.foreign.adapting import adapt
from bench.foreign.classifier import Classifier, agree, device_of
from bench.foreign.loading import UNNORMALISED, Loaded, Loading
from bench.foreign.restoring import snapshot
from bench.models.ensemble import Ensemble, Normalizer, make_leaky
from reports.records import StoredFinding

MEMBERS_HIDDEN = StoredFinding(
    code="members-hidden",
    message="The ensemble decides in a way of its own, so it was scored and attacked as one "
    "model. Attacks that use each member's logits, as mora does, may find more.",
    advice="Write its decision as a bench.Combiner, and give the members' logits to that.",
)


def from_modules(given: Any, name: str, loading: Loading) -> Loaded:
    listed = isinstance(given, nn.ModuleList) and _calls(given, nn.ModuleList)
    models = list(given) if listed or isinstance(given, list | tuple) else [given]
    if not models or not all(isinstance(model, nn.Module) for model in models):
        raise InputError(f"{name} must return an nn.Module, or a list of them.")
    for model in models:
        _refuse_unusable_weights(model, name)
        snapshot(model)
        if loading.relu_slope:
            make_leaky(model, loading.relu_slope)
    if isinstance(given, Ensemble) and (split := _as_members(given, name, loading)):
        return split
    members = [prepare(model, loading.normalizer(), name, loading) for model in models]
    if len(widths := {member.classes for member in members}) > 1:
        raise InputError(f"{name} has members with different numbers of outputs: {sorted(widths)}.")
    flags = [MEMBERS_HIDDEN] if any(isinstance(model, Ensemble) for model in models) else []
    # These libraries leave the normalisation to a transform outside the module.
    libraries = {type(model).__module__.partition(".")[0] for model in models}
    if libraries & {"timm", "transformers", "torchvision"} and not loading.normalizer():
        flags.append(UNNORMALISED)
    return Loaded([*members], type(models[0]).__name__, widths.pop(), flags=flags)


def _calls(model: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling the model runs this class's `forward`, and no code of its own."""
    forward = getattr(model.forward, "__func__", None)
    hooked = model._forward_hooks or model._forward_pre_hooks
    return forward is kind.forward and type(model).__call__ is kind.__call__ and not hooked


def _refuse_unusable_weights(model: nn.Module, name: str) -> None:
    for weight in model.parameters():
        if weight.is_meta:
            raise InputError(f"{name} has weights on the meta device, which hold no values.")
        if not nn.parameter.is_lazy(weight) and weight.is_inference():
            raise InputError(
                f"{name} was made under torch.inference_mode(), so it can have no gradients. "
                "Make it outside that."
            )


def _as_members(ensemble: Ensemble, name: str, loading: Loading) -> Loaded | None:
    """Split an ensemble into members and a rule, or return None if it decides in another way."""
    if not _calls(ensemble, Ensemble):
        return None
    loaded = from_modules(ensemble.members, name, loading)
    whole = prepare(ensemble, loading.normalizer(), name, loading)
    scored = Ensemble(loaded.members, ensemble.combiner)
    if not agree(whole.own_scores, scored, loading.sample.to(device_of(whole))):
        return None
    if type(ensemble.combiner) in COMBINERS.values():
        return replace(loaded, rule=ensemble.rule)
    return replace(loaded, combiner=ensemble.combiner)


def prepare(
    model: nn.Module, normalizer: Normalizer | None, name: str, loading: Loading
) -> Classifier:
    """Adapt it on the CPU, where all machines agree, unless it runs only on its GPU."""
    if loading.relu_slope and not any(isinstance(each, nn.LeakyReLU) for each in model.modules()):
        raise InputError(f"--relu-slope replaces nn.ReLU modules, and {name} has none.")
    home = device_of(model)
    if home == CPU and torch.cuda.is_available():
        home = torch.device("cuda", torch.cuda.current_device())

    def on(device: torch.device) -> Classifier:
        return adapt(
            Classifier(model, normalizer).to(device),
            loading.sample.to(device),
            loading.classes,
            name,
            logits=loading.logits,
            standard_classes=loading.standard_classes,
        )

    try:
        return on(CPU)
    except InputError:
        if home == CPU:
            raise
        return on(home)
