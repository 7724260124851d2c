"""Labels in any ordinary form, turned into 0..k-1 and then into a model's outputs."""

import csv
import difflib
import json
import operator
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.data.dataset import ClassMap, Indices, ModelInput, numbered
from bench.errors import InputError

MAX_CLASSES = 10_000
_CLASSES_SHOWN = 5
_IMAGENET_CLASSES = 1000
_WORDNET_ID = re.compile(r"n\d{8}")
_MAP_SUFFIXES = (".json", ".txt", ".csv", ".tsv")
_MAP_ADVICE = (
    "Say which output each class is with --class-map: pairs such as cat=0,dog=1, or a file of "
    "the classes in the order of the outputs, one on each line."
)

Aliases = Sequence[Sequence[str]]


def as_vector(labels: NDArray[Any], where: str) -> NDArray[Any]:
    """One whole number or one name per image."""
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    elif labels.ndim == 2 and _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise InputError(
            f"{where} has shape {labels.shape}. It must hold one class per image: "
            "a vector, a column or one-hot rows."
        )
    if labels.dtype.kind == "U":
        return labels
    if labels.dtype.kind == "S":
        return np.strings.decode(labels, "utf-8", "replace")
    if not np.isfinite(labels).all():
        raise InputError(f"{where} contains NaN or infinity.")
    if len(fractions := labels[labels % 1 != 0]):
        raise InputError(f"{where} holds {fractions[0]:g}. Classes are whole numbers or names.")
    return labels.astype(np.int64)


