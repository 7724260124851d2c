"""Text tables, and the labels file: a table of images' paths, labels and maybe splits."""

import csv
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from bench.data.dataset import Contents
from bench.data.folders import SPLITS, Example, listed
from bench.data.images import is_image
from bench.data.labels import whole_number
from bench.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_NO_LABEL = ("", "nan", "n/a", "#n/a")  # as pandas and spreadsheets write a missing value

Rows = Mapping[int, list[str]]  # by line number


def read_rows(path: Path, separators: str, fallback: str) -> Rows:
    """Split a file at the separator that most lines have, or else at `fallback`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    filled = [line for line in lines if line.strip()]
    counts = {each: sum(each in line for line in filled) for each in separators}
    commonest = max(counts, key=counts.__getitem__)
    separator = commonest if 2 * counts[commonest] >= len(filled) else fallback
    # Strict, or a quote that is never closed would swallow the rows below it.
    rows, reader = {}, csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows[reader.line_num] = cells
    except csv.Error as error:
        after = max(rows, default=0)
        raise InputError(f"{path}: check the quotes after line {after} ({error}).") from error
    return rows


def read_labels_file(path: Path, *, test_only: bool) -> Contents:
    header, rows = _header_and_body(path)
    columns = _columns(header, rows, path)
    splits = defaultdict[str, list[tuple[Path, str]]](list)
    seen: dict[Path, int] = {}
    for number, cells in rows.items():
        where = f"{path}, line {number}"
        cell = {name: "".join(cells[index : index + 1]) for name, index in columns.items()}
        typed, split = cell["path"].replace("\\", "/"), cell.get("split", "test").lower()
        if not _names_image(typed):
            raise InputError(f"{where}: '{typed}' is not the path of an image.")
        if not (file := path.parent / typed).is_file():
            raise InputError(f"{where}: there is no {file}. Paths start from the CSV's own folder.")
        if (first := seen.setdefault(file, number)) != number:
            raise InputError(f"{where}: {typed} is also on line {first}. List each image once.")
        if split not in SPLITS:
            raise InputError(f"{where}: the split is '{split}', and not train, test or val.")
        if cell["label"].lower() in _NO_LABEL:
            raise InputError(f"{where}: {typed} has no label.")
        splits[SPLITS[split]].append((file, unicodedata.normalize("NFC", cell["label"])))
    numbers = _numbers({label for split in splits.values() for _, label in split}, path)
    train, test = (
        list[Example]((file, numbers.get(label, label)) for file, label in split)
        for split in (splits["train"], splits["test"] or splits["val"])
    )
    return listed(train or None, test, path, test_only=test_only)


def _names_image(cell: str) -> bool:
    return is_image(PureWindowsPath(cell).name)  # which splits at either slash


def _header_and_body(path: Path) -> tuple[list[str], Rows]:
    """Split a table at its first path of an image, passing over titles and comments."""
    header: list[str] = []
    body: dict[int, list[str]] = {}
    for number, cells in read_rows(path, "\t;,|", " ").items():
        if any(map(_names_image, cells)) or (body and not cells[0].startswith("#")):
            body[number] = cells
        elif not body and len(cells) > 1 and not (header and cells[0].startswith("#")):
            header = cells
    if not body:
        raise InputError(
            f"{path} has no row of an image's path and its label, such as 'cats/1.jpg,cat'. "
            "A path needs its suffix."
        )
    return header, body


def _columns(header: list[str], rows: Rows, path: Path) -> dict[str, int]:
    """Find the columns by their titles, or else by what only they can be."""
    first = next(iter(rows.values()))
    width = max(len(header), len(first))
    if number := next((n for n, cells in rows.items() if len(cells) > width), None):
        raise InputError(
            f"{path}, line {number} has over {width} cells. Quote any that holds a separator."
        )
    titles = [title.lower() for title in header]
    # A column without a title is pandas' index, or is empty.
    filled = [index for index in range(width) if (header or first)[index : index + 1] != [""]]

    def find(title: str, candidates: list[int]) -> int:
        found = [index for index, each in enumerate(titles) if each == title] or candidates
        if len(found) != 1:
            raise InputError(
                f"{path}: it is unclear which column holds the {title}s. Give just one of them "
                f"the title '{title}'. The first row is: {', '.join(header or first)}."
            )
        return found[0]

    def holds_splits(index: int) -> bool:
        splits = sum("".join(row[index : index + 1]).lower() in SPLITS for row in rows.values())
        return 2 * splits >= len(rows) and titles[index : index + 1] != ["label"]

    columns = {"path": find("path", [i for i, cell in enumerate(first) if _names_image(cell)])}
    like_splits = list(filter(holds_splits, filled))
    if "split" in titles or (like_splits and len(filled) > 2):
        columns["split"] = find("split", like_splits)
    return columns | {"label": find("label", [i for i in filled if i not in columns.values()])}


def _numbers(labels: set[str], path: Path) -> dict[str, int]:
    """Return each label's value if all are whole numbers, and nothing if they are names."""
    numbers = {label: number for label in labels if (number := whole_number(label)) is not None}
    if len(labels) / 2 < len(numbers) < len(labels):
        stray = min(labels - numbers.keys())
        raise InputError(f"{path}: the label '{stray}' is not a whole number, as the others are.")
    return numbers if len(numbers) == len(labels) else {}
