"""Datasets: the named ones and users' own, read into one form."""

from bench.data.defaults import catalogue
from bench.data.loading import describe, load
from bench.data.records import DataFacts, Dataset, DataSource
from bench.data.sampling import choose_images

__all__ = ["DataFacts", "DataSource", "Dataset", "catalogue", "choose_images", "describe", "load"]
