"""Fitting someone's state dicts to an architecture, strictly."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from bench.errors import InputError, changed_under_way
from bench.models.architecture import REGISTRY, Architecture
from bench.models.layouts import Normalisation, stored_normalisations, with_our_wide_resnet_names
from bench.models.networks import Shape
from bench.models.weight_files import State, choose, find_states, read_file, split_key
from bench.store.cache import tensor_digest
from reports.records import StoredFinding
from reports.records.sealed import digest

# The other common names for two parts of a ResNet.
SYNONYMS = {"linear": "fc", "shortcut": "downsample"}
# A Lightning module also saves the state of its loss and metrics.
NOT_THE_NETWORK = re.compile(r"(\w*_)?(criterion|loss|metrics?|acc|accuracy)(_\w*)?\.")
SHOWN_KEYS = 5


@dataclass(frozen=True)
class Checkpoint:
    """The members in one file, each a state dict with `Member`'s keys."""

    states: list[State]
    arch: Architecture
    classes: int
    flags: list[StoredFinding]

    @classmethod
    def fit(
        cls,
        content: object,
        path: Path,
        arch: Architecture | None,
        shape: Shape,
        classes: int,
        *,
        any_classes: bool = False,
    ) -> "Checkpoint":
        """Find the weights in a file's content, under whatever keys and prefixes.

        Args:
            content: The result of `read_file`.
            path: The file, or `file:KEY` for one of several sets of weights in it.
            arch: None for the built-in architecture that fits best.
            shape: An image's channels, height and width.
            classes: The number of classes in the data.
            any_classes: Whether to accept weights that have more outputs than that.
        """
        file, key = split_key(path)
        found = _under(key, find_states(content, file), file)
        if arch is None or arch.origin.builtin:
            found = {name: with_our_wide_resnet_names(state) for name, state in found.items()}
        chosen, left = choose({name: _size(state) for name, state in found.items()})
        first = found[chosen[0]]
        arch = arch or _best_built_in(first, shape, classes)
        channels = len(arch.pretrained.normalisation[0]) if arch.pretrained else shape[0]
        expected = _expected(arch, shape, classes)
        outputs = _Fitting(first, expected, channels).other_width(classes)
        if any_classes and outputs > classes:
            classes, expected = outputs, _expected(arch, shape, outputs)

        states, taken = [], []
        for name in chosen:
            fitting = _Fitting(found[name], expected, channels)
            if lines := _listed(fitting.mismatch):
                raise InputError(
                    f"{file} does not fit {arch.origin.name} for images of shape {shape} and "
                    f"{classes} classes. Check --dataset, or name the architecture with "
                    f"--arch NAME or --arch file.py:factory.{lines}"
                )
            prefixes, spare = choose(dict.fromkeys(fitting.networks, 1))
            states += [_usable(fitting.member(prefix), expected, file) for prefix in prefixes]
            taken += [_joined(key, name, prefix if spare else "") for prefix in prefixes]
            left += [_joined(name, prefix) for prefix in spare]
        others = [_joined(key, name) for name in left]
        return cls(states, arch, classes, [_other_weights(file, taken, others)] if left else [])


@dataclass(frozen=True)
class GivenWeights:
    """Weights to start training from, known to fit `arch`."""

    paths: tuple[Path, ...]
    arch: Architecture
    shape: Shape
    classes: int
    members: int
    digest: str
    flags: tuple[StoredFinding, ...]

    @classmethod
    def read(
        cls, paths: Sequence[Path], arch: Architecture | None, shape: Shape, classes: int
    ) -> "GivenWeights":
        found = _read(files := tuple(path.resolve() for path in paths), arch, shape, classes)
        held = len(found.states), _digest(found.states), tuple(found.flags)
        return cls(files, found.arch, shape, classes, *held)

    def states(self) -> list[State]:
        """Read the files again, since a unit must stay small enough to be sent to a worker."""
        states = _read(self.paths, self.arch, self.shape, self.classes).states
        if _digest(states) != self.digest:
            raise changed_under_way(" or ".join(map(str, self.paths)))
        return states


def _read(
    paths: Sequence[Path], arch: Architecture | None, shape: Shape, classes: int
) -> Checkpoint:
    """Join the members of several files. Without `arch`, the first file decides it."""
    states, flags = list[State](), list[StoredFinding]()
    for path in paths:
        found = Checkpoint.fit(read_file(split_key(path)[0]), path, arch, shape, classes)
        arch, states, flags = found.arch, states + found.states, flags + found.flags
    return Checkpoint(states, found.arch, classes, flags)


def _digest(states: Sequence[State]) -> str:
    return digest([tensor_digest(state) for state in states])


