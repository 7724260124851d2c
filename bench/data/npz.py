"""An .npz file of x_train, y_train, x_test and y_test."""

import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from bench.config import names
from bench.data import labels, limits, pixels
from bench.data.records import Images, Pixels, Size
from bench.errors import InputError

_KEYS = ("x_train", "y_train", "x_test", "y_test")
# What zipfile and NumPy raise, depending on where the bad bytes are.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, TokenError)


@dataclass(frozen=True)
class _StoredArray:
    """An array of which only the header has been read."""

    archive: zipfile.ZipFile
    member: str
    where: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> NDArray[Any]:
        if self.nbytes > self.archive.getinfo(self.member).file_size:
            raise EOFError(f"{self.member} is shorter than its header says")
        with self.archive.open(self.member) as stream:
            return npy.read_array(stream, allow_pickle=False)


def read_npz(path: Path, size: Size | None) -> Images:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(path, [_inspect(archive, key) for key in _KEYS], size)
    except _DAMAGE as error:
        raise InputError(f"{path} {_why_unreadable(path, error)}") from error


def _read(path: Path, arrays: list[_StoredArray], size: Size | None) -> Images:
    x_train, y_train, x_test, y_test = arrays
    limits.check_size(sum(array.nbytes for array in arrays), path)
    if size is not None:
        limits.check_size((_planes(x_train) + _planes(x_test)) * math.prod(size), path)
    train_labels, test_labels, class_names = labels.number_classes(
        _read_labels(y_train, x_train), _read_labels(y_test, x_test), path
    )
    train, test = _read_pixels(x_train, size), _read_pixels(x_test, size)
    if train.shape[1:] != test.shape[1:]:
        advice = " Give --image-size to resize them." if train.shape[1] == test.shape[1] else ""
        raise InputError(
            f"{path} has mixed sizes: as channels, height and width, the training images are "
            f"{train.shape[1:]} and the test images {test.shape[1:]}.{advice}"
        )
    if _has_opaque_alpha(train) and _has_opaque_alpha(test):
        train, test = train[:, :3].copy(), test[:, :3].copy()
    return Images(train, train_labels, test, test_labels, class_names)


def _inspect(archive: zipfile.ZipFile, key: str) -> _StoredArray:
    members = archive.namelist()
    spellings = (key, key.replace("test", "val"))
    member = next(filter(None, (names.find(f"{name}.npy", members) for name in spellings)), None)
    if member is None:
        held = ", ".join(name.removesuffix(".npy") for name in members[:8]) or "nothing"
        raise InputError(
            f"{archive.filename} has no {key}. It must be an .npz of {', '.join(_KEYS)}, "
            f"and holds: {held}."
        )
    with archive.open(member) as stream:
        oldest = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if oldest else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    where = f"{archive.filename}: {member.removesuffix('.npy')}"
    if dtype.hasobject:
        raise InputError(
            f"{where} holds pickled Python objects, which can run code and are never loaded. "
            "Save plain arrays, or put images of mixed sizes in folders and give --image-size."
        )
    if 0 in shape:
        raise InputError(f"{where} is empty.")
    if dtype.kind not in ("biuf" if key.startswith("x") else "biufSU"):
        raise InputError(f"{where} has the type {dtype}, where real numbers are needed.")
    return _StoredArray(archive, member, where, shape, dtype)


def _planes(images: _StoredArray) -> int:
    """Images times channels."""
    order = pixels.axis_order(images.shape, images.where)
    return math.prod(images.shape[axis] for axis in order[:-2])


def _read_labels(stored: _StoredArray, images: _StoredArray) -> NDArray[Any]:
    pixels.axis_order(images.shape, images.where)  # a wrong shape explains a wrong count
    vector = labels.as_vector(stored.read(), stored.where)
    if len(vector) != images.shape[0]:
        raise InputError(
            f"{stored.where} has {len(vector):,} labels for {images.shape[0]:,} images "
            f"(the first axis of {images.shape})."
        )
    return vector


def _read_pixels(stored: _StoredArray, size: Size | None) -> Pixels:
    images = pixels.as_pixels(stored.read(), stored.where)
    return images if size is None else pixels.resized(images, size)


def _has_opaque_alpha(images: Pixels) -> bool:
    return images.shape[1] == 4 and bool(images[:, 3].min() == 255)


def _why_unreadable(path: Path, error: Exception) -> str:
    with path.open("rb") as stream:
        start = stream.read(256).lstrip()
    if start.startswith(b"PK"):
        return f"is truncated or damaged ({error}). Copy or save it again."
    if not start:
        return "is empty."
    if start.startswith(b"<"):
        return "is a web page, not an .npz file. Download it again."
    if start.startswith(b"\x80"):
        return "is a pickle, which can run code and is never loaded. Save it with numpy.savez."
    return f"is not an .npz file. Save {', '.join(_KEYS)} with numpy.savez."
