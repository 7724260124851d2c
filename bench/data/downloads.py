"""The publishers' own files, which torchvision downloads, checks and reads."""

import gzip
import hashlib
import socket
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path

import numpy as np
from filelock import FileLock
from torchvision import datasets
from torchvision.datasets.utils import check_md5, download_url, extract_archive

from bench.data.dataset import Contents, Indices, Pixels
from bench.data.folders import TINY_IMAGENET
from bench.data.named import NotDownloadedError, catalogue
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

# Each file's address and MD5, by the place under the data folder where torchvision keeps it.
Downloads = Mapping[Path, tuple[str, str]]


def fetch(name: str, files: Downloads, root: Path, *, download: bool = True) -> list[Path]:
    """Return where each file lies, downloading those that are missing or damaged."""
    found = {place: _find(root, place, md5) for place, (_, md5) in files.items()}
    if missing := {root / place: files[place] for place in files if not found[place]}:
        if not download:
            raise NotDownloadedError
        _download(name, missing, root)
    return [path or root / place for place, path in found.items()]


def _find(root: Path, place: Path, md5: str) -> Path | None:
    for path in dict.fromkeys([root / place, root / place.name]):
        if path.is_file() and (_is_repacked(path) or check_md5(path, md5)):
            return path
    return None


def _is_repacked(path: Path) -> bool:
    """Whether a file holds the right data although its MD5 is not the publisher's."""
    if path.name not in _FASHION_CONTENT_MD5:
        return path.stem == TINY_IMAGENET and zipfile.is_zipfile(path)
    try:
        content = gzip.decompress(path.read_bytes())
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
    digest = hashlib.md5(content, usedforsecurity=False).hexdigest()
    return digest == _FASHION_CONTENT_MD5[path.name]


def _download(name: str, files: Downloads, root: Path) -> None:
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENCE_SECONDS)  # torchvision would wait for ever
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"):
            for path, (url, md5) in files.items():
                download_url(url, path.parent, path.name, md5)  # unless the file is right by now
    except (OSError, HTTPException, RuntimeError) as error:
        # RuntimeError is torchvision's "File not found or corrupted".
        cause = "the server sent another file" if isinstance(error, RuntimeError) else error
        raise BenchError(
            f"Could not download {name}: {cause}. Fetch it by hand, replacing any file that is "
            "there, and run again:"
            + "".join(f"\n  save {url} as {path}" for path, (url, _) in files.items())
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)


def find_tiny_imagenet(root: Path, *, download: bool) -> Path:
    place = Path(f"{TINY_IMAGENET}.zip")
    # The zip is preferred: unlike a folder, it cannot be half unpacked.
    if (root / TINY_IMAGENET).is_dir() and not _find(root, place, TINY_IMAGENET_MD5):
        return root / TINY_IMAGENET
    files = {place: (TINY_IMAGENET_URL, TINY_IMAGENET_MD5)}
    return fetch(TINY_IMAGENET, files, root, download=download)[0]


def read_native(name: str, root: Path, *, download: bool) -> Contents:
    """Read CIFAR, SVHN or Fashion-MNIST, unpacked or in their archives.

    Archives are unpacked into a temporary folder, so `root` may be read-only.
    """
    try:
        return _read(name, root)
    except (RuntimeError, AssertionError, ValueError):  # torchvision on missing or cut files
        files = _files(name)
    paths = fetch(name, files, root, download=download)
    if name == "svhn":  # its files are not packed
        return _read(name, root)
    with tempfile.TemporaryDirectory() as scratch:
        for place, path in zip(files, paths, strict=True):
            (folder := scratch / place.parent).mkdir(parents=True, exist_ok=True)
            extract_archive(path, folder)
        return _read(name, Path(scratch))


def _files(name: str) -> Downloads:
    if cifar := _CIFAR.get(name):
        return {Path(cifar.filename): (cifar.url, cifar.tgz_md5)}
    if name == "svhn":
        splits = (datasets.SVHN.split_list[split] for split in ("train", "test"))
        return {Path(file): (url, md5) for url, file, md5 in splits}
    mirror, resources = datasets.FashionMNIST.mirrors[0], datasets.FashionMNIST.resources
    return {Path("FashionMNIST/raw", file): (mirror + file, md5) for file, md5 in resources}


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