class _Fitting:
    """One state dict, split into the copies of a network that it holds under any prefixes."""

    def __init__(self, state: State, expected: State, channels: int) -> None:
        self.state, self.expected = state, expected
        under: dict[str, dict[str, str]] = {}
        for key in state:
            for prefix, name in self._readings(key):
                under.setdefault(prefix, {})[name] = key
        needed = [name for name in expected if not name.endswith("num_batches_tracked")]

        def fits(prefix: str) -> int:
            return sum(state[k].shape == expected[n].shape for n, k in under[prefix].items())

        whole = [prefix for prefix, keys in under.items() if keys.keys() >= set(needed)]
        nearest = max(whole or under, key=fits, default="")
        prefixes = [prefix for prefix in whole if fits(prefix) == fits(nearest)] or [nearest]
        self.networks = {prefix: under.get(prefix, {}) for prefix in prefixes}
        """For each prefix, the state's key for each of the network's names."""
        used = {key for keys in self.networks.values() for key in keys.values()}
        unused = {key: value for key, value in state.items() if key not in used}
        self.normalisations = stored_normalisations(unused, channels)
        applied = [self._normalisation(prefix) for prefix in prefixes]
        used |= {
            key for keys, each in self.normalisations.items() if each in applied for key in keys
        }
        keys = self.networks[nearest]
        self.misshapen = {
            name: (tuple(state[key].shape), tuple(expected[name].shape))
            for name, key in keys.items()
            if state[key].shape != expected[name].shape
        }
        self.mismatch = {
            "missing": [name for name in needed if name not in keys],
            "unexpected": [
                key.removeprefix(nearest)
                for key in state
                if key not in used and (key.startswith(nearest) or not NOT_THE_NETWORK.match(key))
            ],
            "of another shape": [
                f"{name} is {given} and not {wanted}"
                for name, (given, wanted) in self.misshapen.items()
            ],
        }

    def _readings(self, key: str) -> Iterator[tuple[str, str]]:
        """Yield each split of the key into a prefix and one of the network's names."""
        parts = key.split(".")
        for cut in range(len(parts)):
            rest = parts[cut:]
            spellings = ".".join(rest), ".".join(SYNONYMS.get(part, part) for part in rest)
            if name := next((name for name in spellings if name in self.expected), None):
                yield "".join(f"{part}." for part in parts[:cut]), name

    def _normalisation(self, prefix: str) -> Normalisation | None:
        """Find the normalisation that is nearest to the network's prefix; None if two tie."""
        parts = prefix.split(".")
        for depth in reversed(range(len(parts))):
            module = "".join(f"{part}." for part in parts[:depth])
            if found := {v for k, v in self.normalisations.items() if k[0].startswith(module)}:
                return found.pop() if len(found) == 1 else None
        return None

    def member(self, prefix: str) -> State:
        state = {f"model.{name}": self.state[key] for name, key in self.networks[prefix].items()}
        if normalisation := self._normalisation(prefix):
            state["normalizer.mean"], state["normalizer.std"] = map(torch.tensor, normalisation)
        return state

    def other_width(self, classes: int) -> int:
        """Return the weights' number of outputs if nothing else is misshapen, and otherwise 0."""
        widths = Counter(
            given[0] if wanted[:1] == (classes,) and given and given[1:] == wanted[1:] else 0
            for given, wanted in self.misshapen.values()
        )
        return next(iter(widths)) if len(widths) == 1 else 0


def _best_built_in(state: State, shape: Shape, classes: int) -> Architecture:
    misfits = {}
    for arch in map(Architecture.find, REGISTRY.builtin):
        mismatch = _Fitting(state, _expected(arch, shape, classes), shape[0]).mismatch
        misfits[arch] = sum(map(len, mismatch.values()))
        if not misfits[arch]:
            break
    return min(misfits, key=misfits.__getitem__)


def _expected(arch: Architecture, shape: Shape, classes: int) -> State:
    with torch.device("meta" if arch.origin.builtin else "cpu"):
        state = arch.member(shape, classes).model.state_dict()
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def _under(key: str, states: Mapping[str, State], file: Path) -> Mapping[str, State]:
    """Select whole state dicts, or a prefix within one, by the key that the user typed."""
    if not key:
        return states
    found = {}
    for name, state in states.items():
        if f"{name}.".startswith(f"{key}."):
            found[name[len(key) + 1 :]] = state
        elif not name or key.startswith(f"{name}."):
            prefix = key.removeprefix(f"{name}.") + "."
            if part := {k[len(prefix) :]: v for k, v in state.items() if k.startswith(prefix)}:
                found[""] = part
    if not found:
        known = [name or next(iter(state)).partition(".")[0] for name, state in states.items()]
        raise InputError(f"{file} has no weights under '{key}', but under {', '.join(known)}.")
    return found


def _usable(state: State, expected: State, file: Path) -> State:
    """Make the tensors dense, and refuse values that would load but be wrong."""
    if any(tensor.is_meta for tensor in state.values()):
        raise InputError(f"{file} holds shapes and no values: it was saved from the meta device.")
    state = {
        key: tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        for key, tensor in state.items()
    }
    faults = {
        "integers, as if quantised, with no scale": [
            name
            for name, wanted in expected.items()
            if wanted.is_floating_point()
            and not state.get(f"model.{name}", wanted).is_floating_point()
        ],
        "NaN": [key.removeprefix("model.") for key, v in state.items() if v.float().isnan().any()],
    }
    if lines := _listed(faults):
        raise InputError(f"Some weights in {file} cannot be used.{lines}")
    return state


def _other_weights(file: Path, taken: Sequence[str], left: Sequence[str]) -> StoredFinding:
    name = file.name.encode(errors="replace").decode()
    return StoredFinding(
        code="other-weights",
        message=f"{name} holds several sets of weights. Those under '{', '.join(taken)}' were "
        f"taken, and not those under '{', '.join(left)}'.",
        advice=f"Say which you mean, as in {name}:{left[0]}.",
    )


def _listed(faults: Mapping[str, Sequence[str]]) -> str:
    return "".join(
        f"\n  {kind} ({len(keys)}): {', '.join(keys[:SHOWN_KEYS])}"
        + (", ..." if len(keys) > SHOWN_KEYS else "")
        for kind, keys in faults.items()
        if keys
    )


def _joined(*names: str) -> str:
    return ".".join(name.strip(".") for name in names if name)


def _size(state: State) -> int:
    return sum(tensor.numel() for tensor in state.values())
