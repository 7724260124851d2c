"""Someone else's model, in whatever form it is given, as the weights of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from attacks.combiners import Combiner
from bench.devices.choice import CPU
from bench.devices.seeding import seeded
from bench.errors import BenchError, InputError
from bench.foreign import zoo
from bench.foreign.classifier import Classifier, answers, device_of
from bench.foreign.files import from_file
from bench.foreign.loading import FEWEST_SAMPLED, Loaded, Loading
from bench.foreign.modules import from_modules
from bench.foreign.references import Reference, describe_reference
from bench.foreign.straight_through import pass_gradients_through
from bench.foreign.trials import answers_as_planned, revised_model
from bench.measure.weights import Weights
from bench.models.ensemble import Ensemble
from bench.models.hubs.pretrained import Pretrained
from bench.plugins import files as plugin_files
from bench.plugins.reads import importing
from bench.plugins.registry import Origin, load_from_file
from bench.store.cache import Store, tensor_digest
from reports.records import Prediction
from reports.records.sealed import digest


@dataclass(eq=False)
class ExternalWeights(Weights):
    """The members are loaded once. Another process loads them again, unless they were live."""

    references: tuple[Reference, ...]
    loading: Loading
    fingerprint: str
    held: str
    """A digest of the state dicts and the files, which any process must find again."""
    origin: Origin | None
    """The revision of the members that run foreign code, if there are any."""
    parts: list[Loaded] = field(repr=False)
    unchecked: bool = False
    """True on arrival in another process."""

    @classmethod
    def read(
        cls, references: Sequence[Reference], loading: Loading, store: Path
    ) -> "ExternalWeights":
        parts, origin = _load_all(references, loading), None
        fingerprint = held = _held(parts, loading)
        if opaque := _opaque_models(parts):
            name = ", ".join(map(describe_reference, references))
            origin = revised_model(name, opaque, loading.sample, store)
            fingerprint = digest([held, origin.source])
        return cls(tuple(references), loading, fingerprint, held, origin, parts)

    @property
    def plugins(self) -> Sequence[Origin]:
        return [self.origin] if self.origin else []

    @property
    def key(self) -> str:
        return self.fingerprint

    @property
    def series(self) -> str:
        snapshot = self.origin and self.origin.snapshot
        return digest([self.held, snapshot.digest]) if snapshot else self.held

    def digest(self, store: Store) -> str:
        return self.fingerprint

    def members(self, store: Store) -> Sequence[nn.Module]:
        if self.unchecked:
            self._load_in_worker()
            self.unchecked = False
        return [member for part in self.parts for member in part.members]

    def combiner(self, store: Store) -> Combiner | None:
        self.members(store)
        return self.parts[0].combiner

    @property
    def prediction(self) -> Prediction | None:
        if (combiner := self.parts[0].combiner) is None:
            return None
        return Prediction(combiner=combiner.name, identity=self.fingerprint)

    def _load_in_worker(self) -> None:
        parts = self.parts or _load_all(self.references, self.loading)
        same = bool(self.parts) or _held(parts, self.loading) == self.held
        if same and self.origin:
            same = answers_as_planned(self.origin, _opaque_models(parts), self.loading.sample)
        if not same:
            raise BenchError(
                f"{', '.join(map(describe_reference, self.references))} changed while the run was "
                "under way, or computes something else in another process than in the first"
            )
        self.parts = parts

    def try_on(self, device: torch.device) -> None:
        """Refuse, before any work, a model that cannot be moved to the GPU that will run it."""
        for member in (member for part in self.parts for member in part.members):
            if (home := device_of(member)) == device or device == CPU:
                continue
            try:
                answers(member.to(device), self.loading.sample[:FEWEST_SAMPLED].to(device))
            except RuntimeError as error:
                raise InputError(
                    f"The model runs on {home}, but not on {device}: {error} Make each of its "
                    f"tensors a parameter or a buffer, or use --device {home}."
                ) from error
            finally:
                member.to(home)

    def __getstate__(self) -> dict[str, Any]:
        live = any(isinstance(reference, nn.Module) for reference in self.references)
        return vars(self) | {"parts": self.parts if live else [], "unchecked": True}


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
            pass_gradients_through(name, members, loading.sample)
        for member in members:
            if isinstance(member, Classifier):
                member.look_for_clamping(loading.sample.to(member.tried_on))
    return parts


def _held(parts: Sequence[Loaded], loading: Loading) -> str:
    tensors = [tensor_digest(_tensors(member)) for part in parts for member in part.members]
    return digest([tensors, [[part.arch, part.code] for part in parts], loading.relu_slope])


def _opaque_models(parts: Sequence[Loaded]) -> list[tuple[nn.Module, torch.device]]:
    """List them with their devices. A combiner is tried with the members whose logits it takes."""
    first = parts[0]
    if first.combiner:
        return [(Ensemble(first.members, first.combiner), device_of(first.members[0]))]
    return [(each, device_of(each)) for part in parts if part.opaque for each in part.members]


def _tensors(member: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in member.state_dict().items() if isinstance(value, Tensor)}


def _load(reference: Reference, loading: Loading) -> Loaded:
    if isinstance(reference, nn.Module):
        return from_modules(reference, type(reference).__name__, loading)
    if isinstance(reference, Pretrained):
        loading.refuse_normalisation(reference.name)
        mean, std = reference.normalisation
        network = reference.network()
        return from_modules(network, reference.name, replace(loading, mean=mean, std=std))
    if reference.startswith(zoo.PREFIX):
        name = reference.removeprefix(zoo.PREFIX)
        model = zoo.load_model(
            name, loading.facts.name, loading.norm, loading.model_dir, loading.allow_code
        )
        return replace(from_modules(model, reference, loading), code=name, opaque=False)
    if located := plugin_files.split_reference(reference):
        return _from_factory(*located, loading)
    return from_file(Path(reference), loading)


def _from_factory(path: Path, name: str, loading: Loading) -> Loaded:
    factory = load_from_file(path, name)
    try:
        made = factory if isinstance(factory, nn.Module) else importing(factory)
    except Exception as error:
        raise InputError(
            f"{path.name}:{name}, called with no arguments, raised {error!r}"
        ) from error
    return from_modules(made, f"{path.name}:{name}", loading)
