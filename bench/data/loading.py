"""Loading a source: its reader, its fingerprint, and the one dataset that stays in memory."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from bench.config import names
from bench.data import folders, images, in_python, npz, tables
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
from bench.data.labels import readable
from bench.data.matching import match_classes
from bench.data.named import (
    Location,
    NotDownloadedError,
    catalogue,
    facts_of,
    locate,
    read_digits,
    with_ten_as_zero,
)
from bench.errors import BenchError, InputError, changed_under_way

IN_PYTHON = "in-memory"
_FEWEST_READ = 64  # so that there are enough to check the model and the pixels' scale on
_FEWEST_HASHED = 1000  # so that the fingerprint of files is the same for any smaller --images


@dataclass(frozen=True)
class _Reading:
    """The options that decide the images, before their classes are matched to a model's."""

    location: Location
    split: Split
    resizing: AnyResizing | None
    test_only: bool
    count: int | None


_State = tuple[_Reading, int]  # with a number that changes when a user's files do


@dataclass(frozen=True)
class _Loaded:
    state: _State | None  # None for data that was given in Python
    own: Dataset  # with the data's own numbering of the classes
    dataset: Dataset  # as the source's model needs it
    pinned: DataSource


_last: _Loaded | None = None


def load(source: DataSource) -> Dataset:
    """Read a dataset, downloading it if need be. The last one stays in memory."""
    return _load(source).dataset


def pin(source: DataSource) -> DataSource:
    """Load the data, and return a source that gives just this data in any process, or fails."""
    return _load(source).pinned


def describe(source: DataSource) -> DataFacts:
    """Return the facts that `load` gives or, without downloading, absent data's official ones."""
    try:
        return _load(source, download=bool(source.fingerprint or source.model)).dataset.facts
    except NotDownloadedError:
        facts = catalogue()[locate(source).name]
    if source.split == "val":
        return _after_holding_out(facts, validation_size(facts.train_images))
    return facts


def _load(source: DataSource, *, download: bool = True) -> _Loaded:
    global _last
    if _last and source.fingerprint and source == _last.pinned:
        return _last
    state, data = None, source.dataset
    if isinstance(data, str):
        with _file_errors(source):
            state, listing = _list_files(reading := _reading(source))
            if _last and _last.state == state:
                own = _last.own
            else:
                _last = None  # before reading, so that two datasets are never held at once
                own = _from_contents(listing or _contents(reading, download=download), reading)
    else:
        # Images that were given in Python travel with their source.
        own = data = data if isinstance(data, Dataset) else _from_python(data, _reading(source))
    dataset = _for_model(own, source)
    if source.fingerprint not in (None, dataset.facts.fingerprint):
        raise changed_under_way(f"the dataset {dataset.facts.name}")
    pinned = replace(source, dataset=data, fingerprint=dataset.facts.fingerprint)
    _last = _Loaded(state, own, dataset, pinned)
    return _last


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
    in_files = isinstance(source.dataset, str)
    location = locate(source) if in_files else Location(IN_PYTHON, Path(), None)
    return _Reading(location, source.split, resizing, test_only, count)


