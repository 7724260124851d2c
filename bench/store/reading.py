"""The part of the API that reads records, and so needs no torch."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bench.errors import InputError
from reports.records.collection import Collection
from reports.records.sealed import StoreError

if TYPE_CHECKING:
    import pandas

Stores = str | Path | Sequence[str | Path]


@contextmanager
def refusing_unusable() -> Iterator[None]:
    """A store of a newer format, or a place that is none, is bad input."""
    try:
        yield
    except StoreError as error:
        raise InputError(str(error)) from error


def read_stores(out: Stores, tell: Callable[[str], None] = warnings.warn) -> Collection:
    roots = [out] if isinstance(out, str | Path) else out
    with refusing_unusable():
        collection = Collection.load([Path(root).expanduser() for root in roots])
    for path in collection.damaged:
        tell(f"{path} is damaged and was left out. The command that made it makes it again.")
    return collection


def results(out: Stores = "runs") -> "pandas.DataFrame":
    """A row for each result in one store or several, as `bench results` gives."""
    from reports.formats.flat_rows import result_rows, to_frame

    return to_frame(result_rows(read_stores(out)))


def report(out: Stores = "runs") -> Path:
    """Write the report into the first store, as `bench report` does, and return its page."""
    from reports.build import write_report

    collection = read_stores(out)
    with refusing_unusable():
        return write_report(collection, collection.stores[0].report)
