"""Data that is given in Python: arrays, tensors, and torch's or Hugging Face's datasets."""

from collections.abc import Iterable, Sequence, Sized
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.data.dataset import AnyResizing, Contents, Indices, Pixels, Sampling, choose_images
from bench.data.images import (
    GREY_MODES,
    as_pixels,
    check_same_size,
    decode,
    resized,
    without_opaque_alpha,
)
from bench.data.labels import as_vector, number_classes
from bench.errors import InputError

_GIVEN = "the given dataset"
_GIVEN_FORMS = "a name, a path, (images, labels), or a torch Dataset of (image, label)"
_LABELS = "The array of labels"
_FIRST_FEW = 64


class Sample(NamedTuple):
    """The images that attacks take, out of a dataset of `total` images."""

    contents: Contents  # in the order of their indices
    order: Indices
    sampling: Sampling
    total: int


def read_pair(given: Any) -> Contents | None:
    """Read `(images, labels)` as tensors or NumPy arrays. Return None for anything else."""
    if not (_has_two(given) and hasattr(given[0], "shape")):
        return None
    x = as_pixels(_as_array(given[0]), "The array of images", keep_floats=True)
    return _test_split(x, as_vector(_as_array(given[1]), _LABELS, len(x)))


def read_examples(given: Any, count: int | None, resizing: AnyResizing | None) -> Sample:
    """Read a torch `Dataset` or `DataLoader`, which is asked for only `count` images."""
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
        labels = as_vector(_as_array(given[1]), _LABELS, len(given[0]))
        given = list(zip(given[0], labels, strict=True))
    names, targets = _declared_labels(given)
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
    pictures, yielded = zip(*map(_image_and_label, items), strict=True)
    x = _stacked(pictures, resizing)
    y = as_vector(_as_array([_as_array(label) for label in yielded]), _LABELS, len(x))
    if y.dtype.kind != "i":
        return Sample(_test_split(x, y), order, sampling, total)
    # The names belong to the declared labels, which a subclass or a transform may have replaced.
    replaced = targets is not None and not np.array_equal(targets[np.sort(order)], y)
    if replaced or not set(y.tolist()) <= names.keys():
        names = {label: str(label) for label in y.tolist()}
    own_labels, class_names = zip(*sorted(names.items()), strict=True)
    contents = Contents(
        [], y[:0], x, np.searchsorted(own_labels, y), class_names, False, own_labels
    )
    return Sample(contents, order, sampling, total)


def _test_split(images: Pixels, labels: NDArray[Any]) -> Contents:
    y_train, y_test, class_names = number_classes(None, labels, _GIVEN)
    return Contents([], y_train, images, y_test, class_names, False)


def _declared_labels(given: Any) -> tuple[dict[int, str], Indices | None]:
    """Return each label's name and each image's label, where the dataset states them."""
    from torch.utils.data import Subset

    if isinstance(given, Subset):
        names, targets = _declared_labels(given.dataset)
        return names, None if targets is None else targets[np.asarray(given.indices)]
    features = getattr(given, "features", None)  # of Hugging Face's datasets
    if isinstance(features, dict):
        label = features.get("label") or features.get("labels")
        return dict(enumerate(getattr(label, "names", ()))), None
    targets = getattr(given, "targets", None)
    one_each = targets is not None and np.shape(targets) == (len(given),)
    label_of = getattr(given, "wnid_to_idx", None) or getattr(given, "class_to_idx", None) or {}
    names = {int(label): str(name) for name, label in label_of.items()}
    # Labels that merge classes have no name, and neither have those that cannot be checked.
    if len(names) < len(label_of) or (getattr(given, "target_transform", None) and not one_each):
        names = {}
    return names, np.asarray(targets) if one_each else None


def _choose(given: Any, targets: Indices | None, count: int) -> tuple[Indices, Sampling]:
    if targets is not None:
        return choose_images(targets, count)
    first = [_image_and_label(given[index])[1] for index in range(min(len(given), _FIRST_FEW))]
    labels = [_as_array(label).tolist() for label in first]
    if labels != sorted(labels):
        return np.arange(min(count, len(given))), "first"
    # The dataset seems sorted by class, so a sample of its stretches covers the classes.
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


def _stacked(pictures: Sequence[Any], resizing: AnyResizing | None) -> Pixels:
    if all(isinstance(picture, Image.Image) for picture in pictures):
        channels = 1 if all(picture.mode in GREY_MODES for picture in pictures) else 3
        parts = [decode(picture, channels, resizing, _GIVEN)[np.newaxis] for picture in pictures]
    else:
        arrays = [_as_array(picture) for picture in pictures]
        # Together where they can be, since one image may be too dark to show its scale.
        alike = len({array.shape for array in arrays}) == 1
        batches = [np.stack(arrays)] if alike else [array[np.newaxis] for array in arrays]
        parts = [as_pixels(batch, "The given dataset", keep_floats=True) for batch in batches]
        parts = [resized(part, resizing, _GIVEN) for part in without_opaque_alpha(*parts)]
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


def _as_array(values: Any) -> NDArray[Any]:
    import torch

    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"The images or labels of {_GIVEN} differ in shape.") from error
    if array.dtype.hasobject and all(isinstance(value, str) for value in array.flat):
        return array.astype(str)  # as pandas holds names
    return array
