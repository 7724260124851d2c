"""From what a user typed to a dataset."""

import hashlib
import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import platformdirs

from bench import names
from bench.data.defaults import catalogue, facts_of
from bench.data.digits import read_digits
from bench.data.npz import read_npz
from bench.data.pixels import channel_statistics
from bench.data.records import DataFacts, Dataset, DataSource
from bench.data.sampling import hold_out
from bench.errors import InputError


def load(source: DataSource) -> Dataset:
    return _load(source)


def describe(source: DataSource) -> DataFacts:
    return load(source).facts


@lru_cache(maxsize=1)
def _load(source: DataSource) -> Dataset:
    root = Path(
        source.data_dir
        or os.environ.get("BENCH_DATA_DIR")
        or platformdirs.user_cache_dir("fdt-bench")
    ).expanduser()
    path = Path(source.dataset).expanduser()
    if not path.is_file():
        path = root / f"{names.match(source.dataset, catalogue(), 'dataset')}.npz"
    if path.is_file():
        images = read_npz(path, source.image_size)
    elif path.stem == "digits":
        images = read_digits()
    else:
        raise InputError(f"{path} does not exist.")
    facts = facts_of(path.stem, images)
    if source.split == "val":
        images = hold_out(images)
        facts = replace(
            facts,
            split="val",
            official=False,
            train_images=len(images.y_train),
            test_images=len(images.y_test),
        )
    arrays = [
        np.require(a, requirements="CW")
        for a in (images.x_train, images.y_train, images.x_test, images.y_test)
    ]
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(array.data)
    return Dataset(
        replace(facts, fingerprint=digest.hexdigest()[:16]), *arrays, *channel_statistics(arrays[0])
    )
