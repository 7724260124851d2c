"""Labels in any ordinary form, turned into 0..k-1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data import limits
from bench.data.records import Indices
from bench.errors import InputError

_CLASSES_SHOWN = 5


def as_vector(labels: NDArray[Any], where: str) -> NDArray[Any]:
    """One whole number or one name per image."""
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    elif labels.ndim == 2 and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(
            f"{where} has shape {labels.shape}. It must hold one class per image: "
            "a vector, a column or one-hot rows."
        )
    if labels.dtype.kind == "U":
        return labels
    if labels.dtype.kind == "S":
        return np.strings.decode(labels, "utf-8", "replace")
    if not np.isfinite(labels).all():
        raise InputError(f"{where} contains NaN or infinity.")
    if len(fractions := labels[labels % 1 != 0]):
        raise InputError(f"{where} holds {fractions[0]:g}. Classes are whole numbers or names.")
    return labels.astype(np.int64)


def number_classes(
    train: NDArray[Any], test: NDArray[Any], where: object
) -> tuple[Indices, Indices, tuple[str, ...]]:
    """Number the training classes in sorted order. Return both splits' labels, and the names."""
    if train.dtype.kind != test.dtype.kind:
        raise InputError(f"{where}: one split's labels are numbers and the other's are names.")
    classes, y_train = np.unique(train, return_inverse=True)
    limits.check_classes(len(classes), where)
    if len(strangers := np.setdiff1d(test, classes)):
        raise InputError(
            f"{where}: the test images have classes that are absent from training: "
            f"{_some(strangers)}. The training classes are {_some(classes)}."
        )
    y_test = np.searchsorted(classes, test)
    return y_train.astype(np.int64), y_test.astype(np.int64), tuple(map(str, classes))


def _is_one_hot(labels: NDArray[Any]) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _some(classes: NDArray[Any]) -> str:
    shown = ", ".join(f"'{name}'" for name in classes[:_CLASSES_SHOWN])
    rest = len(classes) - _CLASSES_SHOWN
    return f"{shown} and {rest:,} more" if rest > 0 else shown
