"""Reading --class-map: the model's output, or its name, for each class of the data."""

import json
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.data.dataset import ClassMap
from bench.data.labels import whole_number
from bench.data.tables import TABLE_SUFFIXES, read_rows
from bench.errors import InputError

MAP_ADVICE = (
    "Say which output each class is with --class-map: pairs such as cat=0,dog=1, or a file of "
    "the classes in the order of the outputs, one on each line."
)
_MAP_SUFFIXES = (".json", *TABLE_SUFFIXES)
_TITLES = ("class", "output")


def read_class_map(given: Any, outputs: int) -> ClassMap:
    """Read pairs, or the names of all outputs in order, given in Python, as text or in a file."""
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
        raise InputError(f"{where} is neither pairs nor a list of names. {MAP_ADVICE}") from error


def _read_map_file(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"The class map {path} does not exist. {MAP_ADVICE}")
    if path.suffix.lower() == ".json":
        try:
            # As pairs, so that a class that is given twice is noticed.
            return json.loads(path.read_bytes(), object_pairs_hook=list)
        except ValueError as error:
            raise InputError(f"{path} is not JSON: {error}.") from error
    rows = list(read_rows(path, "\t;=:,", ",").values())
    rows = [cells for cells in rows if not cells[0].startswith("#")]
    # A list of names may have commas too, between synonyms; a table may have a title.
    split = [cells for cells in rows if len(cells) > 1]
    with_number = [cells for cells in split if any(whole_number(c) is not None for c in cells)]
    is_table = path.suffix.lower() in (".csv", ".tsv") or 2 * len(with_number) >= len(rows)
    if split and (is_table or all(len(cells) == 2 for cells in rows)):
        return _pairs(split, path)
    return [", ".join(cells).removeprefix(f"{index} ") for index, cells in enumerate(rows)]


def _pairs(rows: list[list[str]], path: Path) -> list[list[str]]:
    """Take the columns titled class and output, or else the only two."""
    for number, cells in enumerate(rows):
        if set(_TITLES) <= set(titles := [cell.lower() for cell in cells]):
            columns = [titles.index(title) for title in _TITLES]
            return [["".join(row[i : i + 1]) for i in columns] for row in rows[number + 1 :]]
    first, *others = ([whole_number(cell) is not None for cell in cells] for cells in rows)
    # Under other titles, two columns of numbers could be either way round.
    if any(len(cells) > 2 for cells in rows) or (
        others and not any(first) and all(map(all, others))
    ):
        raise InputError(
            f"{path} must have two columns titled 'class' and 'output': a class of the data, and "
            f"the model's output for it. The first row is: {', '.join(rows[0])}."
        )
    return rows


def _name(name: Any) -> str:
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return name.strip() if isinstance(name, str) else str(operator.index(name))


def _output_or_name(target: Any) -> int | str:
    if isinstance(target, list):  # the WordNet id and name of imagenet_class_index.json
        target = ", ".join(target)
    number = whole_number(name := _name(target))
    return name if number is None else number
