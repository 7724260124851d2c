"""Someone else's model, in whatever form it is given, as the weights of an evaluation."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from attacks.combiners import Combiner
from bench.devices.seeding import seeded
from bench.errors import BenchError, InputError
from bench.foreign import zoo
from bench.foreign.classifier import CPU, Classifier, answers, device_of
from bench.foreign.files import from_file
from bench.foreign.fingerprint import Fingerprints
from bench.foreign.loading import FEWEST_SAMPLED, Loaded, Loading
from bench.foreign.modules import from_modules
from bench.foreign.references import Reference, describe_reference
from bench.foreign.straight_through import pass_gradients_through
from bench.measure.weights import Weights
from bench.models.ensemble import Ensemble
from bench.models.hubs.pretrained import Pretrained
from bench.plugins import files as plugin_files
from bench.plugins.identity import identify
from bench.store.cache import Store, tensor_digest
from reports.records import Prediction
from reports.records.sealed import digest

# A model with a generator of its own takes another path on each call.
TRACES_TRIED = 20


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

    def training(self, store: Store) -> None:
        return None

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


def _behaviour(parts: Sequence[Loaded], loading: Loading, fingerprints: Fingerprints) -> str:
    found: list[object] = []
    for part in parts:
        # A combiner is traced together with the members whose logits it takes.
        for model in [Ensemble(part.members, part.combiner)] if part.combiner else part.members:
            sample = loading.sample.to(device_of(part.members[0] if part.combiner else model))
            found.append(
                fingerprints.computed(model, sample)
                if part.opaque
                else [tensor_digest(_tensors(model)), part.code]
            )
    return digest(found)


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
    loaded = from_modules(made, f"{path.name}:{name}", loading)
    return replace(loaded, code=[code, loaded.code])
