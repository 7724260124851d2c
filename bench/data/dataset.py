"""What is asked for, what the readers hand over, and what a run gets."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]  # N×C×H×W: uint8, or float32 in [0, 1] where no training needs bytes
Indices = NDArray[np.int64]
Shape = tuple[int, int, int]  # C, H, W
Size = tuple[int, int]  # H, W
Split = Literal["test", "val"]
Sampling = Literal["first", "stratified"]
File = Path | zipfile.Path
ClassMap = tuple[tuple[str, int | str], ...]


@dataclass(frozen=True)
class Resizing:
    """How an image gets its size, pixel for pixel as torchvision's `Resize` and `CenterCrop`.

    Attributes:
        resize: The length of the shorter side, or an exact height and width.
        crop: The height and width that are then cut from the centre. Needed after a shorter side.
        interpolation: The name of one of Pillow's filters, such as "bilinear" or "bicubic".
        round_crop_down: Whether an odd margin is rounded down, as transformers does it, and not
            to the even number, as torchvision and timm do.
    """

    resize: int | Size
    crop: Size | None = None
    interpolation: str = "bilinear"
    round_crop_down: bool = False

    @property
    def size(self) -> Size:
        size = self.crop or self.resize
        return (size, size) if isinstance(size, int) else size


@dataclass(frozen=True)
class ModelInput:
    """What a given model expects of its data.

    Attributes:
        outputs: How many classes it tells apart.
        class_names: For each output, its name and then any aliases, such as a WordNet id. A name
            with commas also stands for each synonym in it. Empty if the model names none.
            ImageNet's ids and synonyms need not be given for its 1,000 classes.
        resizing: Its own preprocessing. With it, only the attacked test images are read, so
            nothing can be trained on the data.
        channels: 3 if grey images must be given to it in colour.
    """

    outputs: int
    class_names: tuple[tuple[str, ...], ...] = ()
    resizing: Resizing | None = None
    channels: int | None = None


@dataclass(frozen=True)
class DataSource:
    """All that a process needs to load the same data.

    Attributes:
        dataset: A name, a path, `(images, labels)` or a torch `Dataset`.
        data_dir: Where named datasets lie. None: BENCH_DATA_DIR, else the user's cache folder.
        split: "val" puts a part of the training images in place of the test images.
        image_size: The size that images are stretched to or, after `resize`, cropped to.
        resize: The length that the shorter side is scaled to.
        images: The most that will be attacked. Data without a training split reads no more.
        model: With it, labels are this model's outputs, and images have the size it expects
            unless `image_size` or `resize` gives another.
        class_map: The model's output, or its name, for classes of the data.
        fingerprint: Set by `pin`. Loading then gives that data or fails.
    """

    dataset: Any
    data_dir: Path | None = None
    split: Split = "test"
    image_size: Size | None = None
    resize: int | None = None
    images: int | None = None
    model: ModelInput | None = None
    class_map: ClassMap = ()
    fingerprint: str | None = None

    @property
    def resizing(self) -> Resizing | None:
        if self.resize:
            return Resizing(self.resize, self.image_size or (self.resize, self.resize))
        if self.image_size:
            return Resizing(self.image_size)
        return self.model.resizing if self.model else None

    def for_model(self, model: ModelInput) -> "DataSource":
        """The same data as `model` takes it. It has another fingerprint, so pin it again."""
        return replace(self, model=model, fingerprint=None)


@dataclass(frozen=True)
class DataFacts:
    name: str
    fingerprint: str | None  # None until the data has been read
    split: Split
    official: bool
    train_images: int  # 0 in data that is for evaluation only
    test_images: int
    shape: Shape
    class_names: tuple[str, ...]
    crop_padding: int
    flip: bool
    eps: tuple[float, float]
    l2_eps: tuple[float, float]
    settings: Mapping[str, float | int | str]  # this dataset's defaults, as --set keys


class AttackedImages(NamedTuple):
    indices: Indices  # in the test split
    pixels: Pixels
    labels: Indices
    sampling: Sampling


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images in memory. All who load a source share its arrays: copy before changing them.

    Without a training split, `x_test` and `y_test` hold only the images in `order`, by index.
    """

    facts: DataFacts
    x_train: Pixels
    y_train: Indices
    x_test: Pixels
    y_test: Indices
    mean: tuple[float, ...]  # per channel of the training images, in [0, 1]
    std: tuple[float, ...]
    order: Indices  # the test images' indices, in the order in which attacks take them
    sampling: Sampling
    has_all_classes: bool  # True if a training split says what the classes are

    def attacked(self, count: int) -> AttackedImages:
        """A copy of the first `count` images that attacks take, whatever the model."""
        if len(self.order) < min(count, self.facts.test_images):
            raise ValueError(f"{count} images are wanted, and {len(self.order)} were read")
        indices = self.order[:count].copy()
        rows = np.searchsorted(np.sort(self.order), indices)
        return AttackedImages(indices, self.x_test[rows], self.y_test[rows], self.sampling)


@dataclass(frozen=True, eq=False)
class Contents:
    """What a reader found: arrays, or files that are yet to be decoded."""

    x_train: Pixels | list[File]  # empty if there is no training split, or it was not asked for
    y_train: Indices
    x_test: Pixels | list[File]
    y_test: Indices  # both index `class_names`
    class_names: tuple[str, ...]
    has_all_classes: bool = True


def numbered(classes: int) -> tuple[str, ...]:
    """The names of classes that have none."""
    return tuple(str(label) for label in range(classes))
