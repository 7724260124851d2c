"""Arrays of images and labels: in an .npz file, or given in Python."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import Image

from bench.config import names
from bench.data.dataset import (
    AnyResizing,
    Contents,
    Indices,
    Pixels,
    Sampling,
    Size,
    choose_images,
)
from bench.data.images import (
    GREY_MODES,
    as_pixels,
    axis_order,
    check_same_size,
    check_size,
    decode,
    resized,
)
from bench.data.labels import as_vector, number_classes
from bench.errors import InputError

_SPELLINGS = (("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels"))
_FORMS = "an .npz of x_test and y_test (with x_train and y_train, to train on it)"
_GIVEN = "the given dataset"
_GIVEN_FORMS = "a name, a path, (images, labels), or a torch Dataset of (image, label)"
_LABELS = "The array of labels"
_FIRST_FEW = 64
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
    check_size(sum(array.nbytes for array in (*train, *test)), path)
    if train and size and not test_only:
        channels = train[0].shape[axis_order(train[0].shape, train[0].where)[1]]
        planes = (train[0].shape[0] + test[0].shape[0]) * (
            channels if len(train[0].shape) == 4 else 1
        )
        check_size(planes * math.prod(size), path)
    y_train, y_test, class_names = number_classes(
        _read_labels(*train) if train else None, _read_labels(*test), path
    )
    if test_only or not train:
        x_test = as_pixels(test[0].read(), test[0].where, keep_floats=True)
        return Contents([], y_train[:0], x_test, y_test, class_names, bool(train))
    x_train, x_test = (as_pixels(x.read(), x.where, keep_floats=False) for x in (train[0], test[0]))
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
    axis_order(images.shape, images.where)  # a wrong shape explains a wrong count
    return _one_for_each(stored.read(), images.shape[0], stored.where)


def _one_for_each(labels: NDArray[Any], images: int, where: str) -> NDArray[Any]:
    vector = as_vector(labels, where)
    if len(vector) != images:
        raise InputError(f"{where} has {len(vector):,} labels for {images:,} images.")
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


class Sample(NamedTuple):
    """The images that attacks take, read from data that has `total`."""

    contents: Contents  # in the order of their indices
    order: Indices
    sampling: Sampling
    total: int


def read_pair(given: Any) -> Contents | None:
    """`(images, labels)` as tensors or NumPy arrays, or None if something else is given."""
    if not (_has_two(given) and hasattr(given[0], "shape")):
        return None
    x = as_pixels(_as_array(given[0], "images"), "The array of images", keep_floats=True)
    return _test_split(x, _one_for_each(_as_array(given[1], "labels"), len(x), _LABELS))


def read_examples(
    given: Any, count: int | None, resizing: AnyResizing | None, *, crop: bool
) -> Sample:
    """A torch `Dataset` or `DataLoader`, of which only `count` images are asked for.

    Tensors that already have the size are scaled and cropped again only with `crop`.
    """
    from torch.utils.data import DataLoader, IterableDataset, default_collate, default_convert

    if isinstance(given, DataLoader):
        if isinstance(given.sampler, Sized) and len(given.sampler) != len(given.dataset):  # type: ignore[arg-type]
            raise InputError("The DataLoader's sampler takes a part of its data. Give a Subset.")
        if given.collate_fn not in (default_collate, default_convert):
            raise InputError(
                "The DataLoader's collate_fn may change its images, and only its dataset is read. "
                "Give the Dataset itself, or the batches joined into (images, labels)."
            )
        given = given.dataset
    if _has_two(given) and isinstance(given[0], list) and all(map(_is_picture, given[0])):
        vector = _one_for_each(_as_array(given[1], "labels"), len(given[0]), _LABELS)
        given = list(zip(given[0], vector, strict=True))
    classes, targets = _declared_labels(given)
    if (
        isinstance(given, Sized)
        and hasattr(given, "__getitem__")
        and not isinstance(given, IterableDataset | dict)
    ):
        total = len(given)
        order, sampling = _choose(given, targets, count or total)
        items: Iterable[Any] = (given[index] for index in sorted(order.tolist()))
    elif isinstance(given, Iterable) and not isinstance(given, dict):
        items = list(islice(given, count))
        total = len(items)
        order, sampling = np.arange(total), "first"
    else:
        raise InputError(f"A dataset cannot be a {type(given).__name__}. Give {_GIVEN_FORMS}.")
    if not total:
        raise InputError("The given dataset is empty.")
    pictures, labels = zip(*map(_image_and_label, items), strict=True)
    x = _stacked(pictures, resizing, crop)
    y = _one_for_each(
        _as_array([_as_array(label, "labels") for label in labels], "labels"), len(x), _LABELS
    )
    if classes and y.dtype.kind == "i" and 0 <= y.min() <= y.max() < len(classes):
        return Sample(Contents([], y[:0], x, y, classes, False), order, sampling, total)
    return Sample(_test_split(x, y), order, sampling, total)


def _test_split(images: Pixels, labels: NDArray[Any]) -> Contents:
    y_train, y_test, class_names = number_classes(None, labels, _GIVEN)
    return Contents([], y_train, images, y_test, class_names, False)


def _declared_labels(given: Any) -> tuple[tuple[str, ...], Indices | None]:
    """The `classes` and `targets` of torchvision's datasets, which need no image to be read."""
    from torch.utils.data import Subset

    if isinstance(given, Subset):
        classes, targets = _declared_labels(given.dataset)
        return classes, None if targets is None else targets[np.asarray(given.indices)]
    features = getattr(given, "features", None)  # of Hugging Face's datasets
    if isinstance(features, dict):
        label = features.get("label") or features.get("labels")
        return tuple(getattr(label, "names", ())), None
    targets = getattr(given, "targets", None)
    if targets is not None and np.shape(targets) == (len(given),):
        targets = np.unique(np.asarray(targets), return_inverse=True)[1]
    else:
        targets = None
    if getattr(given, "target_transform", None) or not hasattr(given, "class_to_idx"):
        return (), targets
    return tuple(map(str, getattr(given, "wnids", None) or getattr(given, "classes", ()))), targets


