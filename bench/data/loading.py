"""From what a user asked for to a dataset. Readers are imported on use: some take seconds."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from bench.config import names
from bench.data import arrays, folders, images
from bench.data.dataset import (
    AnyResizing,
    Contents,
    DataFacts,
    Dataset,
    DataSource,
    Indices,
    Pixels,
    Resizing,
    Sampling,
    Split,
    choose_images,
    hold_out,
    validation_size,
)
from bench.data.labels import match_classes, readable
from bench.data.named import Location, catalogue, facts_of, locate, read_digits, with_ten_as_zero
from bench.errors import BenchError, InputError

IN_PYTHON = "in-memory"
_FEWEST_READ = 64  # so that there are enough to check the model and the pixels' scale on
_FEWEST_HASHED = 1000  # so that the fingerprint of files is the same for any smaller --images


@dataclass(frozen=True)
class _Reading:
    """What decides the images, before their classes are matched to a model's."""

    location: Location
    split: Split
    resizing: AnyResizing | None
    crop: bool  # whether arrays that already have the size are scaled and cropped all the same
    test_only: bool
    count: int | None


_State = tuple[_Reading, int]  # with a number that changes when a user's files do
_last_read: dict[_State, Dataset] = {}
_last_loaded: dict[DataSource, Dataset] = {}
_described: dict[_State, DataFacts] = {}


def load(source: DataSource) -> Dataset:
    """Read a dataset, downloading it if need be. The last one stays in memory."""
    if source.fingerprint and source in _last_loaded:
        return _last_loaded[source]
    dataset = _for_model(_own(source), source)
    if source.fingerprint:
        if dataset.facts.fingerprint != source.fingerprint:
            raise BenchError(
                f"the dataset {dataset.facts.name} changed while the run was under way"
            )
        _remember(source, dataset)
    return dataset


def pin(source: DataSource) -> DataSource:
    """Load the data, and return a source that gives just this data in any process, or fails."""
    own = _own(source)
    dataset = _for_model(own, source)
    source = replace(source, fingerprint=dataset.facts.fingerprint)
    if not isinstance(source.dataset, str):
        source = replace(source, dataset=own)  # Images given in Python travel with their source.
    _remember(source, dataset)
    return source


def describe(source: DataSource) -> DataFacts:
    """The facts that `load` gives or, without downloading, the official ones of absent data."""
    if source.fingerprint or source.model or not isinstance(source.dataset, str):
        return load(source).facts
    reading = _reading(source)
    with _file_errors(source):
        state, listing = _look(reading)
        if state in _described or _read(state, listing, download=False):
            return _described[state]
    facts = catalogue()[reading.location.name]
    if source.split == "val":
        return _after_holding_out(facts, validation_size(facts.train_images))
    return facts


def _remember(source: DataSource, dataset: Dataset) -> None:
    _last_loaded.clear()
    _last_loaded[source] = dataset


def _own(source: DataSource) -> Dataset:
    """The data, with its own numbering of the classes."""
    if isinstance(source.dataset, Dataset):
        return source.dataset
    reading = _reading(source)
    if not isinstance(source.dataset, str):
        return _given(source.dataset, reading)
    with _file_errors(source):
        dataset = _read(*_look(reading), download=True)
    assert dataset is not None
    return dataset


def _reading(source: DataSource) -> _Reading:
    resizing, size = source.resizing, source.image_size
    if size is not None and min(size) < 1:
        raise InputError(f"--image-size must be at least 1×1, not {size[0]}×{size[1]}.")
    if source.resize and size and source.resize < max(size):
        raise InputError(f"--resize {source.resize} is too small to crop {size[0]}×{size[1]} from.")
    test_only = bool(source.model and source.model.resizing)
    name = isinstance(source.dataset, str) and names.find(source.dataset, catalogue())
    if name and resizing and not test_only:
        _, height, width = catalogue()[name].shape
        if resizing != Resizing((height, width)):
            raise InputError(
                f"--image-size and --resize are for your own data: {name} is {height}×{width}."
            )
    count = source.images and max(source.images, _FEWEST_READ)
    location = (
        locate(source) if isinstance(source.dataset, str) else Location(IN_PYTHON, Path(), None)
    )
    return _Reading(location, source.split, resizing, bool(source.resize), test_only, count)


