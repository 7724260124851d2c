"""The publishers' own files: downloaded whole or not at all, and read by torchvision."""

import gzip
import hashlib
import socket
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import numpy as np
from filelock import FileLock
from torchvision import datasets
from torchvision.datasets.utils import check_md5, download_url, extract_archive

from bench.data.dataset import Contents, Indices, Pixels
from bench.data.folders import TINY_IMAGENET
from bench.data.named import catalogue
from bench.errors import BenchError

TINY_IMAGENET_URL = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
TINY_IMAGENET_MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
_SILENCE_SECONDS = 60
_CIFAR = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}

# Of the unpacked files. Debian compresses them anew, and MNIST's have the same names and sizes.
_FASHION_CONTENT_MD5 = {
    "t10k-images-idx3-ubyte.gz": "8181f5470baa50b63fa0f6fddb340f0a",
    "t10k-labels-idx1-ubyte.gz": "15d484375f8d13e6eb1aabb0c3f46965",
    "train-images-idx3-ubyte.gz": "f4a8712d7a061bf5bd6d2ca38dc4d50a",
    "train-labels-idx1-ubyte.gz": "9018921c3c673c538a1fc5bad174d6f9",
}


@dataclass(frozen=True)
class Archive:
    url: str
    place: Path  # under the data folder, where torchvision would keep it
    md5: str
    also_accept: Callable[[Path], bool] | None = None  # a local copy that was packed again

    def find(self, root: Path) -> Path | None:
        places = dict.fromkeys([root / self.place, root / self.place.name])
        return next((path for path in places if path.is_file() and self._accepts(path)), None)

    def _accepts(self, path: Path) -> bool:
        if self.also_accept and self.also_accept(path):
            return True
        return bool(check_md5(path, self.md5))


def fetch(name: str, archives: Sequence[Archive], root: Path) -> list[Path]:
    """Return where each archive lies, downloading those that are missing or damaged."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"):
            return [archive.find(root) or _download(archive, root) for archive in archives]
    except (OSError, HTTPException, RuntimeError) as error:
        # RuntimeError is torchvision's "File not found or corrupted".
        cause = "the server sent another file" if isinstance(error, RuntimeError) else error
        steps = [_advice(archive, root) for archive in archives if not archive.find(root)]
        raise BenchError(
            f"Could not download {name}: {cause}. Fetch it by hand and run again:\n"
            + "\n".join(steps)
        ) from error


def _download(archive: Archive, root: Path) -> Path:
    path = root / archive.place
    # One fixed name, so that what a killed download left is overwritten.
    partial = path.with_name(f".{path.name}.partial")
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENCE_SECONDS)  # torchvision would wait for ever
    try:
        download_url(archive.url, partial.parent, partial.name, archive.md5)
        return partial.replace(path)
    finally:
        socket.setdefaulttimeout(timeout)
        partial.unlink(missing_ok=True)


def _advice(archive: Archive, root: Path) -> str:
    path = root / archive.place
    note = " (the file there is truncated, or is another file)" if path.exists() else ""
    return f"  save {archive.url} as {path}{note}"


def find_tiny_imagenet(root: Path, *, download: bool) -> Path | None:
    place = Path(f"{TINY_IMAGENET}.zip")
    archive = Archive(TINY_IMAGENET_URL, place, TINY_IMAGENET_MD5, also_accept=zipfile.is_zipfile)
    # The zip first: unlike a folder, it cannot be half unpacked.
    if found := archive.find(root):
        return found
    if (root / TINY_IMAGENET).is_dir():
        return root / TINY_IMAGENET
    return fetch(TINY_IMAGENET, [archive], root)[0] if download else None


def read_native(name: str, root: Path, *, download: bool) -> Contents | None:
    """CIFAR, SVHN or Fashion-MNIST, unpacked or in their archives. None if neither is there.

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


def _read(name: str, root: Path) -> Contents:
    train, test = _read_split(name, root, train=True), _read_split(name, root, train=False)
    return Contents(*train, *test, catalogue()[name].class_names)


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
