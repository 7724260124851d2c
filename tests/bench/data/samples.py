"""Small datasets, and ways to save them."""

import numpy as np
from PIL import Image


def make_arrays(shape=(3, 6, 10), classes=3, train=12, test=6):
    """Random uint8 N×C×H×W images, sorted by class as image folders are."""
    random = np.random.default_rng(0)
    arrays = {}
    for split, count in (("train", train), ("test", test)):
        arrays[f"x_{split}"] = random.integers(256, size=(count, *shape), dtype=np.uint8)
        arrays[f"y_{split}"] = np.sort(np.arange(count, dtype=np.int64) % classes)
    return arrays


def save_npz(path, arrays, images=np.asarray, labels=np.asarray):
    path.parent.mkdir(parents=True, exist_ok=True)
    saved = {key: (images if key[0] == "x" else labels)(array) for key, array in arrays.items()}
    np.savez(path, **saved)
    return path


def as_image(pixels):
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def save_folders(root, arrays, classes="abc", test="test", suffix=".png", change=lambda x: x):
    for split, folder in (("train", "train"), ("test", test)):
        for index, label in enumerate(arrays[f"y_{split}"]):
            path = root / folder / classes[label] / f"{index:03}{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            change(as_image(arrays[f"x_{split}"][index])).save(path)
    return root


def assert_holds(dataset, arrays):
    for key, expected in arrays.items():
        array = getattr(dataset, key)
        np.testing.assert_array_equal(array, expected, strict=True)
        assert array.strides == np.empty(array.shape, array.dtype).strides
        assert array.flags.writeable
