"""Matching the classes of the data to a model's outputs."""

import difflib
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from bench.data.class_maps import MAP_ADVICE
from bench.data.dataset import ClassMap, Dataset, ModelInput, numbered
from bench.data.labels import is_number, some
from bench.errors import InputError

_IMAGENET_CLASSES = 1000
_WORDNET_ID = re.compile(r"n\d{8}")

Aliases = Sequence[Sequence[str]]  # for each output, the names that it goes by


def match_classes(
    dataset: Dataset, model: ModelInput, class_map: ClassMap
) -> tuple[list[int], tuple[str, ...]]:
    """Return the model's output for each of the data's classes, and a name for each output."""
    classes = dataset.facts.class_names
    class_map = _classes_first(class_map, classes)
    aliases = _output_names(dataset, model, class_map)
    known = _Names(aliases)
    if class_map:
        outputs = _mapped(classes, model.outputs, known, class_map)
    elif any(map(known.find, classes)) and not _yields_outputs(dataset, model.outputs, known):
        # Two of ImageNet's classes are called "crane": a full list tells them apart by position.
        outputs = [
            index
            if len(classes) == model.outputs and index in known.find(name)
            else known.only(name)
            for index, name in enumerate(classes)
        ]
    else:
        outputs = _without_names(dataset, model.outputs, aliases)
    names = [each[0].split(",")[0] for each in aliases] or list(numbered(model.outputs))
    if not aliases:
        for name, output in (*class_map, *zip(classes, outputs, strict=True)):
            if isinstance(output, int) and 0 <= output < model.outputs and not is_number(name):
                names[output] = name.split(",")[0]
    return outputs, tuple(names)


def _classes_first(class_map: ClassMap, classes: Sequence[str]) -> ClassMap:
    """Turn round a model's list of names, {0: "cat"}, whose numbers are no classes of the data."""
    turned = tuple((to, int(n)) for n, to in class_map if is_number(n) and isinstance(to, str))
    maps_a_class = any(map(_Names([[name] for name, _ in class_map]).find, classes))
    return turned if turned and not maps_a_class else class_map


def _output_names(dataset: Dataset, model: ModelInput, class_map: ClassMap) -> Aliases:
    """Return the names to match by: the model's own, with ImageNet's where those may apply."""
    classes, aliases = dataset.facts.class_names, model.class_names
    shown = tuple(names[0] for names in aliases)
    # transformers calls classes without a name LABEL_0, LABEL_1 and so on.
    placeholders = tuple(name.removeprefix("LABEL_") for name in shown) == numbered(model.outputs)
    if placeholders and not set(classes) <= set(shown):
        aliases = ()
    if len(classes) == model.outputs:
        stated = dataset.yielded_labels is not None or dataset.has_all_classes
        order_is_known = stated or all(map(_WORDNET_ID.fullmatch, classes))
    else:
        order_is_known = _has_chosen_labels(dataset)
    wanted = [str(dict(class_map).get(name, name)) for name in classes]
    needs_names = (class_map or aliases or not order_is_known) and not all(map(is_number, wanted))
    if model.outputs == _IMAGENET_CLASSES and needs_names:
        return _with_imagenet(aliases, wanted)
    return aliases


def _has_chosen_labels(dataset: Dataset) -> bool:
    """Whether a torch dataset does more than count its classes from 0."""
    labels = dataset.yielded_labels
    return labels is not None and labels != tuple(range(len(labels)))


def _yields_outputs(dataset: Dataset, outputs: int, known: "_Names") -> bool:
    """Whether a torch dataset's bare labels are outputs, where the model's names are numbers."""
    classes, labels = dataset.facts.class_names, dataset.yielded_labels or ()
    if classes != tuple(str(label) for label in labels if 0 <= label < outputs):
        return False
    by_name = list(map(known.find, classes))
    if all(by_name) and by_name != [[label] for label in labels]:
        raise InputError(
            f"The dataset's labels ({some(classes)}) may be the model's outputs, or the names of "
            f"other outputs ({some([found[0] for found in by_name])}). {MAP_ADVICE}"
        )
    return True


