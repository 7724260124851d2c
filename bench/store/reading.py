"""The part of the API that reads records, and so needs no torch."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bench.errors import InputError
from reports.records.collection import Collection
from reports.records.sealed import StoreError

if TYPE_CHECKING:
    import pandas

    from reports.analysis.selection import Selection

Stores = str | Path | Sequence[str | Path]


@contextmanager
def refusing_unusable() -> Iterator[None]:
    """Report a store of a newer format, or a folder that is no store, as bad input."""
    try:
        yield
    except StoreError as error:
        raise InputError(str(error)) from error


def read_stores(out: Stores, log: Callable[[str], None] = warnings.warn) -> Collection:
    roots = [out] if isinstance(out, str | Path) else out
    with refusing_unusable():
        collection = Collection.load([Path(root).expanduser() for root in roots])
    for path in collection.damaged:
        log(f"{path} is damaged and was left out. The command that made it makes it again.")
    return collection


def results(out: Stores = "runs") -> "pandas.DataFrame":
    """A row for each result in one store or several, as `bench results` gives."""
    from reports.formats.flat_rows import result_rows, to_frame

    return to_frame(result_rows(read_stores(out)))


def report(
    out: Stores = "runs",
    *,
    defense: str | Sequence[str] = (),
    dataset: str | Sequence[str] = (),
    attack: str | Sequence[str] = (),
    eps: float | str | Sequence[float | str] = (),
    rename: Mapping[str, str] | None = None,
    to: str | Path | None = None,
) -> Path:
    """Write the report, as `bench report` does, and return its page.

    Args:
        out: A store, or several to merge.
        defense: Show only these, in this order. A variant goes by its label, or by its name in
            the page's address.
        dataset: Show only these, in this order.
        attack: Show only these attacks and suites, beside clean accuracy.
        eps: Show only these budgets.
        rename: New names, by a model's name in the page's address or by its defense.
        to: The folder to write. A choice needs one; the whole report goes into the first store.
    """
    return write_chosen(out, selection_of(defense, dataset, attack, eps), to, rename=rename)


def selection_of(defense: object, dataset: object, attack: object, eps: object) -> "Selection":
    """Parse the report's filters. Each is None, one value, several, or text with commas."""
    from bench.config.request import listed
    from bench.config.settings import parse_value
    from reports.analysis.selection import Selection

    def words(flag: str, value: object) -> list[str]:
        try:
            return [str(item) for item in listed(value)]
        except ValueError as error:
            raise InputError(f"--{flag}: {error}.") from error

    def number(word: str) -> float:
        if not (isinstance(value := parse_value(word), int | float) and math.isfinite(value)):
            raise InputError(f"--eps takes numbers such as 0.01 or 8/255, and not '{word}'.")
        return value

    names = words("defense", defense), words("dataset", dataset), words("attack", attack)
    return Selection(*names, [number(word) for word in words("eps", eps)])


def write_chosen(
    out: Stores,
    selection: "Selection",
    to: str | Path | None,
    log: Callable[[str], None] = warnings.warn,
    rename: Mapping[str, str] | None = None,
) -> Path:
    from reports.analysis.selection import SelectionError
    from reports.build import write_report

    for old in (old for old, new in (rename or {}).items() if not new.strip()):
        raise InputError(f"--rename takes OLD=NEW, and {old} has no new name.")
    if selection and to is None:
        raise InputError("Give a folder with --to, so that the store's own report stays whole.")
    collection = read_stores(out, log)
    folder = collection.stores[0].report if to is None else Path(to).expanduser()
    try:
        return write_report(collection, folder, log, selection, rename)
    except SelectionError as error:
        raise InputError(str(error)) from error
    except (NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{folder} is a file, or lies in one. --to takes a folder.") from error
