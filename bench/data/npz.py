"""Images and labels in an .npz file."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from bench.config import names
from bench.data.dataset import Contents
from bench.data.images import as_pixels, check_size
from bench.data.labels import as_vector, number_classes
from bench.errors import InputError

_SPELLINGS = (("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels"))
_FORM = "an .npz of x_test and y_test (with x_train and y_train, to train on it)"
# zipfile and NumPy raise any of these, depending on where the bad bytes are.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, TokenError)

_Keys = tuple[str, ...]  # of a split's images and labels; empty if the file lacks the split


def read_npz(path: Path, *, test_only: bool) -> Contents:
    try:
        with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as file:
            return _read(file, path, test_only)
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged, or is not an .npz of plain arrays ({error}). A dataset is "
            f"{_FORM}, a CSV of paths and labels, or a folder. Pickles can run code and are never "
            "loaded: save names with .astype(str), and images of mixed sizes as files."
        ) from error


def _read(file: NpzFile, path: Path, test_only: bool) -> Contents:
    train, test = _find_split(file, path, "train"), _find_split(file, path, "test", "val")
    if not train:
        test = (
            test or _find_pair(file, path, "x", "y") or _find_pair(file, path, "images", "labels")
        )
    if not test:
        raise InputError(f"{path} has no x_test. It must be {_FORM}, and holds: {_keys(file)}.")
    assert file.zip is not None
    stored = (each for each in file.zip.infolist() if Path(each.filename).stem in (*train, *test))
    check_size(sum(each.file_size for each in stored), path)

    def images(key: str, *, keep_floats: bool) -> NDArray[Any]:
        return as_pixels(file[key], f"{path}: {key}", keep_floats=keep_floats)

    def labels(key: str, count: int | None) -> NDArray[Any]:
        return as_vector(file[key], f"{path}: {key}", count)

    trainable = bool(train) and not test_only
    x_test = images(test[0], keep_floats=not trainable)
    x_train = images(train[0], keep_floats=False) if trainable else x_test[:0]
    y_train, y_test, class_names = number_classes(
        labels(train[1], len(x_train) or None) if train else None,
        labels(test[1], len(x_test)),
        path,
    )
    return Contents(x_train, y_train[: len(x_train)], x_test, y_test, class_names, bool(train))


def _find_split(file: NpzFile, path: Path, *splits: str) -> _Keys:
    keys = ((x.format(split), y.format(split)) for split in splits for x, y in _SPELLINGS)
    return next(filter(None, (_find_pair(file, path, x, y) for x, y in keys)), ())


def _find_pair(file: NpzFile, path: Path, x: str, y: str) -> _Keys:
    """Return both keys or neither, so that labels are never taken from another split."""
    found = tuple(key for wanted in (x, y) if (key := names.find(wanted, file.files)))
    if len(found) == 1:
        absent = y if names.find(x, found) else x
        raise InputError(
            f"{path} has {found[0]} and no {absent} to go with it. It holds: {_keys(file)}."
        )
    return found


def _keys(file: NpzFile) -> str:
    return ", ".join(file.files[:8]) or "nothing"