def number_classes(
    train: NDArray[Any] | None, test: NDArray[Any], where: object
) -> tuple[Indices, Indices, tuple[str, ...]]:
    """Both splits' labels and the classes' names, in the sorted order of the training classes."""
    if train is None:
        classes, y_test = np.unique(test, return_inverse=True)
        return np.empty(0, np.int64), y_test.astype(np.int64), tuple(map(str, classes))
    if train.dtype.kind != test.dtype.kind:
        raise InputError(f"{where}: one split's labels are numbers and the other's are names.")
    classes, y_train = np.unique(train, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"{where}: the training images are all of one class; two are needed.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{where} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    if len(strangers := np.setdiff1d(test, classes)):
        raise InputError(
            f"{where}: the test images have classes that are absent from training: "
            f"{_some(strangers)}. The training classes are {_some(classes)}."
        )
    if len(classes) > 2 and classes[:2].tolist() == [-1, 0] and -1 not in test:
        raise InputError(
            f"{where}: only training images have the label -1, which usually marks an unlabelled "
            "image. Leave those out, or number the classes from 0."
        )
    y_test = np.searchsorted(classes, test)
    return y_train.astype(np.int64), y_test.astype(np.int64), tuple(map(str, classes))


def readable(name: str) -> str:
    """A file's name as text that can be saved: bytes that are not UTF-8 are written as \\xe9."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def whole_number(text: str) -> int | None:
    """pandas may write 3 as 3.0, and NumPy as 3.0e+00."""
    numeric = re.fullmatch(r"[-+]?\d{1,15}(\.\d*)?([eE]\+\d\d)?", text)
    return int(float(text)) if numeric and float(text).is_integer() else None


def read_table(
    path: Path, separators: str, fits: Callable[[list[str]], bool]
) -> dict[int, list[str]]:
    """The rows that are not empty, by line, split at the separator with which the most fit."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error

    def split(lines: list[str], separator: str) -> dict[int, list[str]]:
        rows, reader = {}, csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and not (cells[0].startswith("#") and not fits(cells)):
                    rows[reader.line_num] = cells
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
        return rows

    best = max(separators, key=lambda each: sum(map(fits, split(lines[:100], each).values())))
    return split(lines, best)


def read_class_map(given: Any, outputs: int) -> ClassMap:
    """From pairs or from the names of all outputs in order: in Python, as text, or in a file."""
    where = "--class-map"
    if isinstance(given, str) and "=" in given and not given.lower().endswith(_MAP_SUFFIXES):
        given = [pair.rpartition("=")[::2] for pair in given.split(",") if pair.strip()]
        if not all(name.strip() and target.strip() for name, target in given):
            raise InputError("--class-map needs a class and an output in each pair: cat=0,dog=1.")
    elif isinstance(given, str | os.PathLike):
        where = os.fspath(given)
        given = _read_map_file(Path(given).expanduser())
    if isinstance(given, Mapping):
        given = list(given.items())
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        if len(given) != outputs:
            raise InputError(
                f"{where} lists {len(given):,} classes, and the model has {outputs:,} outputs. "
                "List them all, in order and without a header, or give pairs such as cat=0."
            )
        given = [(name, output) for output, name in enumerate(given)]
    try:
        return tuple((_name(name), _output_or_name(target)) for name, target in given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{where} is neither pairs nor a list of names. {_MAP_ADVICE}") from error


def _read_map_file(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"The class map {path} does not exist. {_MAP_ADVICE}")
    if path.suffix.lower() == ".json":
        try:
            # As pairs, so that a class that is given twice is noticed.
            return json.loads(path.read_bytes(), object_pairs_hook=list)
        except ValueError as error:
            raise InputError(f"{path} is not JSON: {error}.") from error
    rows = list(read_table(path, "\t;=:,", lambda cells: len(cells) > 1).values())
    # A list of names may have commas too, between synonyms; a table may have a title.
    split = [cells for cells in rows if len(cells) > 1]
    with_number = [cells for cells in split if any(whole_number(c) is not None for c in cells)]
    is_table = path.suffix.lower() in (".csv", ".tsv") or 2 * len(with_number) >= len(rows)
    if split and (is_table or all(len(cells) == 2 for cells in rows)):
        if any(len(cells) > 2 for cells in split):
            raise InputError(f"{path} must have two columns: a class of the data, and its output.")
        return split
    return [", ".join(cells).removeprefix(f"{index} ") for index, cells in enumerate(rows)]


def _name(name: Any) -> str:
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return name.strip() if isinstance(name, str) else str(operator.index(name))


def _output_or_name(target: Any) -> int | str:
    if isinstance(target, list):  # the WordNet id and name of imagenet_class_index.json
        target = ", ".join(target)
    number = whole_number(name := _name(target))
    return name if number is None else number


def match_classes(
    classes: Sequence[str], model: ModelInput, class_map: ClassMap, *, has_all_classes: bool
) -> tuple[list[int], tuple[str, ...]]:
    """The model's output for each of the data's classes, and a name for each output."""
    # transformers calls classes without a name LABEL_0, LABEL_1 and so on.
    shown = tuple(names[0].removeprefix("LABEL_") for names in model.class_names)
    aliases: Aliases = () if shown == numbered(model.outputs) else model.class_names
    as_many = len(classes) == model.outputs
    class_map = _from_data_to_model(class_map, classes)
    if class_map or not (as_many and _in_models_order(classes, aliases, has_all_classes)):
        wanted = [str(dict(class_map).get(name, name)) for name in classes]
        if model.outputs == _IMAGENET_CLASSES and not all(map(_is_number, wanted)):
            aliases = _with_imagenet(aliases, wanted)
        outputs = _match(classes, model.outputs, aliases, class_map, has_all_classes)
    else:
        outputs = list(range(len(classes)))
    names = [each[0].split(",")[0] for each in aliases] or list(numbered(model.outputs))
    if not aliases:
        for name, output in (*class_map, *zip(classes, outputs, strict=True)):
            if isinstance(output, int) and 0 <= output < model.outputs and not _is_number(name):
                names[output] = name.split(",")[0]
    return outputs, tuple(names)


def _from_data_to_model(class_map: ClassMap, classes: Sequence[str]) -> ClassMap:
    """Turn round a map such as {0: "cat"}, if it is the data that has the names."""
    if any(map(_Names([[name] for name, _ in class_map]).find, classes)):
        return class_map
    turned = tuple((str(target), int(name)) for name, target in class_map if _is_number(name))
    return (
        turned if all(isinstance(target, str) for _, target in class_map) and turned else class_map
    )


def _in_models_order(classes: Sequence[str], aliases: Aliases, has_all_classes: bool) -> bool:
    """Whether a model that has as many classes, and no names, is sure to number them alike."""
    return not aliases and (has_all_classes or all(map(_WORDNET_ID.fullmatch, classes)))


def _match(
    classes: Sequence[str], outputs: int, aliases: Aliases, class_map: ClassMap, complete: bool
) -> list[int]:
    known = _Names(aliases)
    if class_map:
        return _mapped(classes, outputs, known, class_map)
    as_many = len(classes) == outputs
    if any(map(known.find, classes)):
        # Two of ImageNet's classes are called "crane": a full list tells them apart by position.
        return [
            index if as_many and index in known.find(name) else known.only(name)
            for index, name in enumerate(classes)
        ]
    if all(map(_is_number, classes)) and (as_many or not complete):
        return _as_outputs(classes, outputs)
    if as_many and not aliases:
        return list(range(outputs))
    if not aliases:
        problem = f"The model has {outputs:,} outputs and no names for them"
    else:
        problem = f"The model's {outputs:,} classes are {_some([each[0] for each in aliases])}"
    raise InputError(
        f"{problem}, and the data has {len(classes):,} classes: {_some(classes)}. {_MAP_ADVICE}"
    )


def _as_outputs(classes: Sequence[str], outputs: int) -> list[int]:
    numbers = [int(name) for name in classes]
    if strays := [number for number in numbers if not 0 <= number < outputs]:
        raise InputError(
            f"The data has the label {strays[-1]}, and the model's outputs are numbered from 0 to "
            f"{outputs - 1}. {_MAP_ADVICE}"
        )
    # ImageNet's own numbering is beyond doubt, and ImageNetV2's folders are named by it.
    if len(classes) == outputs != _IMAGENET_CLASSES and numbers != sorted(numbers):
        raise InputError(
            "The class folders are named by numbers, which may be the model's outputs, or may "
            f"have been sorted as text in training (0, 1, 10, 2) by ImageFolder. {_MAP_ADVICE}"
        )
    return numbers


def _mapped(
    classes: Sequence[str], outputs: int, known: "_Names", class_map: ClassMap
) -> list[int]:
    given = _Names([[name] for name, _ in class_map])
    if missing := [name for name in classes if not (given.find(name) or known.find(name))]:
        raise InputError(
            f"--class-map does not say which outputs these classes of the data are: "
            f"{_some(missing)}. It maps {_some([name for name, _ in class_map])}."
        )
    if not any(map(given.find, classes)):
        raise InputError(f"--class-map maps none of the data's classes: {_some(classes)}.")
    result = []
    for name in classes:
        targets = {class_map[index][1] for index in given.find(name)} or {name}
        if len(targets) > 1:
            raise InputError(f"--class-map gives '{name}' {_some(sorted(map(str, targets)))}.")
        target = targets.pop()
        if isinstance(target, int) and not 0 <= target < outputs:
            raise InputError(
                f"--class-map gives '{name}' the output {target}, and the model's outputs are "
                f"numbered from 0 to {outputs - 1}."
            )
        result.append(target if isinstance(target, int) else known.only(target))
    return result


class _Names:
    """Finds classes by name: as spelt, else in any case and spacing, else by a synonym."""

    def __init__(self, aliases: Aliases) -> None:
        self.exact, self.whole, self.synonyms = (defaultdict[str, set[int]](set) for _ in range(3))
        for index, names in enumerate(aliases):
            for name in names:
                self.exact[name].add(index)
                self.whole[_fold(name)].add(index)
                if wordnet_id := _WORDNET_ID.match(name):
                    self.whole[wordnet_id[0]].add(index)
                    name = name[wordnet_id.end() :]
                for synonym in name.split(","):
                    self.synonyms[_fold(synonym)].add(index)

    def find(self, name: str) -> list[int]:
        found = self.exact.get(name) or self.whole.get(_fold(name))
        if not found and (wordnet_id := _WORDNET_ID.match(name)):  # as in "n01440764 tench"
            found = self.whole.get(wordnet_id[0])
        return sorted(found or self.synonyms.get(_fold(name), set()))

    def only(self, name: str) -> int:
        if len(found := self.find(name)) == 1:
            return found[0]
        if found:
            problem = f"'{name}' names several of the model's outputs: {_some(found)}."
        elif close := difflib.get_close_matches(name, self.exact, n=1):
            problem = f"The model has no class '{name}'; the nearest name is '{close[0]}'."
        else:
            problem = f"The model has no class that is known as '{name}'."
        raise InputError(f"{problem} {_MAP_ADVICE}")


def _with_imagenet(aliases: Aliases, wanted: Sequence[str]) -> Aliases:
    """The names of 1,000 outputs, with ImageNet's where those are the classes in question."""
    known = _Names(aliases)
    if all(map(known.find, wanted)):
        return aliases
    imagenet = _imagenet_classes()
    if not aliases:
        return imagenet if any(map(_Names(imagenet).find, wanted)) else ()
    agreeing = sum(i in known.find(names[0].split(",")[0]) for i, names in enumerate(imagenet))
    if agreeing < 0.9 * _IMAGENET_CLASSES:  # lists differ in a few spellings
        return aliases
    return [(*own, *theirs) for own, theirs in zip(aliases, imagenet, strict=True)]


@cache
def _imagenet_classes() -> Aliases:
    try:
        with warnings.catch_warnings(action="ignore"):
            from timm.data.imagenet_info import ImageNetInfo
    except ImportError as error:
        raise InputError(
            "ImageNet's class names and WordNet ids come from timm: pip install timm. "
            f"Or else: {_MAP_ADVICE}"
        ) from error
    info = ImageNetInfo()
    return [(info.label_name_to_description(name), name) for name in info.label_names()]


def _fold(name: str) -> str:
    if _is_number(name):
        return str(int(name))
    return re.sub(r"[\s_'-]", "", unicodedata.normalize("NFC", name).casefold())


def _is_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def _is_one_hot(labels: NDArray[Any]) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _some(classes: Sequence[object] | NDArray[Any]) -> str:
    shown = ", ".join(f"'{name}'" for name in classes[:_CLASSES_SHOWN])
    rest = len(classes) - _CLASSES_SHOWN
    return f"{shown} and {rest:,} more" if rest > 0 else shown
