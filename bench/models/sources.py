"""Someone else's model: weight files, a factory in a file, or a RobustBench name."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from bench.data import DataFacts
from bench.errors import InputError
from bench.models import hubs
from bench.models.architecture import Architecture, check_classifier
from bench.models.checkpoints import GivenWeights
from bench.models.ensemble import Ensemble, Member, make_leaky
from bench.plugins import files as plugin_files


@dataclass(frozen=True)
class Loading:
    """How to read a model, beyond its name."""

    facts: DataFacts
    arch: Architecture | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    relu_slope: float
    norm: str
    model_dir: Path


@dataclass(frozen=True)
class Loaded:
    members: list[nn.Module]
    arch: str
    source: str | None = None
    """Identifies the code that defines the network."""
    rule: str | None = None
    """The one that a factory's own `Ensemble` has."""
    unnormalised: bool = False
    """True for bare weights that came with no normalisation."""


class LogOfProbabilities(nn.Module):
    """Turns probabilities back into logits; a second softmax would flatten the gradients."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        probabilities: Tensor = self.model(x)
        return probabilities.clamp(min=torch.finfo().tiny).log()


def absolute(reference: str) -> str:
    """The same model, named so that a process in another folder finds it."""
    if reference.lower().startswith(hubs.PREFIX):
        return hubs.PREFIX + reference[len(hubs.PREFIX) :]
    if located := plugin_files.split_reference(reference):
        return f"{located[0]}:{located[1]}"
    return str(Path(reference).expanduser().resolve())


def load_external(reference: str, loading: Loading, sample: Tensor) -> Loaded:
    """Members that take images in [0, 1] and give logits, as `sample` shows."""
    if reference.startswith(hubs.PREFIX):
        name = reference.removeprefix(hubs.PREFIX)
        model = hubs.load_zoo_model(name, loading.facts.name, loading.norm, loading.model_dir)
        loaded = Loaded([_prepared(model, loading)], type(model).__name__, name)
    elif located := plugin_files.split_reference(reference):
        loaded = _from_factory(*located, loading)
    else:
        loaded = _from_file(Path(reference), loading)
    for position, member in enumerate(loaded.members):
        outputs = check_classifier(member, reference, sample, len(loading.facts.class_names))
        if not outputs.isfinite().all():
            raise InputError(f"'{reference}' gives NaN or infinite outputs on clean images.")
        if outputs.min() >= 0 and ((outputs.sum(-1) - 1).abs() < 1e-3).all():
            loaded.members[position] = LogOfProbabilities(member).eval()
    return loaded


def _from_file(path: Path, loading: Loading) -> Loaded:
    shape, classes = loading.facts.shape, len(loading.facts.class_names)
    given = GivenWeights.read([path], loading.arch, shape, classes)
    states = given.states()
    normalised = "normalizer.mean" in states[0]
    if normalised and (loading.mean or loading.std):
        raise InputError(f"{path} holds its own normalisation, so leave out --mean and --std.")
    members: list[nn.Module] = []
    for state in states:
        member = given.arch.member(shape, classes, loading.mean, loading.std, loading.relu_slope)
        member.load_state_dict(member.state_dict() | state)
        members.append(member)
    origin = given.arch.origin
    bare = origin.builtin and not (normalised or loading.mean or loading.std)
    return Loaded(members, origin.name, origin.source, unnormalised=bare)


def _from_factory(path: Path, name: str, loading: Loading) -> Loaded:
    factory = plugin_files.load_from_file(path, name)
    try:
        made = factory()
    except Exception as error:
        raise InputError(
            f"{path.name}:{name}, called with no arguments, raised {error!r}"
        ) from error
    rule = made.rule if isinstance(made, Ensemble) else None
    made = made.members if isinstance(made, Ensemble) else made
    models = list(made) if isinstance(made, list | tuple | nn.ModuleList) else [made]
    if not models or not all(isinstance(model, nn.Module) for model in models):
        raise InputError(f"{path.name}:{name} must return an nn.Module, or a list of them.")
    members = [_prepared(model, loading) for model in models]
    source = f"{plugin_files.source_digest(path)}:{name}"
    return Loaded(members, type(models[0]).__name__, source, rule)


def _prepared(model: nn.Module, loading: Loading) -> nn.Module:
    model = model.cpu()
    if loading.relu_slope:
        make_leaky(model, loading.relu_slope)
    if not (loading.mean or loading.std):
        return model
    return Member(model, loading.mean or [0.0], loading.std or [1.0])
