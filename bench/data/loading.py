"""From what a user asked for to a dataset. Readers are imported on use: some take seconds."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.config import names
from bench.data.defaults import catalogue, facts_of
from bench.data.digits import read_digits
from bench.data.locating import Location, locate
from bench.data.npz import read_npz
from bench.data.pixels import channel_statistics
from bench.data.records import DataFacts, Dataset, DataSource, Images, Size, Split, numbered
from bench.data.sampling import hold_out, validation_size
from bench.errors import InputError


@dataclass(frozen=True)
class _Request:
    """Equal requests give the same data."""

    location: Location
    split: Split
    size: Size | None
    stamp: int  # changes when a user's files do


_last_loaded: dict[_Request, Dataset] = {}
_described: dict[_Request, DataFacts] = {}


def load(source: DataSource) -> Dataset:
    """Read a dataset, downloading it if need be. The last one stays in memory."""
    with _file_errors(source):
        dataset = _load(_request(source), download=True)
    assert dataset is not None
    return dataset


def describe(source: DataSource) -> DataFacts:
    """The facts that `load` gives or, without downloading, the official ones of absent data."""
    with _file_errors(source):
        request = _request(source)
        if request in _described or _load(request, download=False):
            return _described[request]
    facts = catalogue()[request.location.name]
    if source.split == "val":
        return _after_holding_out(facts, validation_size(facts.train_images))
    return facts


def _request(source: DataSource) -> _Request:
    location, size = locate(source), source.image_size
    if size is not None and min(size) < 1:
        raise InputError(f"--image-size must be at least 1×1, not {size[0]}×{size[1]}.")
    if size is not None and (name := names.find(source.dataset, catalogue())):
        _, height, width = catalogue()[name].shape
        if size != (height, width):
            raise InputError(f"--image-size is for your own data: {name} is {height}×{width}.")
    return _Request(location, source.split, size, _stamp(location.path) if location.path else 0)


def _stamp(path: Path) -> int:
    from bench.data.folders import images_under

    files = images_under(path) if path.is_dir() else [path]
    states = ((file, file.stat()) for file in files)
    return sum(hash((file, state.st_size, state.st_mtime_ns)) for file, state in states)


def _load(request: _Request, *, download: bool) -> Dataset | None:
    if request not in _last_loaded:
        _last_loaded.clear()  # before reading, so that two datasets are never held at once
        if (images := _read(request, download=download)) is None:
            return None
        _last_loaded[request] = _assemble(request, images)
        _described[request] = _last_loaded[request].facts
    return _last_loaded[request]


def _read(request: _Request, *, download: bool) -> Images | None:
    from bench.data import tiny_imagenet

    name, root, path = request.location.name, request.location.root, request.location.path
    if path is not None:
        return _read_path(path, request.size)
    if name == "digits":
        return read_digits()
    if name == tiny_imagenet.NAME:
        path = tiny_imagenet.locate(root, download=download)
        return None if path is None else _read_path(path, request.size)
    from bench.data.native import read_native

    return read_native(name, root, download=download)


def _read_path(path: Path, size: Size | None) -> Images:
    from bench.data import folders, tiny_imagenet

    if tiny_imagenet.has_layout(path):
        return tiny_imagenet.read_tiny_imagenet(path, size)
    return folders.read_folders(path, size) if path.is_dir() else read_npz(path, size)


def _assemble(request: _Request, images: Images) -> Dataset:
    name = request.location.name
    if names.fold(name) == "svhn":
        images = _with_ten_as_zero(images)
    facts = facts_of(name, images)
    if request.split == "val":
        images = hold_out(images)
        facts = _after_holding_out(facts, len(images.y_test))
    arrays = images.x_train, images.y_train, images.x_test, images.y_test
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(array.data)
    facts = replace(facts, fingerprint=digest.hexdigest()[:16])
    return Dataset(facts, *arrays, *channel_statistics(images.x_train))


def _with_ten_as_zero(images: Images) -> Images:
    """SVHN's own files label the digit 0 as 10, and so does an .npz made straight from them."""
    if set(images.class_names) != {str(label) for label in range(1, 11)}:
        return images
    digit = np.array([int(name) % 10 for name in images.class_names], np.int64)
    y_train, y_test = digit[images.y_train], digit[images.y_test]
    return replace(images, y_train=y_train, y_test=y_test, class_names=numbered(10))


def _after_holding_out(facts: DataFacts, held: int) -> DataFacts:
    kept = facts.train_images - held
    return replace(facts, split="val", official=False, train_images=kept, test_images=held)


@contextmanager
def _file_errors(source: DataSource) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read the dataset {source.dataset}: {error}") from error
    except MemoryError as error:
        raise InputError(f"The dataset {source.dataset} does not fit in memory: {error}") from error
