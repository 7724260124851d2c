"""Labels in any ordinary form, turned into 0..k-1 and the names of the classes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.dataset import Indices
from bench.errors import InputError

MAX_CLASSES = 10_000
_CLASSES_SHOWN = 5


def as_vector(labels: NDArray[Any], where: str, images: int | None = None) -> NDArray[Any]:
    """Return one whole number or one name for each of the `images`."""
    if labels.dtype.kind not in "biufSU":
        raise InputError(
            f"{where} has the type {labels.dtype}. Classes are whole numbers or names."
        )
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    elif labels.ndim == 2 and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(
            f"{where} has shape {labels.shape}. It must hold one class per image: "
            "a vector, a column or one-hot rows."
        )
    if images not in (None, len(labels)):
        raise InputError(f"{where} has {len(labels):,} labels for {images:,} images.")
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
    train: NDArray[Any] | None, test: NDArray[Any], where: object
) -> tuple[Indices, Indices, tuple[str, ...]]:
    """Return both splits' labels, and the names of the (training) classes in sorted order."""
    named = [labels for labels in (train, test) if labels is not None and labels.dtype.kind == "U"]
    refuse_respellings([name for labels in named for name in np.unique(labels).tolist()], where)
    if train is None:
        classes, y_test = np.unique(test, return_inverse=True)
        return np.empty(0, np.int64), y_test.astype(np.int64), tuple(map(str, classes))
    if train.dtype.kind != test.dtype.kind:
        raise InputError(f"{where}: one split's labels are numbers and the other's are names.")
    classes, y_train = np.unique(train, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"{where}: the training images are all of one class; two are needed.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{where} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    if len(strangers := np.setdiff1d(test, classes)):
        raise InputError(
            f"{where}: the test images have classes that are absent from training: "
            f"{some(strangers)}. The training classes are {some(classes)}."
        )
    if len(classes) > 2 and classes[:2].tolist() == [-1, 0] and -1 not in test:
        raise InputError(
            f"{where}: only training images have the label -1, which usually marks an unlabelled "
            "image. Leave those out, or number the classes from 0."
        )
    y_test = np.searchsorted(classes, test)
    return y_train.astype(np.int64), y_test.astype(np.int64), tuple(map(str, classes))


def refuse_respellings(classes: Iterable[str], where: object) -> None:
    """Refuse names such as 'One' and 'one', which may be one class or two."""
    first_spellings: dict[str, str] = {}
    for name in classes:
        if any(unicodedata.category(letter) == "Cc" for letter in name):
            raise InputError(f"{where}: the class {name!r} holds a control character. Remove it.")
        if (other := first_spellings.setdefault(_bare(name), name)) != name:
            # Two spellings of an accent look alike until they are escaped.
            alike = len({unicodedata.normalize("NFC", each) for each in (name, other)}) == 1
            show = ascii if alike else repr
            raise InputError(
                f"{where} has both the classes {show(other)} and {show(name)}. If they are one "
                "class, spell it one way. If they are two, give them names that differ by more "
                "than case, spacing or punctuation."
            )


def _bare(name: str) -> str:
    text = unicodedata.normalize("NFKC", " ".join(name.split())).casefold()
    text = "".join(filter(str.isprintable, text)).rstrip(".")
    # Only between letters, so that the classes A and A-, or 1-2 and 12, stay apart.
    text = re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])", "", text)
    return str(int(text)) if is_number(text) else text


def readable(name: str) -> str:
    """Make a file's name safe to store: bytes that are not UTF-8 are written as \\xe9."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def whole_number(text: str) -> int | None:
    """Parse a whole number. pandas may write 3 as 3.0, and NumPy as 3.0e+00."""
    numeric = re.fullmatch(r"[-+]?\d{1,15}(\.\d*)?([eE]\+?\d\d?)?", text)
    return int(float(text)) if numeric and float(text).is_integer() else None


def is_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def _is_one_hot(labels: NDArray[Any]) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def some(classes: Sequence[object] | NDArray[Any]) -> str:
    """List the first few classes in a message."""
    shown = ", ".join(repr(str(name)) for name in classes[:_CLASSES_SHOWN])
    rest = len(classes) - _CLASSES_SHOWN
    return f"{shown} and {rest:,} more" if rest > 0 else shown
