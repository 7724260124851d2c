"""Which class each image is attacked towards, and which members are left weak to that."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Scheme = Literal["round-robin", "uniform", "none"]


def partition(
    labels: NDArray[np.int64], classes: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Each image's target: every class is cut at random into equal parts, one for each other."""
    targets = np.empty_like(labels)
    for label in np.unique(labels):
        images = rng.permutation(np.flatnonzero(labels == label))
        # Shuffled, so that a class with too few images does not always miss the same targets.
        offsets = np.resize(rng.permutation(classes - 1) + 1, len(images))
        targets[images] = (label + offsets) % classes
    return targets


def weaknesses(
    members: int, classes: int, scheme: Scheme, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Entry (m, j, h) says whether member m is left weak to attacks from class j to class h.

    Each direction is weak in ⌈M/2⌉−1 members, so that any ⌈M/2⌉ of them share no weakness
    (the paper's Eq. 11). With one or two members, that is none.
    """
    weak = np.zeros((members, classes, classes), dtype=bool)
    if scheme == "none":
        return weak
    copies = math.ceil(members / 2) - 1
    directions = np.arange(classes * (classes - 1))
    source = directions // (classes - 1)
    target = (source + directions % (classes - 1) + 1) % classes
    if scheme == "round-robin":
        dealt = (directions[:, None] * copies + np.arange(copies)) % members
    else:
        dealt = rng.random((len(directions), members)).argsort(1)[:, :copies]
    weak[dealt, source[:, None], target[:, None]] = True
    return weak


def lost_classes(labels: NDArray[np.int64], weak_images: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The images of those classes that would vanish if the weak images were dropped."""
    return ~np.isin(labels, labels[~weak_images])
