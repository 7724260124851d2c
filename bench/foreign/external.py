"""Someone else's model, in whatever form it is given, as the weights of an evaluation."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from attacks.combiners import COMBINERS, Combiner
from bench.data import DataFacts, Dataset, ModelInput
from bench.devices.seeding import seeded
from bench.errors import BenchError, InputError
from bench.foreign import programs
from bench.measure.weights import Weights
from bench.models import hubs
from bench.models.architecture import Architecture
from bench.models.checkpoints import Checkpoint
from bench.models.classifier import Classifier, adapt, attack_straight_through, borrow
from bench.models.ensemble import Ensemble, Member, Normalizer, make_leaky
from bench.models.fingerprint import Fingerprints
from bench.models.hubs import Pretrained
from bench.models.weight_files import read_file, split_key
from bench.plugins import files as plugin_files
from bench.plugins.identity import identify
from bench.store.cache import Store, tensor_digest
from bench.train.batches import to_float
from reports.records import Prediction, StoredFinding
from reports.records.sealed import digest

Reference = str | Pretrained | nn.Module
CPU = torch.device("cpu")
# Models are tried on as many images as have these pixels: 64 of CIFAR's, or two photos.
SAMPLE_PIXELS = 64 * 32 * 32
FEWEST_SAMPLED, MOST_SAMPLED = 2, 64
# A model with a generator of its own takes another path on each call.
TRACES_TRIED = 20

UNNORMALISED = StoredFinding(
    code="no-normalisation",
    message="The weights came with no normalisation, so the network saw pixels in [0, 1]. "
    "Most are trained on normalised images, and score too low without them.",
    advice="Give the training's values with --mean and --std; for none, --mean 0 --std 1.",
)
MEMBERS_HIDDEN = StoredFinding(
    code="members-hidden",
    message="The ensemble decides in a way of its own, so it was scored and attacked as one "
    "model. Attacks that use each member's logits, as mora does, may find more.",
    advice="Write its decision as a bench.Combiner, and give the members' logits to that.",
)


@dataclass(frozen=True)
class Loading:
    """How to read a model, beyond its name: the options of `bench eval`, and the data."""

    facts: DataFacts
    sample: Tensor
    """A few real images, on which every model is tried."""
    arch: Architecture | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    relu_slope: float
    straight_through: tuple[str, ...]
    allow_code: bool
    norm: str
    model_dir: Path

    @property
    def classes(self) -> int:
        return len(self.facts.class_names)

    def normalizer(self) -> Normalizer | None:
        return Normalizer(self.mean or [0.0], self.std or [1.0]) if self.mean or self.std else None

    def refuse_normalisation(self, name: str) -> None:
        if self.mean or self.std:
            raise InputError(f"{name} has its own normalisation, so leave out --mean and --std.")


@dataclass(frozen=True)
class Loaded:
    """One MODEL, as members that take images in [0, 1] and give logits."""

    members: list[nn.Module]
    arch: str
    classes: int
    code: object = None
    """Identifies the code or the file that defines it."""
    opaque: bool = True
    """False if `code` and the state dicts are sure to decide all that it computes."""
    rule: str | None = None
    """The one that a given `Ensemble` has."""
    combiner: Combiner | None = None
    """Its own, in place of a built-in rule."""
    flags: Sequence[StoredFinding] = ()


@dataclass(eq=False)
class ExternalWeights(Weights):
    """The members are loaded once. Another process loads them again, unless they were live."""

    references: tuple[Reference, ...]
    loading: Loading
    fingerprint: str
    behaviour: str
    """The part of the fingerprint that any process must find again."""
    parts: list[Loaded] = field(repr=False)
    unchecked: bool = False
    """True on arrival in another process."""

    @classmethod
    def read(cls, references: Sequence[Reference], loading: Loading) -> "ExternalWeights":
        parts, fingerprints = _load_all(references, loading), Fingerprints()
        held = [
            fingerprints.held(member) if part.opaque else tensor_digest(_tensors(member))
            for part in parts
            for member in part.members
        ]
        behaviour = _behaviour(parts, loading, fingerprints)
        identity = [held, [[part.arch, part.code] for part in parts], loading.relu_slope]
        fingerprint = digest(
            [identity, behaviour] if any(part.opaque for part in parts) else identity
        )
        return cls(tuple(references), loading, fingerprint, behaviour, parts)

    @property
    def key(self) -> str:
        return self.fingerprint

    def digest(self, store: Store) -> str:
        return self.fingerprint

    def members(self, store: Store) -> Sequence[nn.Module]:
        if self.unchecked:
            self.parts = self.parts or _load_all(self.references, self.loading)
            self._refuse_other_behaviour()
            self.unchecked = False
        return [member for part in self.parts for member in part.members]

    def combiner(self, store: Store) -> Combiner | None:
        self.members(store)
        return self.parts[0].combiner

    @property
    def prediction(self) -> Prediction | None:
        if (combiner := self.parts[0].combiner) is None:
            return None
        return Prediction(combiner=combiner.name, identity=digest(self.parts[0].code))

    def _refuse_other_behaviour(self) -> None:
        found = set()
        for _ in range(TRACES_TRIED):
            found.add(_behaviour(self.parts, self.loading, Fingerprints()))
            if self.behaviour in found or len(found) > 1:
                return
        raise BenchError(
            f"{', '.join(map(describe_reference, self.references))} changed while the run was "
            "under way, or computes something else in another process than in the first"
        )

    def try_on(self, device: torch.device) -> None:
        """Refuse, before any work, a model that cannot be moved to the GPU that will run it."""
        for member in (member for part in self.parts for member in part.members):
            if (home := _device(member)) == device or device == CPU:
                continue
            try:
                _answers(member.to(device), self.loading.sample[:FEWEST_SAMPLED].to(device))
            except RuntimeError as error:
                raise InputError(
                    f"The model runs on {home}, but not on {device}: {error} Make each of its "
                    f"tensors a parameter or a buffer, or use --device {home}."
                ) from error
            finally:
                member.to(home)

    def training(self, store: Store) -> None:
        return None

    def __getstate__(self) -> dict[str, Any]:
        live = any(isinstance(reference, nn.Module) for reference in self.references)
        return vars(self) | {"parts": self.parts if live else [], "unchecked": True}


def locate(model: str | nn.Module, *, allow_code: bool) -> Reference:
    """The same model, named so that a process in another folder finds it."""
    if isinstance(model, nn.Module):
        return model
    if hubs.is_pretrained(model):
        return Pretrained.find(model, allow_code=allow_code)
    if model.lower().startswith(hubs.ROBUSTBENCH):
        return hubs.ROBUSTBENCH + model[len(hubs.ROBUSTBENCH) :]
    if located := plugin_files.split_reference(model):
        return f"{located[0]}:{located[1]}"
    return str(Path(model).expanduser().resolve())


def describe_reference(reference: Reference) -> str:
    if isinstance(reference, nn.Module):
        return type(reference).__name__
    return reference.name if isinstance(reference, Pretrained) else reference


def expected_input(references: Sequence[Reference], *, resized: bool) -> ModelInput | None:
    """What the pretrained models among them expect of the data. `resized`: the user said how."""
    inputs = {each.name: each.expects for each in references if isinstance(each, Pretrained)}
    if not inputs:
        return None
    if not resized and len({each.resizing for each in inputs.values()}) > 1:
        raise InputError(
            f"{' and '.join(inputs)} resize their images differently, and the members of an "
            "ensemble all see the same ones. Say how with --resize and --image-size."
        )
    named = [each for each in inputs.values() if each.class_names]
    if len({(each.outputs, each.channels) for each in inputs.values()}) > 1 or any(
        each.class_names != named[0].class_names for each in named
    ):
        raise InputError(f"{' and '.join(inputs)} do not have the same classes in the same order.")
    return next(iter(named or inputs.values()))


def sample_of(dataset: Dataset) -> Tensor:
    fitting = SAMPLE_PIXELS // (dataset.facts.shape[1] * dataset.facts.shape[2])
    images = dataset.attacked(max(FEWEST_SAMPLED, min(MOST_SAMPLED, fitting)))
    return to_float(torch.from_numpy(images.pixels))


def _load_all(references: Sequence[Reference], loading: Loading) -> list[Loaded]:
    # Seeded, so that a factory's leftover random weights do not make every call a new model.
    with seeded(0, CPU):
        parts = [_load(reference, loading) for reference in references]
        if len(widths := {part.classes for part in parts}) > 1:
            raise InputError(f"The members have different numbers of outputs: {sorted(widths)}.")
        if len(parts) > 1 and any(part.combiner for part in parts):
            raise InputError("An Ensemble with a combiner of its own takes no further members.")
        members = [member for part in parts for member in part.members]
        for name in loading.straight_through:
            _pass_gradients_through(name, members, loading.sample)
        for member in members:
            if isinstance(member, Classifier):
                member.look_for_clamping(loading.sample.to(member.tried_on))
    return parts


def _behaviour(parts: Sequence[Loaded], loading: Loading, fingerprints: Fingerprints) -> str:
    found: list[object] = []
    for part in parts:
        # A combiner is traced together with the members whose logits it takes.
        for model in [Ensemble(part.members, part.combiner)] if part.combiner else part.members:
            sample = loading.sample.to(_device(part.members[0] if part.combiner else model))
            found.append(
                fingerprints.computed(model, sample)
                if part.opaque
                else [tensor_digest(_tensors(model)), part.code]
            )
    return digest(found)


def _tensors(member: nn.Module) -> dict[str, Tensor]:
    """Under the names that the first release gave them, which stored keys depend on."""
    if isinstance(member, Classifier) and not member.normalizer and member.scores == "logits":
        member = member.model
    return {name: value for name, value in member.state_dict().items() if isinstance(value, Tensor)}


def _load(reference: Reference, loading: Loading) -> Loaded:
    if isinstance(reference, nn.Module):
        return _from_modules(reference, type(reference).__name__, loading)
    if isinstance(reference, Pretrained):
        loading.refuse_normalisation(reference.name)
        mean, std = reference.normalisation
        network = reference.network()
        return _from_modules(network, reference.name, replace(loading, mean=mean, std=std))
    if reference.startswith(hubs.ROBUSTBENCH):
        name = reference.removeprefix(hubs.ROBUSTBENCH)
        model = hubs.load_zoo_model(name, loading.facts.name, loading.norm, loading.model_dir)
        return replace(_from_modules(model, reference, loading), code=name, opaque=False)
    if located := plugin_files.split_reference(reference):
        return _from_factory(*located, loading)
    return _from_file(Path(reference), loading)


def _from_factory(path: Path, name: str, loading: Loading) -> Loaded:
    plugin_files.forget_if_it_reads(path)
    factory, imported = plugin_files.load_from_file(path, name), set(sys.modules)
    is_model = isinstance(factory, nn.Module)
    code = identify(type(factory) if is_model else factory, path.parent).digest
    try:
        made = factory if is_model else factory()
    except Exception as error:
        raise InputError(
            f"{path.name}:{name}, called with no arguments, raised {error!r}"
        ) from error
    finally:
        plugin_files.watch_imports(imported)
    loaded = _from_modules(made, f"{path.name}:{name}", loading)
    return replace(loaded, code=[code, loaded.code])


def _from_file(path: Path, loading: Loading) -> Loaded:
    file, key = split_key(path)
    if (kind := programs.program_kind(file)) == programs.ONNX:
        return _from_onnx(file, loading)
    if kind:
        program = programs.load_program(file, kind, allow_code=loading.allow_code)
        code = hashlib.sha256(file.read_bytes()).hexdigest()
        return replace(_from_modules(program, str(file), loading), arch=kind, code=code)
    content = read_file(file, allow_code=loading.allow_code)
    if isinstance(content, dict) and isinstance(content.get(key or "model"), nn.Module):
        content = content[key or "model"]
    if isinstance(content, nn.Module):
        return _from_modules(content, str(file), loading)
    return _from_weights(content, path, loading)


def _from_weights(content: object, path: Path, loading: Loading) -> Loaded:
    shape = loading.facts.shape
    found = Checkpoint.fit(content, path, loading.arch, shape, loading.classes, any_classes=True)
    normalised = "normalizer.mean" in found.states[0]
    if normalised:
        loading.refuse_normalisation(str(path))
    members: list[Member] = []
    for state in found.states:
        member = found.arch.member(
            shape, found.classes, loading.mean, loading.std, loading.relu_slope
        )
        member.load_state_dict(member.state_dict() | state)
        members.append(member.eval())
    origin, flags = found.arch.origin, found.flags
    adapted = [_adapt(each.model, each.normalizer, str(path), loading) for each in members]
    if not origin.builtin:
        return Loaded([*adapted], origin.name, adapted[0].classes, origin.source, flags=flags)
    if not (normalised or loading.mean or loading.std):
        flags = [*flags, UNNORMALISED]
    # Our own networks are tuned for attacks by tracing, which a step of the user's would break.
    scored: list[nn.Module] = [*adapted] if loading.straight_through else [*members]
    return Loaded(scored, origin.name, found.classes, opaque=False, flags=flags)


def _from_onnx(path: Path, loading: Loading) -> Loaded:
    """Its translation into torch has gradients, and is used if it answers as the file does."""
    runtime, translation, content = programs.load_onnx(path)
    member = _adapt(runtime, loading.normalizer(), str(path), loading)
    if translation:
        try:
            translated = _adapt(translation, loading.normalizer(), str(path), loading)
        except InputError:
            translated = member
        if _agree(member, translated, loading.sample):
            member = translated
    code = [hashlib.sha256(content).hexdigest(), loading.mean, loading.std, member.model is runtime]
    return Loaded([member], programs.ONNX, member.classes, code, opaque=False)


def _from_modules(given: Any, name: str, loading: Loading) -> Loaded:
    models = list(given) if isinstance(given, list | tuple | nn.ModuleList) else [given]
    if not models or not all(isinstance(model, nn.Module) for model in models):
        raise InputError(f"{name} must return an nn.Module, or a list of them.")
    for model in models:
        _refuse_unusable_weights(model, name)
        borrow(model)
        if loading.relu_slope:
            make_leaky(model, loading.relu_slope)
            if not any(isinstance(module, nn.LeakyReLU) for module in model.modules()):
                raise InputError(f"--relu-slope replaces nn.ReLU modules, and {name} has none.")
    if isinstance(given, Ensemble) and (split := _as_members(given, name, loading)):
        return split
    members = [_adapt(model, loading.normalizer(), name, loading) for model in models]
    if len(widths := {member.classes for member in members}) > 1:
        raise InputError(f"{name} has members with different numbers of outputs: {sorted(widths)}.")
    flags = [MEMBERS_HIDDEN] if any(isinstance(model, Ensemble) for model in models) else []
    # These libraries leave the normalisation to a transform outside the module.
    libraries = {type(model).__module__.partition(".")[0] for model in models}
    if libraries & {"timm", "transformers", "torchvision"} and not loading.normalizer():
        flags.append(UNNORMALISED)
    return Loaded([*members], type(models[0]).__name__, widths.pop(), flags=flags)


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
    """The members and the rule, if those are all that there is to the ensemble's decision."""
    if getattr(ensemble.forward, "__func__", None) is not Ensemble.forward:
        return None
    if ensemble._forward_hooks or ensemble._forward_pre_hooks:
        return None
    loaded = _from_modules(ensemble.members, name, loading)
    whole = _adapt(ensemble, loading.normalizer(), name, loading)
    scored = Ensemble(loaded.members, ensemble.combiner)
    same = _agree(whole.own_scores, scored, loading.sample.to(_device(whole)))
    if not same:
        return None
    if type(ensemble.combiner) in COMBINERS.values():
        return replace(loaded, rule=ensemble.rule)
    return replace(loaded, combiner=ensemble.combiner, code=Fingerprints().held(ensemble.combiner))


