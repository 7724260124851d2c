"""Planning `bench eval`: one ensemble, from the store or from someone else."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.config.presets import Preset
from bench.config.request import MAX_MEMBERS, EvalRequest
from bench.config.settings import set_flags
from bench.errors import InputError
from bench.measure.evaluation import Evaluation
from bench.measure.subject import Subject
from bench.measure.warnings import SEEN_IN_TRAINING, UNNORMALISED
from bench.models.architecture import REGISTRY, Architecture
from bench.models.external import ExternalWeights
from bench.models.sources import Loading, absolute
from bench.plan.frame import Frame
from bench.store.cache import Store
from bench.store.runs import find_run, is_label, stored_weights
from reports.records import Model
from reports.records.sealed import digest

EXTERNAL = "external"


def plan_given(request: EvalRequest, preset: Preset, store: Store) -> list[Evaluation]:
    frame = Frame(request, preset, need_data=True)
    frame.layers.refuse_unused()
    first = request.models[0]
    if len(request.models) == 1 and _names_a_run(first, store):
        subject = _stored(find_run(first, store), request, frame, store)
    else:
        subject = _external(request, frame)
    name = subject.arch if subject.arch in REGISTRY.builtin else preset.arch
    return [frame.evaluation(subject, Architecture.find(name))]


def _names_a_run(reference: str, store: Store) -> bool:
    if Path(reference).is_file():
        return False
    return not (":" in reference or Path(reference).suffix) or is_label(reference, store)


def _external(request: EvalRequest, frame: Frame) -> Subject:
    facts = frame.facts
    loading = Loading(
        facts=facts,
        arch=Architecture.find(request.arch) if request.arch else None,
        mean=_per_channel(request.mean, "--mean", facts.shape[0]),
        std=_per_channel(request.std, "--std", facts.shape[0]),
        relu_slope=request.relu_slope,
        norm=request.norm,
        model_dir=request.model_dir.expanduser().resolve(),
    )
    references = [absolute(model) for model in request.models]
    weights, parts = ExternalWeights.read(references, loading, frame.source)
    if (members := sum(len(part.members) for part in parts)) > MAX_MEMBERS:
        raise InputError(f"{members} members are more than the limit of {MAX_MEMBERS}.")
    rule: Any = request.rule or parts[0].rule or "softmax"
    label = request.label or "+".join(dict.fromkeys(map(_short_name, references)))
    options = {
        "--arch": loading.arch and loading.arch.origin.typed,
        "--mean": ",".join(map(str, request.mean)),
        "--std": ",".join(map(str, request.std)),
        "--relu-slope": request.relu_slope,
        "--model-dir": "model_dir" in request.model_fields_set and request.model_dir,
    }
    flags = [word for flag, value in options.items() if value for word in (flag, str(value))]
    flags += set_flags(frame.training.changed)
    return Subject(
        weights=weights,
        source=frame.source,
        facts=facts,
        rule=rule,
        seed=0,
        label=label,
        defense=EXTERNAL,
        arch="+".join(dict.fromkeys(part.arch for part in parts)),
        members=members,
        preset=frame.preset.name,
        series=digest([label, weights.key, facts.name, facts.fingerprint, rule, frame.preset.name]),
        command=["bench", "eval", *request.models, *frame.common_flags(rule), *flags],
        flags=[UNNORMALISED] * any(part.unnormalised for part in parts)
        + [SEEN_IN_TRAINING] * (request.split == "val"),
    )


def _stored(model: Model, request: EvalRequest, frame: Frame, store: Store) -> Subject:
    facts = frame.facts
    if (facts.shape, len(facts.class_names)) != (model.data.shape, len(model.data.class_names)):
        raise InputError(
            f"{model.label} was trained on {model.data.name}, and cannot classify {facts.name}."
        )
    if request.mean or request.std or request.relu_slope:
        raise InputError("One of our runs has its own --mean, --std and --relu-slope.")
    if facts.name == model.data.name and facts.split == "val" != model.data.split:
        raise InputError(f"{model.label} was trained on the images that --split val holds out.")
    rule, label = request.rule or model.rule, request.label or model.label
    flags = ["--arch", request.arch] if isinstance(request.arch, str) else []
    flags += set_flags(frame.training.changed)
    same = Subject(
        weights=stored_weights(model, store, request.arch),
        source=frame.source,
        facts=facts,
        rule=rule,
        label=label,
        command=["bench", "eval", model.id, *frame.common_flags(rule), *flags],
        **model.model_dump(
            include={"seed", "defense", "arch", "members", "preset", "series", "settings"}
            | {"revision", "changed", "citations"}
        ),
    )
    variant = [rule, label, facts.name, facts.fingerprint]
    if variant == [model.rule, model.label, model.data.name, model.data.fingerprint]:
        return same
    return replace(same, series=digest([model.series, variant]))


def _per_channel(values: tuple[float, ...], flag: str, channels: int) -> tuple[float, ...] | None:
    if len(values) not in (0, 1, channels):
        raise InputError(
            f"{flag} has {len(values)} values, and the images have {channels} channels."
        )
    return (values * channels)[:channels] or None


def _short_name(reference: str) -> str:
    name = Path(reference).name
    return name.rpartition(":")[2] if ":" in name else Path(name).stem
