"""What is asked for, what the readers hand over, and what a run gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # N×C×H×W
Indices = NDArray[np.int64]
Shape = tuple[int, int, int]  # C, H, W
Size = tuple[int, int]  # H, W
Split = Literal["test", "val"]


@dataclass(frozen=True)
class DataSource:
    """All that a worker process needs to load the same data."""

    dataset: str  # a name, or a path
    data_dir: Path | None = None  # None: BENCH_DATA_DIR, else the user's cache folder
    split: Split = "test"
    image_size: Size | None = None


@dataclass(frozen=True)
class DataFacts:
    name: str
    fingerprint: str | None  # None until the data has been read
    split: Split
    official: bool
    train_images: int
    test_images: int
    shape: Shape
    class_names: tuple[str, ...]
    crop_padding: int
    flip: bool
    eps: tuple[float, float]
    l2_eps: tuple[float, float]
    settings: Mapping[str, float | int | str]  # this dataset's defaults, as --set keys


@dataclass(frozen=True, eq=False)
class Dataset:
    """The arrays are shared by everyone who loads the same source: copy before changing them."""

    facts: DataFacts
    x_train: Pixels
    y_train: Indices
    x_test: Pixels
    y_test: Indices
    mean: tuple[float, ...]  # per channel of the training images, in [0, 1]
    std: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Images:
    """Two splits from a reader, in contiguous arrays. Labels index `class_names`."""

    x_train: Pixels
    y_train: Indices
    x_test: Pixels
    y_test: Indices
    class_names: tuple[str, ...]

    @property
    def shape(self) -> Shape:
        _, channels, height, width = self.x_train.shape
        return channels, height, width


def numbered(classes: int) -> tuple[str, ...]:
    """The names of classes that have none."""
    return tuple(str(label) for label in range(classes))
