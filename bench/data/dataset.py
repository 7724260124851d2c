"""The types that describe a dataset, and the fixed choice of the images that are attacked."""

import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.errors import InputError

Pixels = NDArray[Any]  # N×C×H×W: uint8, or float32 in [0, 1] where no training needs bytes
Indices = NDArray[np.int64]
Shape = tuple[int, int, int]  # C, H, W
Size = tuple[int, int]  # H, W
Split = Literal["test", "val"]
Sampling = Literal["first", "stratified"]
File = Path | zipfile.Path
ClassMap = tuple[tuple[str, int | str], ...]

# For RandomState, whose stream NumPy never changes, as it may Generator's.
_CHOICE_SEED = 0
_VALIDATION_SEED = 1
_ENOUGH_TO_ATTACK = 500


@dataclass(frozen=True)
class Resizing:
    """--image-size and --resize, pixel for pixel as torchvision's `Resize` and `CenterCrop`."""

    size: Size
    shorter_side: int | None = None  # With it, images are scaled and cropped, and not stretched.


@dataclass(frozen=True)
class ModelTransform:
    """A pretrained model's own way to bring an image to its size, run by its own library.

    Attributes:
        description: Identifies what it does, in fingerprints and comparisons.
        size: The height and width that it gives.
        apply: From an 8-bit grey or RGB image to another, with no normalisation. Can be pickled.
    """

    description: str
    size: Size
    apply: Callable[[Image.Image], Image.Image] = field(compare=False, repr=False)


AnyResizing = Resizing | ModelTransform


@dataclass(frozen=True)
class ModelInput:
    """The classes and the images that a given model expects.

    Attributes:
        outputs: How many classes it tells apart.
        class_names: For each output, its name and then any aliases, such as a WordNet id. A name
            with commas also stands for each synonym in it. Empty if the model names none.
            ImageNet's ids and synonyms need not be given for its 1,000 classes.
        resizing: Its own preprocessing, which skips images that already have its size. With it,
            only the attacked test images are read, so nothing can be trained on the data.
        channels: 3 if grey images must be given to it in colour.
    """

    outputs: int
    class_names: tuple[tuple[str, ...], ...] = ()
    resizing: AnyResizing | None = None
    channels: int | None = None


@dataclass(frozen=True)
class DataSource:
    """Everything that a process needs to load the same data.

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
    def resizing(self) -> AnyResizing | None:
        if self.resize:
            return Resizing(self.image_size or (self.resize, self.resize), self.resize)
        if self.image_size:
            return Resizing(self.image_size)
        return self.model.resizing if self.model else None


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


class ChosenImages(NamedTuple):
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
    yielded_labels: tuple[int, ...] | None = None  # a torch dataset's own label for each class

    def attacked(self, count: int) -> ChosenImages:
        """Copy the first `count` images that attacks take, whatever the model."""
        if len(self.order) < min(count, self.facts.test_images):
            raise ValueError(f"{count} images are wanted, and {len(self.order)} were read")
        indices = self.order[:count].copy()
        rows = np.searchsorted(np.sort(self.order), indices)
        return ChosenImages(indices, self.x_test[rows], self.y_test[rows], self.sampling)


@dataclass(frozen=True, eq=False)
class Contents:
    """The images and labels that a reader found: arrays, or files that are yet to be decoded."""

    x_train: Pixels | list[File]  # empty if there is no training split, or it was not asked for
    y_train: Indices
    x_test: Pixels | list[File]
    y_test: Indices  # both index `class_names`
    class_names: tuple[str, ...]
    has_all_classes: bool = True
    yielded_labels: tuple[int, ...] | None = None


def numbered(classes: int) -> tuple[str, ...]:
    """Name classes by their numbers."""
    return tuple(str(label) for label in range(classes))


def choose_images(labels: Indices, count: int) -> tuple[Indices, Sampling]:
    """Take the first `count` indices, or a stratified sample if the labels are sorted by class.

    Either way, the choice for a smaller count is a prefix of that for a larger one.
    """
    if _sorted_by_class(labels):
        return _stratified_order(labels, _CHOICE_SEED)[:count], "stratified"
    return np.arange(min(count, len(labels)), dtype=np.int64), "first"


def validation_size(train_images: int) -> int:
    """Return a tenth, raised on small sets to 500 images or a quarter, whichever is less."""
    return max(train_images // 10, min(_ENOUGH_TO_ATTACK, train_images // 4), 1)


def hold_out(labels: Indices) -> tuple[Indices, Indices]:
    """Split the training images into those that are kept and a stratified validation part."""
    order = _stratified_order(labels, _VALIDATION_SEED)
    # The last image of each class stays, so that no class leaves the training set.
    _, last_from_end = np.unique(labels[order][::-1], return_index=True)
    held = np.delete(order, len(order) - 1 - last_from_end)[: validation_size(len(labels))]
    if len(held) == 0:
        raise InputError("--split val has nothing to hold out: each class has one training image.")
    return np.delete(np.arange(len(labels)), held), held


def _sorted_by_class(labels: Indices) -> bool:
    """Whether each class is one block, or the label changes under half as often as if shuffled."""
    _, sizes = np.unique(labels, return_counts=True)
    if len(sizes) < 2:
        return False
    changes = np.count_nonzero(labels[1:] != labels[:-1])
    changes_if_shuffled = len(labels) - np.square(sizes).sum() / len(labels)
    return bool(changes == len(sizes) - 1 or changes < changes_if_shuffled / 2)


def _stratified_order(labels: Indices, seed: int) -> Indices:
    """Shuffle so that every prefix holds the classes in their overall proportions."""
    random = np.random.RandomState(seed)
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        position[members] = (random.permutation(len(members)) + random.rand()) / len(members)
    return np.argsort(position, kind="stable").astype(np.int64)