def _without_names(dataset: Dataset, outputs: int, aliases: Aliases) -> list[int]:
    """Find the outputs where the model knows none of the classes by name."""
    classes, labels = dataset.facts.class_names, dataset.yielded_labels
    numeric, as_many = all(map(is_number, classes)), len(classes) == outputs
    counted = numeric and [int(name) for name in classes] == list(range(len(classes)))
    if labels is not None and (numeric or not aliases or _has_chosen_labels(dataset)):
        # ImageFolder counts the folders that it finds, so a missing one shifts its labels.
        by_position = not _has_chosen_labels(dataset) and list(classes) == sorted(classes)
        if by_position and len(classes) < outputs and not counted:
            raise InputError(
                f"The dataset numbers its {len(classes):,} classes from 0 in sorted order "
                f"({some(classes)}), and the model has {outputs:,} outputs, so that its labels "
                f"may not be the model's. {MAP_ADVICE}"
            )
        _refuse_strays([labels[index] for index in set(dataset.y_test.tolist())], outputs)
        return list(labels)
    if numeric and as_many:
        return _in_order(dataset, [int(name) for name in classes])
    if numeric and not (counted and dataset.has_all_classes):
        _refuse_strays(numbers := [int(name) for name in classes], outputs)
        return numbers
    if as_many and not aliases:
        return list(range(outputs))
    if not aliases:
        problem = f"The model has {outputs:,} outputs and no names for them"
    else:
        problem = f"The model's {outputs:,} classes are {some([each[0] for each in aliases])}"
    raise InputError(
        f"{problem}, and the data has {len(classes):,} classes: {some(classes)}. {MAP_ADVICE}"
    )


def _in_order(dataset: Dataset, numbers: list[int]) -> list[int]:
    """Match as many numbered classes as there are outputs, such as 1 to 5, or 3 and 8."""
    if numbers == sorted(numbers):
        return list(range(len(numbers)))
    # ImageNetV2 has only test folders, which are named by ImageNet's outputs.
    if sorted(numbers) == list(range(_IMAGENET_CLASSES)) and not dataset.has_all_classes:
        return numbers
    raise InputError(
        "The class folders are named by numbers. Training may have taken them in numeric order "
        f"({some(sorted(numbers))}), or sorted as text by ImageFolder ({some(numbers)}). "
        f"{MAP_ADVICE}"
    )


def _refuse_strays(labels: Sequence[int], outputs: int) -> None:
    if strays := [label for label in labels if not 0 <= label < outputs]:
        raise InputError(
            f"The data has the label {max(strays)}, and the model's outputs are numbered from 0 "
            f"to {outputs - 1}. {MAP_ADVICE}"
        )


def _mapped(
    classes: Sequence[str], outputs: int, known: "_Names", class_map: ClassMap
) -> list[int]:
    given = _Names([[name] for name, _ in class_map])
    if missing := [name for name in classes if not (given.find(name) or known.find(name))]:
        raise InputError(
            f"--class-map does not say which outputs these classes of the data are: "
            f"{some(missing)}. It maps {some([name for name, _ in class_map])}."
        )
    if not any(map(given.find, classes)):
        raise InputError(f"--class-map maps none of the data's classes: {some(classes)}.")
    result = []
    for name in classes:
        targets = {class_map[index][1] for index in given.find(name)} or {name}
        if len(targets) > 1:
            raise InputError(f"--class-map gives '{name}' {some(sorted(map(str, targets)))}.")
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
            problem = f"'{name}' names several of the model's outputs: {some(found)}."
        elif close := difflib.get_close_matches(name, self.exact, n=1):
            problem = f"The model has no class '{name}'; the nearest name is '{close[0]}'."
        else:
            problem = f"The model has no class that is known as '{name}'."
        raise InputError(f"{problem} {MAP_ADVICE}")


def _with_imagenet(aliases: Aliases, wanted: Sequence[str]) -> Aliases:
    """Return the names of 1,000 outputs, with ImageNet's added if they are its classes."""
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
            f"Or else: {MAP_ADVICE}"
        ) from error
    info = ImageNetInfo()
    return [(info.label_name_to_description(name), name) for name in info.label_names()]


def _fold(name: str) -> str:
    if is_number(name):
        return str(int(name))
    return re.sub(r"[\s_'-]", "", unicodedata.normalize("NFC", name).casefold())