def _list_files(reading: _Reading) -> tuple[_State, Contents | None]:
    """Return the state of a user's files and, since that takes a walk, the list of their images."""
    path, listing = reading.location.path, None
    if path is None:
        return (reading, 0), None
    if path.is_dir():
        listing = folders.list_folder(path, test_only=reading.test_only)
    elif path.suffix.lower() in tables.TABLE_SUFFIXES:
        listing = tables.read_labels_file(path, test_only=reading.test_only)
    files = [path] if listing is None else [path, *listing.x_train, *listing.x_test]
    states = ((file, file.stat()) for file in files if isinstance(file, Path))
    stamp = hash(tuple((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in states))
    return (reading, hash((stamp, listing and listing.class_names))), listing


def _contents(reading: _Reading, *, download: bool) -> Contents:
    name, root, path = astuple(reading.location)
    if path is None:
        if name == "digits":
            return read_digits()
        from bench.data import downloads  # It imports torchvision, which takes seconds.

        if name != folders.TINY_IMAGENET:
            return downloads.read_native(name, root, download=download)
        path = downloads.find_tiny_imagenet(root, download=download)
    if path.is_dir():
        return folders.list_folder(path, test_only=reading.test_only)
    if path.suffix.lower() == ".zip":
        return folders.list_zip(path)
    return npz.read_npz(path, test_only=reading.test_only)


def _from_contents(contents: Contents, reading: _Reading) -> Dataset:
    if names.fold(reading.location.name) == "svhn":
        contents = with_ten_as_zero(contents)
    contents = replace(contents, class_names=tuple(map(readable, contents.class_names)))
    trainable = len(contents.y_train) and not reading.test_only
    return (_with_training if trainable else _attacked_only)(contents, reading)


def _with_training(contents: Contents, reading: _Reading) -> Dataset:
    name, where = readable(reading.location.name), reading.location.path or reading.location.name
    x_train, x_test = _both_splits(contents, reading.resizing, where)
    images.check_brightness(x_train, f"The training images of {where}")
    images.check_brightness(x_test, f"The test images of {where}")
    y_train, y_test = contents.y_train, contents.y_test
    facts = facts_of(name, x_test.shape[1:], contents.class_names, len(y_train), len(y_test))
    if reading.split == "val":
        kept, held = hold_out(y_train)
        x_test, y_test = x_train[held], y_train[held]
        x_train, y_train = x_train[kept], y_train[kept]
        facts = _after_holding_out(facts, len(held))
    splits = x_train, y_train, x_test, y_test
    facts = replace(facts, fingerprint=_fingerprint(splits))
    statistics = images.channel_statistics(x_train)
    return Dataset(facts, *splits, *statistics, *choose_images(y_test, len(y_test)), True)


def _both_splits(contents: Contents, resizing: AnyResizing | None, where: object) -> list[Pixels]:
    train, test = contents.x_train, contents.x_test
    if isinstance(train, list) or isinstance(test, list):
        return np.split(images.decode_files([*train, *test], resizing, where), [len(train)])
    train, test = images.resized(train, resizing, where), images.resized(test, resizing, where)
    if train.shape[1:] != test.shape[1:]:
        advice = " Give --image-size to resize them." if train.shape[1] == test.shape[1] else ""
        raise InputError(
            f"{where} has mixed sizes: as channels, height and width, the training images are "
            f"{train.shape[1:]} and the test images {test.shape[1:]}.{advice}"
        )
    return images.without_opaque_alpha(train, test)


def _from_python(given: object, reading: _Reading) -> Dataset:
    if pair := in_python.read_pair(given):
        return _attacked_only(pair, reading)
    _refuse_validation(reading)
    contents, order, sampling, total = in_python.read_examples(
        given, reading.count, reading.resizing
    )
    assert not isinstance(contents.x_test, list)
    x, y = contents.x_test, contents.y_test
    facts = facts_of(IN_PYTHON, x.shape[1:], contents.class_names, 0, total)
    facts = replace(facts, fingerprint=_fingerprint([x, y, order]))
    return _without_training(facts, x, y, order, sampling, contents)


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
        if not np.array_equal(content[:count], [images.file_digest(test[i]) for i in order]):
            raise BenchError(f"the dataset {name} changed while it was being read")
        shape = x.shape[1:]
    else:
        content, shape = test, test.shape[1:]
        if resizing and images.keeps_pixels(resizing, shape[1:]):
            resizing = None
        (x,) = images.without_opaque_alpha(images.resized(test[rows], resizing, where))
    facts = replace(
        facts_of(name, shape, contents.class_names, 0, len(labels)),
        shape=x.shape[1:],
        fingerprint=_fingerprint([content, labels, np.array(_described(resizing).encode())]),
    )
    return _without_training(facts, x, labels[rows], order, sampling, contents)


def _described(resizing: AnyResizing | None) -> str:
    """Describe the resizing for a fingerprint. Stored results depend on this exact text."""
    if not isinstance(resizing, Resizing):
        return repr(resizing)
    size, shorter = resizing.size, resizing.shorter_side
    return repr((shorter or size, size if shorter else None, "bilinear", False))


def _without_training(
    facts: DataFacts, x: Pixels, y: Indices, order: Indices, sampling: Sampling, read: Contents
) -> Dataset:
    images.check_brightness(x, f"The images of {facts.name}")
    classes = read.has_all_classes, read.yielded_labels
    return Dataset(facts, x[:0], y[:0], x, y, (), (), order, sampling, *classes)


def _refuse_validation(reading: _Reading) -> None:
    if reading.split == "val":
        raise InputError(
            f"--split val holds out training images, and none of {reading.location.name} are "
            "read. To evaluate on a folder called val, give that folder as the dataset."
        )


def _for_model(dataset: Dataset, source: DataSource) -> Dataset:
    """Give the data the model's channels, and the model's outputs as its labels."""
    if (model := source.model) is None:
        return dataset
    facts = dataset.facts
    outputs, class_names = match_classes(dataset, model, source.class_map)
    repeats = 3 if (facts.shape[0], model.channels) == (1, 3) else 1
    if repeats == 1 and outputs == list(range(model.outputs)):
        return dataset
    table = np.array(outputs, np.int64)
    decisive = np.array(str(facts.fingerprint).encode()), table, np.array([model.outputs, repeats])
    x_train, x_test = (
        x if repeats == 1 else x.repeat(repeats, axis=1) for x in (dataset.x_train, dataset.x_test)
    )
    official = facts.official and sorted(outputs) == [*range(model.outputs)]
    facts = replace(facts, fingerprint=_fingerprint(decisive), official=official)
    return replace(
        dataset,
        facts=replace(facts, class_names=class_names, shape=x_test.shape[1:]),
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
