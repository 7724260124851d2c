"""Reading other people's weight files as state dicts, without running any code in them."""

import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from bench.errors import InputError

State = dict[str, Tensor]

WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
# DVERGE's scripts write `model0`; our own files and an `Ensemble` have `0.` or `members.0.`.
NESTED_MEMBER = re.compile(r"model(\d+)")
FLAT_MEMBER = re.compile(r"(?:members\.|model)?(\d+)\.((?:model|normalizer)\..+)")


def read_states(path: Path) -> list[State]:
    """A state dict for each member that the file holds, in `Member`'s layout."""
    content = _read(path)
    while isinstance(content, Mapping) and (
        wrapped := [content[key] for key in WRAPPERS if isinstance(content.get(key), Mapping)]
    ):
        content = wrapped[0]
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, and not a state dict.")
    nested = {
        int(m[1]): content[key] for key in content if (m := NESTED_MEMBER.fullmatch(str(key)))
    }
    if nested:
        return [_as_member(_tensors(nested[number], path)) for number in sorted(nested)]
    state = _tensors(content, path)
    matches = [match for key in state if (match := FLAT_MEMBER.fullmatch(key))]
    if len(matches) < len(state):
        return [_as_member(state)]
    numbers = sorted({int(match[1]) for match in matches})
    return [{m[2]: state[m[0]] for m in matches if int(m[1]) == number} for number in numbers]


def _read(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(f"{path} cannot be read: {diagnose(path, error)}") from error


def diagnose(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        start = file.read(256).removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"<"):
        return "it is a web page that was saved in place of the weights. Download it again."
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Fetch the weights with `git lfs pull`."
    if isinstance(error, pickle.UnpicklingError) and start.startswith((b"PK", b"\x80")):
        return (
            "it is a pickle with code or objects in it, which is never run here. If you trust "
            "it, load it yourself and save `model.state_dict()` alone."
        )
    return "it is truncated, or is not a PyTorch or safetensors file."


def _tensors(state: object, path: Path) -> State:
    if not isinstance(state, Mapping) or not state:
        raise InputError(f"{path} holds no state dict.")
    if strays := [str(key) for key, value in state.items() if not isinstance(value, Tensor)]:
        raise InputError(
            f"{path} is not a state dict: it holds {', '.join(strays[:8])}. Save the weights "
            f"alone, or under one of these keys: {', '.join(WRAPPERS)}."
        )
    return {
        re.sub(r"^(module\.|_orig_mod\.)+", "", str(key)): value for key, value in state.items()
    }


def _as_member(state: State) -> State:
    if "normalizer.mean" in state:
        return state
    return {f"model.{key}": value for key, value in state.items()}
