"""Lists of labelled image files: class folders, and Tiny-ImageNet's own layout."""

import os
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from bench.config import names
from bench.data.dataset import Contents, File
from bench.data.images import is_hidden, is_image
from bench.data.labels import number_classes, refuse_respellings
from bench.errors import InputError

TINY_IMAGENET = "tiny-imagenet-200"
# The split that each spelling stands for. Test images are preferred to validation images.
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}
_ANNOTATIONS = "val/val_annotations.txt"

Example = tuple[File, str | int]  # an image and its class


def list_folder(root: Path, *, test_only: bool) -> Contents:
    if (root / _ANNOTATIONS).is_file():
        files = (*_images_under(root / "train"), *_images_under(root / "val"))
        return _tiny_imagenet(root, (file.relative_to(root).as_posix() for file in files), root)
    train, test = _split_folders(root)
    test_classes = _class_folders(test)
    if train is None:
        return listed(None, _examples(test_classes), root)
    train_classes = _class_folders(train)
    examples: list[Example] = []
    for name, folder in test_classes.items():
        spelling = name if name in train_classes else names.find(name, train_classes) or name
        examples += [(file, spelling) for file in _images_under(folder)]
    if not test_only:
        return listed(_examples(train_classes), examples, root)
    # The training folders say what the classes are, and need not be walked.
    one_each = [(folder, name) for name, folder in train_classes.items()]
    return listed(one_each, examples, root, test_only=True)


def list_zip(path: Path) -> Contents:
    try:
        archive = zipfile.ZipFile(path)  # It stays open for as long as its files are held.
        members = archive.namelist()
        if f"{TINY_IMAGENET}/{_ANNOTATIONS}" not in members:
            raise InputError(f"{path} is not Tiny-ImageNet's zip. Unpack it; give the folder.")
        inside = (member.removeprefix(f"{TINY_IMAGENET}/") for member in members)
        return _tiny_imagenet(zipfile.Path(archive, f"{TINY_IMAGENET}/"), inside, path)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Get it again.") from error


def listed(
    train: Sequence[Example] | None,
    test: Sequence[Example],
    where: Path,
    *,
    test_only: bool = False,
) -> Contents:
    """Number the examples' classes. With `test_only`, the training examples only name classes."""
    for split, examples in (("training", train), ("test", test)):
        if examples is not None and not examples:
            raise InputError(f"{where}: the {split} split is empty.")
    y_train, y_test, class_names = number_classes(
        np.array([label for _, label in train]) if train else None,
        np.array([label for _, label in test]),
        where,
    )
    x_train = [file for file, _ in train] if train and not test_only else []
    x_test = [file for file, _ in test]
    return Contents(x_train, y_train[: len(x_train)], x_test, y_test, class_names, bool(train))


def _split_folders(root: Path) -> tuple[Path | None, Path]:
    """Find the folders that hold the training classes, if there are any, and the test classes."""
    present = [path.name for path in root.iterdir() if path.is_dir() or path.is_symlink()]
    found = {root / name: SPLITS[each] for each in SPLITS if (name := names.find(each, present))}
    train = [folder for folder, split in found.items() if split == "train"]
    test = [folder for folder in found if folder not in train]
    others = [n for n in present if not is_hidden(n) and root / n not in (*train, *test)]
    # Classes too can be called "train" or "valid", and those hold images, not folders.
    filled = [folder for folder in (*train, *test) if _subfolders(folder)]
    if not filled and (others or not (train or test)):
        return None, root
    if not test:
        raise InputError(
            f"{root} has no test/ folder. Images belong in train/<class>/, and in test/<class>/ "
            f"or val/<class>/. To evaluate a model on the training images, give {train[0]}."
        )
    # Competitions ship an unlabelled test/ beside a labelled val/.
    test_folder = min(test, key=lambda folder: folder not in filled)
    train_folder = min(train, key=lambda folder: folder not in filled, default=None)
    if not train and any(any(_images_under(root / n)) for n in others if (root / n).is_dir()):
        raise InputError(
            f"{test_folder} may be a split or a class, as other folders of images lie beside it. "
            "If it is the split, give it as the dataset; if it is a class, rename it."
        )
    return train_folder, test_folder


def _class_folders(split: Path) -> dict[str, Path]:
    if stray := next((entry for entry in _entries(split) if is_image(entry.name)), None):
        raise InputError(
            f"{stray.path} has no class. Move it into {split / '<class>'}, or give a CSV file of "
            "paths and labels as the dataset."
        )
    subfolders = _subfolders(split)
    refuse_respellings([folder.name for folder in subfolders], split)
    # macOS and Linux spell an accented letter with different code points.
    folders = {unicodedata.normalize("NFC", folder.name): folder for folder in subfolders}
    return dict(sorted(folders.items()))


def _examples(classes: Mapping[str, Path]) -> list[Example]:
    examples: list[Example] = []
    for name, folder in classes.items():
        if not (files := list(_images_under(folder))):
            raise InputError(
                f"The class folder {folder} is empty of images. Add some, or remove it. "
                "For a named dataset's own files, give --data-dir."
            )
        examples += [(file, name) for file in files]
    return examples


def _images_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """List a folder's images at any depth, in sorted order and through links."""
    real = folder.resolve()
    if any(earlier.is_relative_to(real) for earlier in above):
        raise InputError(f"{folder} is a link back to {real}, which makes a loop. Remove the link.")
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _images_under(folder / entry.name, (*above, real))
        elif is_image(entry.name):
            yield folder / entry.name


def _subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _entries(folder) if entry.is_dir()]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    _refuse_dangling(folder)
    entries = [entry for entry in os.scandir(folder) if not is_hidden(entry.name)]
    for entry in entries:
        if entry.is_symlink():
            _refuse_dangling(folder / entry.name)
    return sorted(entries, key=lambda entry: entry.name)


def _refuse_dangling(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise InputError(
            f"Cannot read {path}: it is a link to {path.readlink()}, which is missing."
        )


def _tiny_imagenet(root: File, members: Iterable[str], where: Path) -> Contents:
    train: list[Example] = []
    # By name alone, as many people sort val/images/ into class folders.
    val_files: dict[str, File] = {}
    for member in map(PurePosixPath, sorted(members)):
        if is_image(member.name) and member.parts[0] == "train":
            train.append((root / str(member), member.parts[1]))
        elif is_image(member.name) and member.parts[0] == "val":
            val_files[member.name] = root / str(member)
    annotations = root / _ANNOTATIONS
    test: list[Example] = []
    for line in annotations.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        match line.split():
            case [name, class_name, *_] if name in val_files:
                test.append((val_files.pop(name), class_name))
    if val_files:
        raise InputError(f"{annotations} has no line for {min(val_files)}.")
    return listed(train, test, where)
