"""Tiny-ImageNet's own layout, as a folder or still in its zip."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from bench.data.downloads import Archive, fetch
from bench.data.folders import images_under
from bench.data.image_files import Example, File, is_image, read_examples
from bench.data.records import Images, Size
from bench.errors import InputError

NAME = "tiny-imagenet-200"
URL = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
_ANNOTATIONS = "val/val_annotations.txt"


def has_layout(path: Path) -> bool:
    return path.suffix.lower() == ".zip" or (path / _ANNOTATIONS).is_file()


def locate(root: Path, *, download: bool) -> Path | None:
    archive = Archive(URL, Path(f"{NAME}.zip"), MD5, also_accept=zipfile.is_zipfile)
    # The zip first: unlike a folder, it cannot be half unpacked.
    if found := archive.find(root):
        return found
    if (root / NAME).is_dir():
        return root / NAME
    return fetch(NAME, [archive], root)[0] if download else None


def read_tiny_imagenet(path: Path, size: Size | None) -> Images:
    if path.is_dir():
        files = (*images_under(path / "train"), *images_under(path / "val"))
        return _read(path, (file.relative_to(path).as_posix() for file in files), size, path)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            if f"{NAME}/{_ANNOTATIONS}" not in members:
                raise InputError(f"{path} is not Tiny-ImageNet's zip. Unpack it; give the folder.")
            inside = (member.removeprefix(f"{NAME}/") for member in members)
            return _read(zipfile.Path(archive, f"{NAME}/"), inside, size, path)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Get it again.") from error


def _read(root: File, members: Iterable[str], size: Size | None, where: Path) -> Images:
    train = []
    # By name alone, as many people sort val/images/ into class folders.
    val_files: dict[str, File] = {}
    for member in map(PurePosixPath, sorted(members)):
        if is_image(member.name) and member.parts[0] == "train":
            train.append(Example(root / str(member), member.parts[1]))
        elif is_image(member.name) and member.parts[0] == "val":
            val_files[member.name] = root / str(member)
    annotations = root / _ANNOTATIONS
    test = []
    for line in annotations.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        match line.split():
            case [name, class_name, *_] if name in val_files:
                test.append(Example(val_files.pop(name), class_name))
    if val_files:
        raise InputError(f"{annotations} has no line for {min(val_files)}.")
    return read_examples(train, test, size, where)
