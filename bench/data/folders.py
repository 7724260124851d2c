"""Image folders: train/<class>/, with test/<class>/ or val/<class>/."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from bench.config import names
from bench.data.image_files import Example, is_hidden, is_image, read_examples
from bench.data.records import Images, Size
from bench.errors import InputError

_TRAIN_FOLDERS = ("train", "training")
_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")


def read_folders(root: Path, size: Size | None) -> Images:
    train_classes = _class_folders(_split_folder(root, _TRAIN_FOLDERS))
    test_classes = _class_folders(_split_folder(root, _TEST_FOLDERS))
    train: list[Example] = []
    for name, folder in train_classes.items():
        if not (files := sorted(images_under(folder))):
            raise InputError(f"The class folder {folder} is empty. Add images, or remove it.")
        train += [Example(file, name) for file in files]
    test: list[Example] = []
    for name, folder in test_classes.items():
        spelling = name if name in train_classes else names.find(name, train_classes) or name
        test += [Example(file, spelling) for file in sorted(images_under(folder))]
    return read_examples(train, test, size, root)


def images_under(root: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        subfolders[:] = [name for name in subfolders if not is_hidden(name)]
        yield from (Path(folder, name) for name in files if is_image(name))


def _split_folder(root: Path, spellings: tuple[str, ...]) -> Path:
    present = [folder.name for folder in _subfolders(root)]
    found = [root / name for wanted in spellings if (name := names.find(wanted, present))]
    if not found:
        raise InputError(
            f"{root} has no {spellings[0]}/ folder. Images belong in train/<class>/, "
            "and in test/<class>/ or val/<class>/. For a named dataset's files, give --data-dir."
        )
    # Competitions ship an unlabelled test/ beside a labelled val/.
    return next((folder for folder in found if _subfolders(folder)), found[0])


def _class_folders(split: Path) -> dict[str, Path]:
    if stray := next((path for path in split.iterdir() if is_image(path.name)), None):
        raise InputError(f"{stray} has no class. Move it into {split / '<class>'}.")
    # macOS and Linux spell an accented letter with different code points.
    folders = {unicodedata.normalize("NFC", folder.name): folder for folder in _subfolders(split)}
    return dict(sorted(folders.items()))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))


def _raise(error: OSError) -> NoReturn:
    raise error