def _choose(given: Any, targets: Indices | None, count: int) -> tuple[Indices, Sampling]:
    if targets is not None:
        return choose_images(targets, count)
    first = [_image_and_label(given[index])[1] for index in range(min(len(given), _FIRST_FEW))]
    labels = [_as_array(label, "labels").tolist() for label in first]
    if labels != sorted(labels):
        return np.arange(min(count, len(given))), "first"
    # It seems sorted by class, so that its stretches can stand in for the unread labels.
    return choose_images(np.arange(len(given)) * _FIRST_FEW // len(given), count)


def _image_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, dict):  # as Hugging Face's datasets give them
        image = [item[key] for key in ("pixel_values", "image", "img") if key in item]
        label = [item[key] for key in ("label", "labels", "target") if key in item]
        parts, kind = image[:1] + label[:1], f"a dict of {', '.join(map(str, item))}"
    elif isinstance(item, tuple | list):
        parts, kind = list(item), f"({', '.join(map(_describe, item[:3]))})"
    else:
        parts, kind = [], _describe(item)
    if len(parts) < 2 or not _is_picture(parts[0]):
        raise InputError(f"An item of {_GIVEN} is {kind}, not (image, label). Give {_GIVEN_FORMS}.")
    return parts[0], parts[1]


def _describe(value: Any) -> str:
    shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
    return type(value).__name__ + shape


def _stacked(pictures: Sequence[Any], resizing: AnyResizing | None, crop: bool) -> Pixels:
    if all(isinstance(picture, Image.Image) for picture in pictures):
        channels = 1 if all(picture.mode in GREY_MODES for picture in pictures) else 3
        parts = [decode(picture, channels, resizing, _GIVEN)[np.newaxis] for picture in pictures]
    else:
        arrays = [_as_array(picture, "images") for picture in pictures]
        # Together where they can be, since one image may be too dark to show its scale.
        alike = len({array.shape for array in arrays}) == 1
        batches = [np.stack(arrays)] if alike else [array[np.newaxis] for array in arrays]
        parts = [as_pixels(batch, "The given dataset", keep_floats=True) for batch in batches]
        if crop or not (alike and resizing and parts[0].shape[2:] == resizing.size):
            parts = [resized(part, resizing) for part in parts]
    if len({part.dtype for part in parts}) > 1:
        raise InputError(f"Some images of {_GIVEN} are bytes, and others floats in [0, 1].")
    for part in parts:
        check_same_size(parts[0][0], "the first", part[0], "another")
    most = max(part.shape[1] for part in parts)
    if any(part.shape[1] not in (1, most) for part in parts):
        raise InputError(f"The images of {_GIVEN} have different numbers of channels.")
    return np.concatenate([part.repeat(most // part.shape[1], axis=1) for part in parts])


def _is_picture(value: Any) -> bool:
    return isinstance(value, Image.Image) or len(getattr(value, "shape", ())) in (2, 3)


def _has_two(given: Any) -> bool:
    return isinstance(given, tuple | list) and len(given) == 2


def _as_array(values: Any, what: str) -> NDArray[Any]:
    import torch

    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"The {what} of {_GIVEN} differ in shape.") from error
    if array.dtype.hasobject and all(isinstance(value, str) for value in array.flat):
        array = array.astype(str)  # as pandas holds names
    if array.size == 0:
        raise InputError("The given dataset is empty.")
    if array.dtype.kind not in ("biuf" if what == "images" else "biufSU"):
        raise InputError(
            f"The {what} of {_GIVEN} have the type {array.dtype}. Give {_GIVEN_FORMS}."
        )
    return array
