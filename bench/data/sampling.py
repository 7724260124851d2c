"""Fixed choices of images. NumPy never changes RandomState's stream, as it may Generator's."""

import numpy as np

from bench.data.dataset import Indices, Sampling
from bench.errors import InputError

_CHOICE_SEED = 0
_VALIDATION_SEED = 1
_ENOUGH_TO_ATTACK = 500


def choose_images(labels: Indices, count: int) -> tuple[Indices, Sampling]:
    """The first `count` indices, or a stratified sample when the labels are sorted by class.

    Either way, the choice for a smaller count is a prefix of that for a larger one.
    """
    if _sorted_by_class(labels):
        return _stratified_order(labels, _CHOICE_SEED)[:count], "stratified"
    return np.arange(min(count, len(labels)), dtype=np.int64), "first"


def validation_size(train_images: int) -> int:
    """A tenth, raised on small sets to 500 images or a quarter, whichever is less."""
    return max(train_images // 10, min(_ENOUGH_TO_ATTACK, train_images // 4), 1)


def hold_out(labels: Indices) -> tuple[Indices, Indices]:
    """The training images that are kept, and the stratified part that replaces the test images."""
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
    """A shuffle in which every prefix holds the classes in their overall proportions."""
    random = np.random.RandomState(seed)
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        position[members] = (random.permutation(len(members)) + random.rand()) / len(members)
    return np.argsort(position, kind="stable").astype(np.int64)
