"""Which commands are at work in a store, so that nothing is removed from under them.

Each holds a lock file of its own, which the system frees when the process dies.
"""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from reports.records.layout import Layout


class StoreLock:
    """Marks a store as in use for as long as this object lives."""

    def __init__(self, layout: Layout) -> None:
        with suppress(OSError), _turn(layout):  # A read-only store can still be read.
            if _lock_files(layout) and _all_abandoned(layout):
                for path in layout.partial_files():
                    path.unlink(missing_ok=True)
            lock = FileLock(layout.locks / f"{os.urandom(8).hex()}.claim", thread_local=False)
            lock.acquire()
            weakref.finalize(self, _give_up, lock)


@contextmanager
def alone_in(layout: Layout) -> Iterator[bool]:
    """Whether no command is at work. Until the block ends, none can start."""
    with _turn(layout):
        yield _all_abandoned(layout)


def _turn(layout: Layout) -> BaseFileLock:
    layout.locks.mkdir(parents=True, exist_ok=True)
    return FileLock(layout.locks / "store.lock")


def _lock_files(layout: Layout) -> list[Path]:
    return list(layout.locks.glob("*.claim"))


def _all_abandoned(layout: Layout) -> bool:
    for path in _lock_files(layout):
        lock = FileLock(path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        _give_up(lock)
    return True


def _give_up(lock: BaseFileLock) -> None:
    with suppress(OSError):
        lock.release()
        Path(lock.lock_file).unlink()
