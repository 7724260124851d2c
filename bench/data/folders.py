"""Lists of labelled image files: class folders, a CSV file, and Tiny-ImageNet's own layout."""

import os
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np

from bench.config import names
from bench.data.dataset import Contents, File
from bench.data.images import is_hidden, is_image
from bench.data.labels import number_classes, read_table, whole_number
from bench.errors import InputError

TINY_IMAGENET = "tiny-imagenet-200"
TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_LABEL_COLUMNS = ("label", "labels", "class", "class_name", "class_id", "target", "category", "y")
_PATH_COLUMNS = ("path", "file", "filepath", "filename", "image", "image_path")
_SPLIT_COLUMNS = ("split", "set", "subset", "dataset", "partition")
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
    contents = listed([(folder, name) for name, folder in train_classes.items()], examples, root)
    return replace(contents, x_train=[], y_train=contents.y_train[:0])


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


def list_table(path: Path, *, test_only: bool) -> Contents:
    """Rows of an image's path and its label, and maybe its split, with or without a header."""
    rows = read_table(
        path, "\t;,| ", lambda cells: len(cells) > 1 and any(map(_names_image, cells))
    )
    body = [number for number, cells in rows.items() if any(map(_names_image, cells))]
    if not body:
        raise InputError(
            f"{path} has no row of an image's path and its label, such as 'cats/1.jpg,cat'. "
            "A path needs its suffix."
        )
    above = [cells for number, cells in rows.items() if number < body[0] and len(cells) > 1]
    table = {number: cells for number, cells in rows.items() if number >= body[0]}
    file_column, label_column, split_column = _columns(above[-1] if above else [], table, path)
    splits: dict[str, list[tuple[Path, str]]] = {}
    seen: dict[Path, int] = {}
    for number, cells in table.items():
        where = f"{path}, line {number}"
        cell = dict(enumerate(cells))
        if not _names_image(typed := cell.get(file_column, "").replace("\\", "/")):
            raise InputError(f"{where}: '{typed}' is not the path of an image.")
        file = path.parent / typed
        if not file.is_file():
            raise InputError(f"{where}: there is no {file}. Paths start from the CSV's own folder.")
        if seen.setdefault(file, number) != number:
            raise InputError(
                f"{where}: {typed} is also on line {seen[file]}. List each image once."
            )
        split = "test" if split_column is None else cell.get(split_column, "").lower()
        if split not in (*TRAIN_NAMES, *TEST_NAMES):
            raise InputError(f"{where}: the split is '{split}', and not train, test or val.")
        if not (label := cell.get(label_column)):
            raise InputError(f"{where}: {typed} has no label.")
        splits.setdefault(split, []).append((file, label))
    labels = {label: whole_number(label) for rows in splits.values() for _, label in rows}
    if None in labels.values() and (numbers := [n for n in labels if labels[n] is not None]):
        if len(numbers) > len(labels) / 2:
            stray = next(label for label in labels if labels[label] is None)
            raise InputError(
                f"{path}: the label '{stray}' is not a whole number, as the others are."
            )
        labels = dict.fromkeys(labels)
    train, test = (
        [(file, label if (n := labels[label]) is None else n) for file, label in examples]
        for spellings in (TRAIN_NAMES, TEST_NAMES)
        for examples in [next((splits[name] for name in spellings if name in splits), [])]
    )
    contents = listed(train or None, test, path)
    return replace(contents, x_train=[], y_train=contents.y_train[:0]) if test_only else contents


def _names_image(cell: str) -> bool:
    return is_image(PureWindowsPath(cell).name)  # which splits at either slash


def _columns(
    header: list[str], table: Mapping[int, list[str]], path: Path
) -> tuple[int, int, int | None]:
    """Which hold the paths, the labels and the splits."""

    def column(candidates: Sequence[int], titles: Sequence[str], what: str) -> int:
        found = [i for i in candidates if i < len(header) and names.find(header[i], titles)]
        if len(chosen := found or candidates) != 1:
            raise InputError(
                f"{path}: it is unclear which column holds the {what}. Give just one of them a "
                f"header such as '{titles[0]}'. The first row is: {', '.join(header or first)}."
            )
        return chosen[0]

    first = next(iter(table.values()))
    width = max(len(header), len(first))
    if number := next((n for n, cells in table.items() if len(cells) > width), None):
        raise InputError(
            f"{path}, line {number} has over {width} cells. Quote any that holds a separator."
        )
    file = column([i for i, cell in enumerate(first) if _names_image(cell)], _PATH_COLUMNS, "paths")
    # A column without a title is pandas' index, or is empty.
    others = [i for i in range(width) if i != file and any((header or first)[i : i + 1])]
    titled = (i for i in others if header and names.find(header[i], _SPLIT_COLUMNS))
    split = next(
        (i for i in titled if "".join(first[i : i + 1]).lower() in (*TRAIN_NAMES, *TEST_NAMES)),
        None,
    )
    return file, column([i for i in others if i != split], _LABEL_COLUMNS, "labels"), split


def listed(train: Sequence[Example] | None, test: Sequence[Example], where: Path) -> Contents:
    for split, examples in (("training", train), ("test", test)):
        if examples is not None and not examples:
            raise InputError(f"{where}: the {split} split is empty.")
    y_train, y_test, class_names = number_classes(
        np.array([label for _, label in train]) if train else None,
        np.array([label for _, label in test]),
        where,
    )
    x_train, x_test = ([file for file, _ in examples] for examples in (train or (), test))
    return Contents(x_train, y_train, x_test, y_test, class_names, bool(train))


def _split_folders(root: Path) -> tuple[Path | None, Path]:
    """The folders that hold the training classes, if there are any, and the test classes."""
    present = [path.name for path in root.iterdir() if path.is_dir() or path.is_symlink()]
    train, test = (
        [root / name for wanted in spellings if (name := names.find(wanted, present))]
        for spellings in (TRAIN_NAMES, TEST_NAMES)
    )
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
    # macOS and Linux spell an accented letter with different code points.
    folders = {unicodedata.normalize("NFC", folder.name): folder for folder in _subfolders(split)}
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
    """In sorted order, through links."""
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
