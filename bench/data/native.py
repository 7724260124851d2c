"""CIFAR, SVHN and Fashion-MNIST in their publishers' formats, read by torchvision."""

import gzip
import hashlib
import tempfile
import zlib
from pathlib import Path

import numpy as np
from torchvision import datasets
from torchvision.datasets.utils import extract_archive

from bench.data.defaults import catalogue
from bench.data.downloads import Archive, fetch
from bench.data.records import Images, Indices, Pixels

_CIFAR = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}

# Of the unpacked files. Debian compresses them anew, and MNIST's have the same names and sizes.
_FASHION_CONTENT_MD5 = {
    "t10k-images-idx3-ubyte.gz": "8181f5470baa50b63fa0f6fddb340f0a",
    "t10k-labels-idx1-ubyte.gz": "15d484375f8d13e6eb1aabb0c3f46965",
    "train-images-idx3-ubyte.gz": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
    "train-labels-idx1-ubyte.gz": "9018921c3c673c538a1fc5bad174d6f9",
}


def read_native(name: str, root: Path, *, download: bool) -> Images | None:
    """Read what torchvision has unpacked in `root`, or else the archives. None if neither is there.

    Archives are unpacked into a temporary folder, so `root` may be read-only and never holds
    half a file.
    """
    try:
        return _read(name, root)
    except (RuntimeError, AssertionError, ValueError):  # torchvision on missing or cut files
        pass
    archives = _archives(name)
    paths = [path for archive in archives if (path := archive.find(root))]
    if len(paths) < len(archives):
        if not download:
            return None
        paths = fetch(name, archives, root)
    if name == "svhn":  # its files are not packed
        return _read(name, root)
    with tempfile.TemporaryDirectory() as scratch:
        for archive, path in zip(archives, paths, strict=True):
            folder = scratch / archive.place.parent
            folder.mkdir(parents=True, exist_ok=True)
            extract_archive(path, folder)
        return _read(name, Path(scratch))


def _archives(name: str) -> list[Archive]:
    if name in _CIFAR:
        cifar = _CIFAR[name]
        return [Archive(cifar.url, Path(cifar.filename), cifar.tgz_md5)]
    if name == "svhn":
        splits = (datasets.SVHN.split_list[split] for split in ("train", "test"))
        return [Archive(url, Path(file), md5) for url, file, md5 in splits]
    mirror = datasets.FashionMNIST.mirrors[0]
    return [
        Archive(mirror + file, Path("FashionMNIST/raw", file), md5, also_accept=_holds_fashion)
        for file, md5 in datasets.FashionMNIST.resources
    ]


def _read(name: str, root: Path) -> Images:
    train, test = _read_split(name, root, train=True), _read_split(name, root, train=False)
    return Images(*train, *test, catalogue()[name].class_names)


def _read_split(name: str, root: Path, *, train: bool) -> tuple[Pixels, Indices]:
    if name in _CIFAR:
        split = _CIFAR[name](root, train=train)
        pixels, labels = split.data.transpose(0, 3, 1, 2), split.targets
    elif name == "svhn":
        split = datasets.SVHN(root, split="train" if train else "test")
        pixels, labels = split.data, split.labels
    else:
        split = datasets.FashionMNIST(root, train=train)
        pixels, labels = split.data.unsqueeze(1).numpy(), split.targets.numpy()
    return np.ascontiguousarray(pixels), np.asarray(labels, np.int64)


def _holds_fashion(path: Path) -> bool:
    try:
        content = gzip.decompress(path.read_bytes())
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
    return (
        hashlib.md5(content, usedforsecurity=False).hexdigest() == _FASHION_CONTENT_MD5[path.name]
    )
