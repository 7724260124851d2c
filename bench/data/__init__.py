"""Datasets: the named ones and users' own, read into one form."""

from bench.data.dataset import DataFacts, Dataset, DataSource, ModelInput, Resizing
from bench.data.loading import describe, load, pin
from bench.data.named import catalogue
from bench.data.sampling import choose_images

__all__ = [
    "DataFacts",
    "DataSource",
    "Dataset",
    "ModelInput",
    "Resizing",
    "catalogue",
    "choose_images",
    "describe",
    "load",
    "pin",
]
