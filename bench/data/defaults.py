"""The facts and defaults of datasets.toml, and which of them a set of images gets."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from bench.config import names
from bench.data.records import DataFacts, Images, numbered


def catalogue() -> Mapping[str, DataFacts]:
    """The official facts of the named datasets."""
    return {name: _official_facts(name, entry) for name, entry in _tables()["named"].items()}


def facts_of(name: str, images: Images) -> DataFacts:
    """A named dataset's defaults go to images with its name, its shape and its class count."""
    known = catalogue().get(names.find(name, catalogue()) or "")
    classes = len(images.class_names)
    if known is None or (known.shape, len(known.class_names)) != (images.shape, classes):
        return _own_facts(name, images)
    counts = len(images.y_train), len(images.y_test)
    unnamed = images.class_names == numbered(classes)
    return replace(
        known,
        official=counts == (known.train_images, known.test_images),
        train_images=counts[0],
        test_images=counts[1],
        class_names=known.class_names if unnamed else images.class_names,
    )


def _official_facts(name: str, entry: Mapping[str, Any]) -> DataFacts:
    classes = entry["classes"]
    return DataFacts(
        name=name,
        fingerprint=None,
        split="test",
        official=True,
        train_images=entry["train_images"],
        test_images=entry["test_images"],
        shape=tuple(entry["shape"]),
        class_names=numbered(classes) if isinstance(classes, int) else tuple(classes),
        crop_padding=entry["crop_padding"],
        **_recipe(entry),
    )


def _own_facts(name: str, images: Images) -> DataFacts:
    entry = _tables()["own"]
    return DataFacts(
        name=name,
        fingerprint=None,
        split="test",
        official=False,
        train_images=len(images.y_train),
        test_images=len(images.y_test),
        shape=images.shape,
        class_names=images.class_names,
        crop_padding=int(min(images.shape[1:]) * entry["crop_share"]),
        **_recipe(entry),
    )


def _recipe(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "flip": entry["flip"],
        "eps": tuple(entry["eps"]),
        "l2_eps": tuple(entry["l2_eps"]),
        "settings": dict(entry["settings"]),
    }


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(files("bench.data").joinpath("datasets.toml").read_text("utf-8"))
