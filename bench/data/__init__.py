"""Datasets: the named ones and users' own, read into one form."""

from bench.data.class_maps import read_class_map
from bench.data.dataset import (
    DataFacts,
    Dataset,
    DataSource,
    ModelInput,
    ModelTransform,
    choose_images,
)
from bench.data.loading import describe, load, pin
from bench.data.named import catalogue

__all__ = [
    "DataFacts",
    "DataSource",
    "Dataset",
    "ModelInput",
    "ModelTransform",
    "catalogue",
    "choose_images",
    "describe",
    "load",
    "pin",
    "read_class_map",
]