def _look(reading: _Reading) -> tuple[_State, Contents | None]:
    """The state of a user's files and, since that takes a walk, the list of their images."""
    path, listing = reading.location.path, None
    if path is None:
        return (reading, 0), None
    if path.is_dir():
        listing = folders.list_folder(path, test_only=reading.test_only)
    elif path.suffix.lower() in folders.TABLE_SUFFIXES:
        listing = folders.list_table(path, test_only=reading.test_only)
    files = [path] if listing is None else [path, *listing.x_train, *listing.x_test]
    states = ((file, file.stat()) for file in files if isinstance(file, Path))
    stamp = hash(tuple((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in states))
    return (reading, hash((stamp, listing and listing.class_names))), listing


def _read(state: _State, listing: Contents | None, *, download: bool) -> Dataset | None:
    if state not in _last_read:
        _last_read.clear()  # before reading, so that two datasets are never held at once
        _last_loaded.clear()
        reading = state[0]
        if (contents := listing or _contents(reading, download=download)) is None:
            return None
        if names.fold(reading.location.name) == "svhn":
            contents = with_ten_as_zero(contents)
        contents = replace(contents, class_names=tuple(map(readable, contents.class_names)))
        trainable = len(contents.y_train) and not reading.test_only
        _last_read[state] = (_whole if trainable else _attacked_only)(contents, reading)
        _described[state] = _last_read[state].facts
    return _last_read[state]


def _contents(reading: _Reading, *, download: bool) -> Contents | None:
    name, root, path = astuple(reading.location)
    if path is None:
        if name == "digits":
            return read_digits()
        from bench.data import downloads

        if name != folders.TINY_IMAGENET:
            return downloads.read_native(name, root, download=download)
        if (path := downloads.find_tiny_imagenet(root, download=download)) is None:
            return None
    if path.is_dir():
        return folders.list_folder(path, test_only=reading.test_only)
    if path.suffix.lower() == ".zip":
        return folders.list_zip(path)
    size = reading.resizing.size if reading.resizing else None
    return arrays.read_npz(path, size, test_only=reading.test_only)


def _whole(contents: Contents, reading: _Reading) -> Dataset:
    name, where = readable(reading.location.name), reading.location.path or reading.location.name
    x_train, x_test = _both_splits(contents, reading.resizing, where)
    images.check_brightness(x_train, f"The training images of {where}")
    images.check_brightness(x_test, f"The test images of {where}")
    y_train, y_test = contents.y_train, contents.y_test
    facts = facts_of(name, x_test.shape[1:], contents.class_names, len(y_train), len(y_test))
    if reading.split == "val":
        kept, held = hold_out(y_train)
        x_train, y_train, x_test, y_test = (
            x_train[kept],
            y_train[kept],
            x_train[held],
            y_train[held],
        )
        facts = _after_holding_out(facts, len(held))
    splits = x_train, y_train, x_test, y_test
    facts = replace(facts, fingerprint=_fingerprint(splits))
    statistics = images.channel_statistics(x_train)
    return Dataset(facts, *splits, *statistics, *choose_images(y_test, len(y_test)), True)


def _both_splits(contents: Contents, resizing: AnyResizing | None, where: object) -> list[Pixels]:
    train, test = contents.x_train, contents.x_test
    if isinstance(train, list) or isinstance(test, list):
        return np.split(images.decode_files([*train, *test], resizing, where), [len(train)])
    train, test = images.resized(train, resizing), images.resized(test, resizing)
    if train.shape[1:] != test.shape[1:]:
        advice = " Give --image-size to resize them." if train.shape[1] == test.shape[1] else ""
        raise InputError(
            f"{where} has mixed sizes: as channels, height and width, the training images are "
            f"{train.shape[1:]} and the test images {test.shape[1:]}.{advice}"
        )
    return images.without_opaque_alpha(train, test)


def _given(given: object, reading: _Reading) -> Dataset:
    if pair := arrays.read_pair(given):
        return _attacked_only(pair, reading)
    _refuse_validation(reading)
    contents, order, sampling, total = arrays.read_examples(
        given, reading.count, reading.resizing, crop=reading.crop
    )
    assert not isinstance(contents.x_test, list)
    x, y = contents.x_test, contents.y_test
    facts = facts_of(IN_PYTHON, x.shape[1:], contents.class_names, 0, total)
    facts = replace(facts, fingerprint=_fingerprint([x, y, order]))
    return _without_training(facts, x, y, order, sampling, has_all_classes=False)


def _attacked_only(contents: Contents, reading: _Reading) -> Dataset:
    name, where = readable(reading.location.name), reading.location.path or reading.location.name
    _refuse_validation(reading)
    test, labels, resizing = contents.x_test, contents.y_test, reading.resizing
    count = reading.count or len(labels)
    hashed, sampling = choose_images(labels, max(count, _FEWEST_HASHED))
    order = hashed[:count]
    rows = np.sort(order)
    if isinstance(test, list):
        content = np.array([images.file_digest(test[index]) for index in hashed])
        x = images.decode_files([test[index] for index in rows], resizing, where)
        if (
            content[:count] != np.array([images.file_digest(test[index]) for index in order])
        ).any():
            raise BenchError(f"the dataset {name} changed while it was being read")
        shape = x.shape[1:]
    else:
        content, shape = test, test.shape[1:]
        if resizing and resizing.size == shape[1:] and not reading.crop:
            resizing = None
        if resizing:
            images.check_size(len(rows) * test[0, :, 0, 0].nbytes * math.prod(resizing.size), where)
        (x,) = images.without_opaque_alpha(images.resized(test[rows], resizing))
    how = np.array(repr(astuple(resizing) if isinstance(resizing, Resizing) else resizing).encode())
    facts = replace(
        facts_of(name, shape, contents.class_names, 0, len(labels)),
        shape=x.shape[1:],
        fingerprint=_fingerprint([content, labels, how]),
    )
    return _without_training(
        facts, x, labels[rows], order, sampling, has_all_classes=contents.has_all_classes
    )


def _without_training(
    facts: DataFacts,
    x: Pixels,
    y: Indices,
    order: Indices,
    sampling: Sampling,
    *,
    has_all_classes: bool,
) -> Dataset:
    images.check_brightness(x, f"The images of {facts.name}")
    return Dataset(facts, x[:0], y[:0], x, y, (), (), order, sampling, has_all_classes)


def _refuse_validation(reading: _Reading) -> None:
    if reading.split == "val":
        raise InputError(
            f"--split val holds out training images, and none of {reading.location.name} are "
            "read. To evaluate on a folder called val, give that folder as the dataset."
        )


def _for_model(dataset: Dataset, source: DataSource) -> Dataset:
    """With the model's channels, and with its outputs as labels."""
    if (model := source.model) is None:
        return dataset
    facts = dataset.facts
    outputs, class_names = match_classes(
        facts.class_names, model, source.class_map, has_all_classes=dataset.has_all_classes
    )
    repeats = 3 if (facts.shape[0], model.channels) == (1, 3) else 1
    if repeats == 1 and outputs == list(range(model.outputs)):
        return dataset
    table = np.array(outputs, np.int64)
    decisive = np.array(str(facts.fingerprint).encode()), table, np.array([model.outputs, repeats])
    x_train, x_test = (
        x if repeats == 1 else x.repeat(repeats, axis=1) for x in (dataset.x_train, dataset.x_test)
    )
    facts = replace(
        facts, fingerprint=_fingerprint(decisive), class_names=class_names, shape=x_test.shape[1:]
    )
    return replace(
        dataset,
        facts=replace(
            facts, official=facts.official and sorted(outputs) == [*range(model.outputs)]
        ),
        x_train=x_train,
        y_train=table[dataset.y_train],
        x_test=x_test,
        y_test=table[dataset.y_test],
        mean=dataset.mean * repeats,
        std=dataset.std * repeats,
    )


def _fingerprint(parts: Iterable[Pixels]) -> str:
    digest = hashlib.sha256()
    for array in parts:
        digest.update(repr(array.shape).encode())
        digest.update(array.data)
    return digest.hexdigest()[:16]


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
