"""scikit-learn's handwritten digits, which need no download."""

import numpy as np

from bench.data.defaults import catalogue
from bench.data.records import Images

_SPLIT_SEED = 0
_WHITE = 16


def read_digits() -> Images:
    from sklearn.datasets import load_digits

    facts = catalogue()["digits"]
    digits = load_digits()
    pixels = np.rint(digits.images[:, np.newaxis] * 255 / _WHITE).astype(np.uint8)
    labels = digits.target.astype(np.int64)
    order = np.random.RandomState(_SPLIT_SEED).permutation(len(labels))
    test, train = np.split(order, [facts.test_images])
    return Images(pixels[train], labels[train], pixels[test], labels[test], facts.class_names)
