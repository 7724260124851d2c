"""Small files in each publisher's format, with torchvision's checksums set to match."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import scipy.io
from torchvision import datasets

from bench.data import downloads
from tests.bench.data.samples import as_image, make_arrays


def md5(content):
    return hashlib.md5(content).hexdigest()


def cifar(monkeypatch, kind, classes, label_key):
    arrays = make_arrays((3, 32, 32), classes, train=classes * 2, test=classes)
    meta = pickle.dumps({kind.meta["key"]: [f"class {label}" for label in range(classes)]})
    monkeypatch.setitem(kind.meta, "md5", md5(meta))
    members = {kind.meta["filename"]: meta}
    for split in ("train", "test"):
        batches = [name for name, _ in getattr(kind, f"{split}_list")]
        rows = np.split(arrays[f"x_{split}"].reshape(-1, 3072), len(batches))
        labels = np.split(arrays[f"y_{split}"], len(batches))
        for name, x, y in zip(batches, rows, labels, strict=True):
            members[name] = pickle.dumps({"data": x, label_key: y.tolist()})
        monkeypatch.setattr(kind, f"{split}_list", [[name, md5(members[name])] for name in batches])
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(f"{kind.base_folder}/{name}")
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    monkeypatch.setattr(kind, "tgz_md5", md5(packed.getvalue()))
    return arrays, {kind.filename: packed.getvalue()}


def svhn(monkeypatch):
    arrays, files = make_arrays((3, 32, 32), 10, train=20, test=10), {}
    for split in ("train", "test"):
        url, name, _ = datasets.SVHN.split_list[split]
        labels = np.where(arrays[f"y_{split}"] == 0, 10, arrays[f"y_{split}"]).astype(np.uint8)
        mat = io.BytesIO()
        pixels = arrays[f"x_{split}"].transpose(2, 3, 1, 0)
        scipy.io.savemat(mat, {"X": pixels, "y": labels[:, None]})
        files[name] = mat.getvalue()
        monkeypatch.setitem(datasets.SVHN.split_list, split, [url, name, md5(files[name])])
    return arrays, files


def fashion_mnist(monkeypatch):
    def idx(array):
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        return gzip.compress(header + array.astype(np.uint8).tobytes())

    arrays, files = make_arrays((1, 28, 28), 10, train=20, test=10), {}
    for split, prefix in (("train", "train"), ("test", "t10k")):
        files[f"{prefix}-images-idx3-ubyte.gz"] = idx(arrays[f"x_{split}"][:, 0])
        files[f"{prefix}-labels-idx1-ubyte.gz"] = idx(arrays[f"y_{split}"])
    resources = [(name, md5(content)) for name, content in files.items()]
    monkeypatch.setattr(datasets.FashionMNIST, "resources", resources)
    return arrays, files


def tiny_imagenet_zip(monkeypatch):
    """Flat shades, which JPEG keeps exactly. Every other file is grey, as some real ones are."""

    def jpeg(pixels):
        stream = io.BytesIO()
        as_image(pixels[:1] if pixels[0, 0, 0] % 2 else pixels).save(stream, "JPEG", quality=100)
        return stream.getvalue()

    arrays = {"y_train": np.arange(200, dtype=np.int64), "y_test": np.arange(12) * 37 % 200}
    for split in ("train", "test"):
        shades = arrays[f"y_{split}"].astype(np.uint8)
        arrays[f"x_{split}"] = np.tile(shades[:, None, None, None], (1, 3, 64, 64))
    members = {"test/images/test_0.JPEG": jpeg(arrays["x_test"][0]), "val/val_annotations.txt": ""}
    for label in reversed(arrays["y_train"]):
        members[f"train/n{label:08}/images/n{label:08}_0.JPEG"] = jpeg(arrays["x_train"][label])
        members[f"train/n{label:08}/n{label:08}_boxes.txt"] = ""
    for index, label in enumerate(arrays["y_test"]):
        members[f"val/images/val_{index}.JPEG"] = jpeg(arrays["x_test"][index])
        members["val/val_annotations.txt"] += f"val_{index}.JPEG\tn{label:08}\t0\t0\t63\t63\n"
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.mkdir("tiny-imagenet-200")
        for name, content in members.items():
            archive.writestr(f"tiny-imagenet-200/{name}", content)
    monkeypatch.setattr(downloads, "TINY_IMAGENET_MD5", md5(packed.getvalue()))
    return arrays, {"tiny-imagenet-200.zip": packed.getvalue()}


PUBLISHERS = {
    "cifar10": lambda monkeypatch: cifar(monkeypatch, datasets.CIFAR10, 10, "labels"),
    "cifar100": lambda monkeypatch: cifar(monkeypatch, datasets.CIFAR100, 100, "fine_labels"),
    "svhn": svhn,
    "fashion-mnist": fashion_mnist,
    "tiny-imagenet-200": tiny_imagenet_zip,
}
