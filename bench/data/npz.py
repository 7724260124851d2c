"""An .npz file of images and labels."""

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
from bench.data import pixels
from bench.data.dataset import Contents, Size
from bench.data.labels import as_vector, number_classes
from bench.errors import InputError

_SPELLINGS = (("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels"))
_FORMS = "an .npz of x_test and y_test (with x_train and y_train, to train on it)"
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


def read_npz(path: Path, size: Size | None, *, test_only: bool) -> Contents:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(path, archive, size, test_only)
    except _DAMAGE as error:
        raise InputError(f"{path} {_why_unreadable(path, error)}") from error


def _read(path: Path, archive: zipfile.ZipFile, size: Size | None, test_only: bool) -> Contents:
    train, test = _find_split(archive, "train"), _find_split(archive, "test", "val")
    if not train:
        test = test or _find_pair(archive, "x", "y") or _find_pair(archive, "images", "labels")
    if not test:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            raise InputError(f"{path} is a torch.save file. Save it as {_FORMS}.")
        raise InputError(f"{path} has no x_test. It must be {_FORMS}, and holds: {_held(archive)}.")
    pixels.check_size(sum(array.nbytes for array in (*train, *test)), path)
    if train and size and not test_only:
        channels = train[0].shape[pixels.axis_order(train[0].shape, train[0].where)[1]]
        planes = (train[0].shape[0] + test[0].shape[0]) * (
            channels if len(train[0].shape) == 4 else 1
        )
        pixels.check_size(planes * math.prod(size), path)
    y_train, y_test, class_names = number_classes(
        _read_labels(*train) if train else None, _read_labels(*test), path
    )
    if test_only or not train:
        x_test = pixels.as_pixels(test[0].read(), test[0].where, keep_floats=True)
        return Contents([], y_train[:0], x_test, y_test, class_names, bool(train))
    x_train, x_test = (
        pixels.as_pixels(x.read(), x.where, keep_floats=False) for x in (train[0], test[0])
    )
    return Contents(x_train, y_train, x_test, y_test, class_names)


def _find_split(archive: zipfile.ZipFile, *splits: str) -> tuple[_StoredArray, ...]:
    keys = ((x.format(split), y.format(split)) for split in splits for x, y in _SPELLINGS)
    return next(filter(None, (_find_pair(archive, x, y) for x, y in keys)), ())


def _find_pair(archive: zipfile.ZipFile, x: str, y: str) -> tuple[_StoredArray, ...]:
    """Images and their labels, or nothing. Labels are never taken from another split."""
    images, labels = (names.find(f"{key}.npy", archive.namelist()) for key in (x, y))
    if images and labels:
        return _inspect(archive, images, "biuf"), _inspect(archive, labels, "biufSU")
    if images or labels:
        present, absent = (x, y) if images else (y, x)
        raise InputError(
            f"{archive.filename} has {present} and no {absent} to go with it. "
            f"It holds: {_held(archive)}."
        )
    return ()


def _held(archive: zipfile.ZipFile) -> str:
    return ", ".join(name.removesuffix(".npy") for name in archive.namelist()[:8]) or "nothing"


def _inspect(archive: zipfile.ZipFile, member: str, kinds: str) -> _StoredArray:
    with archive.open(member) as stream:
        oldest = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if oldest else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    where = f"{archive.filename}: {member.removesuffix('.npy')}"
    if dtype.hasobject:
        raise InputError(
            f"{where} holds pickled Python objects, which can run code and are never loaded. "
            "Save plain arrays: names with .astype(str), and images of mixed sizes as files."
        )
    if 0 in shape:
        raise InputError(f"{where} is empty.")
    if dtype.kind not in kinds:
        raise InputError(f"{where} has the type {dtype}, where real numbers are needed.")
    return _StoredArray(archive, member, where, shape, dtype)


def _read_labels(images: _StoredArray, stored: _StoredArray) -> NDArray[Any]:
    pixels.axis_order(images.shape, images.where)  # a wrong shape explains a wrong count
    vector = as_vector(stored.read(), stored.where)
    if len(vector) != images.shape[0]:
        raise InputError(
            f"{stored.where} has {len(vector):,} labels for {images.shape[0]:,} images "
            f"(the first axis of {images.shape})."
        )
    return vector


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
    return f"is not an .npz file. A dataset is {_FORMS}, a CSV of paths and labels, or a folder."
