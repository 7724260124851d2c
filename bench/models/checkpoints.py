"""Fitting someone's state dicts to an architecture, strictly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from bench.errors import InputError
from bench.models.architecture import REGISTRY, Architecture
from bench.models.networks import Shape
from bench.models.weight_files import State, read_states
from bench.store.cache import tensor_digest
from reports.records.sealed import digest

# The other common names for two parts of a ResNet.
SYNONYMS = {".linear.": ".fc.", ".shortcut.": ".downsample."}
SHOWN_KEYS = 5


@dataclass(frozen=True)
class GivenWeights:
    """Members' weights, known to fit `arch`."""

    paths: tuple[Path, ...]
    arch: Architecture
    shape: Shape
    classes: int

    @classmethod
    def read(
        cls, paths: Sequence[Path], arch: Architecture | None, shape: Shape, classes: int
    ) -> "GivenWeights":
        """Without `arch`, take the built-in one that the weights fit best."""
        if arch is None:
            state = read_states(paths[0])[0]

            def misfit(candidate: Architecture) -> int:
                return sum(
                    map(len, _mismatch(state, _expected(candidate, shape, classes)).values())
                )

            arch = min(map(Architecture.find, REGISTRY.builtin), key=misfit)
        given = cls(tuple(path.resolve() for path in paths), arch, shape, classes)
        given.digest  # noqa: B018 - reading them all refuses a misfit before any work
        return given

    @cached_property
    def digest(self) -> str:
        return digest([tensor_digest(state) for state in self.states()])

    def states(self) -> list[State]:
        expected = _expected(self.arch, self.shape, self.classes)
        states = []
        for path in self.paths:
            for state in read_states(path):
                self._refuse_mismatch(path, _mismatch(state, expected))
                states.append(_renamed(state, expected))
        return states

    def _refuse_mismatch(self, path: Path, mismatch: dict[str, list[str]]) -> None:
        lines = [
            f"\n  {kind} ({len(keys)}): {', '.join(keys[:SHOWN_KEYS])}"
            + (", ..." if len(keys) > SHOWN_KEYS else "")
            for kind, keys in mismatch.items()
            if keys
        ]
        if lines:
            raise InputError(
                f"{path} does not fit {self.arch.origin.name} for images of shape {self.shape} "
                f"and {self.classes} classes. Check --dataset, or name the architecture with "
                f"--arch NAME or --arch file.py:factory.{''.join(lines)}"
            )


def _expected(arch: Architecture, shape: Shape, classes: int) -> State:
    with torch.device("meta" if arch.origin.builtin else "cpu"):
        return arch.member(shape, classes).state_dict()


def _renamed(state: State, expected: State) -> State:
    def spelling(key: str) -> str:
        others = (key.replace(theirs, ours) for theirs, ours in SYNONYMS.items())
        return next((name for name in (key, *others) if name in expected), key)

    return {spelling(key): value for key, value in state.items()}


def _mismatch(state: State, expected: State) -> dict[str, list[str]]:
    state = _renamed(state, expected)
    optional = ("num_batches_tracked", "normalizer.mean", "normalizer.std")
    mismatch = {
        "missing": [key for key in expected if key not in state and not key.endswith(optional)],
        "unexpected": [key for key in state if key not in expected],
        "of another shape": [
            f"{key} is {tuple(state[key].shape)} and not {tuple(value.shape)}"
            for key, value in expected.items()
            if key in state and state[key].shape != value.shape
        ],
    }
    return {kind: [key.removeprefix("model.") for key in keys] for kind, keys in mismatch.items()}
