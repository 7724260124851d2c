"""Finding the weights in other people's files, without running any code in them."""

import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from bench.errors import InputError

State = dict[str, Tensor]

USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|teacher)(?![a-z])", re.IGNORECASE)
# Weight averaging and profilers add these to a state dict.
BOOKKEEPING = ("n_averaged", "total_ops", "total_params")
SHOWN_NAMES = 8

# Only a zip file can be asked which classes it names. These are usual in the older format.
USUAL_CLASSES = (
    *("argparse.Namespace", "pathlib.PosixPath", "pathlib.WindowsPath", "numpy.dtype"),
    *("numpy.ndarray", "numpy.core.multiarray.scalar", "numpy.core.multiarray._reconstruct"),
    *("numpy._core.multiarray.scalar", "numpy._core.multiarray._reconstruct"),
)

ALLOW_CODE = "If you trust its source, give --allow-code to `bench eval`"


class _Skipped:
    """Unpickled in place of any class that torch does not know to be harmless."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _SkippedMapping:
    """Stands for a `defaultdict` or the like, since torch fills only dicts that it knows."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def split_key(path: Path) -> tuple[Path, str]:
    """`file.pth:KEY` names one set of weights in a file. A file's own name may hold a colon."""
    file, _, key = str(path).rpartition(":")
    return (Path(file), key) if not path.exists() and Path(file).is_file() else (path, "")


def read_file(path: Path, *, allow_code: bool = False) -> object:
    """Load the whole file. Without `allow_code`, objects of unknown classes are left empty."""
    if path.is_dir():
        raise InputError(
            f"{path} is a folder. Name the weights file in it or, if transformers or timm saved "
            f"the folder, give hf:{path}."
        )
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        if _start(path)[8:9] == b"{":
            return safetensors.torch.load(path.read_bytes())
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            if allow_code:
                return torch.load(file, map_location="cpu", weights_only=False)
            with torch.serialization.safe_globals(_placeholders(path)):
                return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(f"{path} cannot be read: {diagnose(path, error)}") from error


def _placeholders(path: Path) -> list[Any]:
    return [
        (_SkippedMapping if name.lower().endswith("dict") else _Skipped, name)
        for name in _foreign_classes(path) or USUAL_CLASSES
    ]


def _foreign_classes(path: Path) -> list[str]:
    try:
        return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    except (ValueError, RuntimeError, OSError, pickle.UnpicklingError):
        return []


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def archive_kind(path: Path) -> str | None:
    """Name the format of a TorchScript or `torch.export` file; return None for any other."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "torch.export"
    return "TorchScript" if "constants.pkl" in names else None


def diagnose(path: Path, error: Exception) -> str:
    """Why a file could not be read, as the end of a sentence."""
    if isinstance(error, PermissionError):
        return "permission to read it is denied."
    start = _start(path).removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"<"):
        return "it is a web page that was saved in place of the weights. Download it again."
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Fetch the weights with `git lfs pull`."
    if start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        return "it is compressed. Unpack it first."
    if start.startswith(b"\x89HDF"):
        return "it is an HDF5 file, as Keras saves them. Export the model to ONNX."
    if kind := archive_kind(path):
        return f"it is a {kind} program, and not a state dict."
    if isinstance(error, ImportError | AttributeError):
        return f"it needs the code that it was saved with ({error})."
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if not (found := [name for name in archive.namelist() if name.endswith("/data.pkl")]):
                return f"it is an archive of {_some(archive.namelist())}, and not a PyTorch file."
            if archive.testzip():
                return "it is damaged. Download or copy it again."
            with archive.open(found[0]) as pickled:
                start = pickled.read(2)
    if isinstance(error, pickle.UnpicklingError) and start.startswith(b"\x80") and start[1:]:
        if start[1] > 3:
            return (
                f"it was saved with pickle protocol {start[1]}, which torch reads only by letting "
                f"the file run code. {ALLOW_CODE}, or save it with the default protocol."
            )
        return _holds_code(path)
    return "it is truncated, or is not a PyTorch or safetensors file."


def _holds_code(path: Path) -> str:
    named = f" ({_some(classes)})" if (classes := _foreign_classes(path)) else ""
    return (
        f"it is a pickle with code or objects in it{named}, and loading those can run any code. "
        f"{ALLOW_CODE}, or save `model.state_dict()` alone."
    )


def find_states(content: object, path: Path) -> dict[str, State]:
    """The state dicts in a file's content that may be a network's, by their dotted keys."""
    states = dict(_states_in(content, ""))
    if not states:
        if _foreign_classes(path) or isinstance(content, _Skipped):
            raise InputError(f"{path} has no plain weights: {_holds_code(path)}")
        holds = _some(content) if isinstance(content, Mapping) else f"a {type(content).__name__}"
        raise InputError(f"{path} is not a state dict, and has none in it. It holds {holds}.")
    return states


def _states_in(content: object, name: str) -> Iterator[tuple[str, State]]:
    if isinstance(content, torch.nn.Module):
        content = content.state_dict()
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    if not isinstance(content, Mapping) or "param_groups" in content:  # An optimiser's.
        return
    for key, value in content.items():
        yield from _states_in(value, f"{name}.{key}" if name else str(key))
    state = {
        key.replace("_orig_mod.", ""): value  # torch.compile adds it, at any depth.
        for key, value in content.items()
        if isinstance(key, str) and isinstance(value, Tensor) and not key.endswith(BOOKKEEPING)
    }
    if state:
        yield name, state


def choose(sizes: Mapping[str, int]) -> tuple[list[str], list[str]]:
    """Name the sets of weights to take, and the others of a like size, from their sizes.

    Numbered sets are the members of one ensemble. Plain weights come before averaged ones.
    """
    groups: dict[str, list[str]] = {}
    for name in sorted(sizes, key=_numbers):
        groups.setdefault(re.sub(r"\d+", "#", name), []).append(name)
    largest = max(sizes.values())

    def preference(names: list[str]) -> tuple[bool, bool, int, int]:
        first = names[0].partition(".")[0]
        usual = USUAL_KEYS.index(first) if first in USUAL_KEYS else len(USUAL_KEYS)
        small = first not in USUAL_KEYS and 2 * max(sizes[name] for name in names) < largest
        return small, bool(AVERAGED.search(names[0])), usual, -len(names)

    best = min(groups.values(), key=preference)
    # Numbers that count epochs, as in epoch_100 and epoch_200, make no ensemble.
    counted = [_numbers(name)[-1:] for name in best]
    in_a_row = any(counted == [[first + i] for i in range(len(best))] for first in (0, 1))
    members = in_a_row or re.search(r"model_?\d+$", best[0])
    taken = best if members and not re.search("epoch|step|iter", best[0]) else best[-1:]
    left = [name for name in sizes if name not in taken and 2 * sizes[name] >= sizes[taken[0]]]
    return taken, left


def _numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]


def _some(names: Collection[object]) -> str:
    shown = ", ".join(map(str, list(names)[:SHOWN_NAMES])) or "nothing"
    return shown + (", ..." if len(names) > SHOWN_NAMES else "")