def _adapt(
    model: nn.Module, normalizer: Normalizer | None, name: str, loading: Loading
) -> Classifier:
    """On the CPU, where fingerprints agree between machines, unless it runs only on its GPU."""
    home = _device(model)
    if home == CPU and torch.cuda.is_available():
        home = torch.device("cuda", torch.cuda.current_device())

    def on(device: torch.device) -> Classifier:
        normalizing = normalizer.to(device) if normalizer else None
        sample = loading.sample.to(device)
        return adapt(model.to(device), normalizing, sample, loading.classes, name)

    try:
        return on(CPU)
    except InputError:
        if home == CPU:
            raise
        return on(home)


def _device(model: nn.Module) -> torch.device:
    if isinstance(model, Classifier):
        return model.tried_on
    return next((weight.device for weight in model.parameters()), CPU)


@torch.no_grad()
def _answers(model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with seeded(0, x.device):
        return model(x).float()


def _agree(given: Callable[[Tensor], Tensor], ours: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Whether two forms of a model give the same scores to real images, up to rounding."""
    return _close(_answers(given, x), _answers(ours, x))


def _close(theirs: Tensor, found: Tensor) -> bool:
    rounding = 1e-3 * float(theirs.abs().max())
    return theirs.shape == found.shape and torch.allclose(found, theirs, rtol=0, atol=rounding)


def _pass_gradients_through(name: str, members: Sequence[nn.Module], sample: Tensor) -> None:
    def answers() -> list[Tensor]:
        return [_answers(member, sample.to(_device(member))) for member in members]

    before, repeated = answers(), answers()
    steps = attack_straight_through([member.get_submodule("model") for member in members], name)
    after = answers()
    if not any(step.was_called for step in steps):
        raise InputError(f"--straight-through names '{name}', which the model never calls.")
    if all(map(_close, before, repeated)) and not all(map(_close, before, after)):
        raise InputError(
            f"--straight-through '{name}' would change the model's answers. The model must use "
            "what the step returns, and not what it does to its input."
        )
