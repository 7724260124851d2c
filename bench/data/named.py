"""The named datasets: their facts and defaults in datasets.toml, and finding their files."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from bench.config import names
from bench.data.dataset import Contents, DataFacts, DataSource, Shape, numbered
from bench.errors import InputError

_DIGITS_SPLIT_SEED = 0
_DIGITS_WHITE = 16


class NotDownloadedError(Exception):
    """A named dataset's files are absent, and the caller allows no download."""


@dataclass(frozen=True)
class Location:
    name: str
    root: Path  # the data folder
    path: Path | None  # a file or a user's folder; None for a named dataset in its own format


def locate(source: DataSource) -> Location:
    """Find the dataset. A name wins over a path that is spelt the same, unless that has ./."""
    root = data_folder(source)
    saved = {path.stem: path for path in sorted(root.glob("*.[nN][pP][zZ]"))}
    if name := names.find(source.dataset, catalogue()):
        return Location(name, root, saved.get(names.find(name, saved) or ""))
    if source.dataset.strip():
        path = Path(source.dataset).expanduser().absolute()
        if path.exists():
            return Location(path.resolve().name if path.is_dir() else path.stem, root, path)
        if path.suffix or path.name != source.dataset:
            raise InputError(f"The dataset {path} does not exist.")
    others = [stem for stem in saved if not names.find(stem, catalogue())]
    name = names.match(source.dataset, [*catalogue(), *others], "dataset")
    return Location(name, root, saved[name])


def catalogue() -> Mapping[str, DataFacts]:
    """Return the official facts of the named datasets."""
    return {name: _facts(name, entry, official=True) for name, entry in _tables()["named"].items()}


def facts_of(
    name: str, shape: Shape, class_names: tuple[str, ...], train_images: int, test_images: int
) -> DataFacts:
    """Describe data, with a named dataset's defaults if name, shape and class count agree."""
    known = catalogue().get(names.find(name, catalogue()) or "")
    if known is None or (known.shape, len(known.class_names)) != (shape, len(class_names)):
        own = _tables()["own"]
        found = {"train_images": train_images, "test_images": test_images, "classes": class_names}
        found |= {"shape": shape, "crop_padding": int(min(shape[1:]) * own["crop_share"])}
        return _facts(name, own | found, official=False)
    return replace(
        known,
        official=(train_images, test_images) == (known.train_images, known.test_images),
        train_images=train_images,
        test_images=test_images,
        class_names=known.class_names if class_names == numbered(len(class_names)) else class_names,
    )


def read_digits() -> Contents:
    """scikit-learn's handwritten digits, which need no download."""
    from sklearn.datasets import load_digits

    facts = catalogue()["digits"]
    digits = load_digits()
    pixels = np.rint(digits.images[:, np.newaxis] * 255 / _DIGITS_WHITE).astype(np.uint8)
    labels = digits.target.astype(np.int64)
    order = np.random.RandomState(_DIGITS_SPLIT_SEED).permutation(len(labels))
    test, train = np.split(order, [facts.test_images])
    return Contents(pixels[train], labels[train], pixels[test], labels[test], facts.class_names)


def with_ten_as_zero(contents: Contents) -> Contents:
    """SVHN's own files label the digit 0 as 10, and so does an .npz made straight from them."""
    if set(contents.class_names) != {str(label) for label in range(1, 11)}:
        return contents
    digit = np.array([int(name) % 10 for name in contents.class_names], np.int64)
    y_train, y_test = digit[contents.y_train], digit[contents.y_test]
    return replace(contents, y_train=y_train, y_test=y_test, class_names=numbered(10))


def data_folder(source: DataSource) -> Path:
    given = source.data_dir or os.environ.get("BENCH_DATA_DIR")
    root = Path(given or platformdirs.user_cache_dir("fdt-bench")).expanduser().absolute()
    if root.is_file():
        raise InputError(f"The data folder {root} is a file. To use that file, give --dataset.")
    return root


def _facts(name: str, entry: Mapping[str, Any], *, official: bool) -> DataFacts:
    classes = entry["classes"]
    return DataFacts(
        name=name,
        fingerprint=None,
        split="test",
        official=official,
        train_images=entry["train_images"],
        test_images=entry["test_images"],
        shape=tuple(entry["shape"]),
        class_names=numbered(classes) if isinstance(classes, int) else tuple(classes),
        crop_padding=entry["crop_padding"],
        flip=entry["flip"],
        eps=tuple(entry["eps"]),
        l2_eps=tuple(entry["l2_eps"]),
        settings=dict(entry["settings"]),
    )


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(files("bench.data").joinpath("datasets.toml").read_text("utf-8"))
