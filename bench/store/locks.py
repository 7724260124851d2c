"""Locks that end with their process, and which commands are at work in a store.

Each command holds a lock file of its own, so that nothing is removed from under it.
"""

import errno
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from reports.records.layout import Layout

LEASE_SECONDS = 60


def file_lock(path: Path) -> BaseFileLock:
    """Use `flock`, or on a file system without it a lease that a killed holder stops renewing."""
    if _has_flock(path.parent.absolute()):
        return FileLock(path, thread_local=False)
    return SoftFileLease(path, lease_duration=LEASE_SECONDS, thread_local=False)


@cache
def _has_flock(folder: Path) -> bool:
    try:
        with suppress(Timeout), FileLock(folder / "probe.lock", timeout=0, fallback_to_soft=False):
            pass
    except OSError as error:
        return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)
    return True


class StoreLock:
    """Marks a store as in use for as long as this object lives."""

    def __init__(self, layout: Layout) -> None:
        with suppress(OSError), _turn(layout):  # A read-only store can still be read.
            if any(layout.locks.glob("*.claim")) and _all_abandoned(layout):
                for path in layout.partial_files():
                    path.unlink(missing_ok=True)
            lock = file_lock(layout.locks / f"{os.urandom(8).hex()}.claim")
            lock.acquire()
            weakref.finalize(self, _give_up, lock)


@contextmanager
def alone_in(layout: Layout) -> Iterator[bool]:
    """Whether no command is at work. Until the block ends, none can start."""
    with _turn(layout):
        # Only watching a lease shows whether it is still renewed.
        patience = 0 if _has_flock(layout.locks.absolute()) else 1.5 * LEASE_SECONDS
        yield _all_abandoned(layout, patience)


def _turn(layout: Layout) -> BaseFileLock:
    layout.locks.mkdir(parents=True, exist_ok=True)
    return file_lock(layout.locks / "store.lock")


def _all_abandoned(layout: Layout, patience: float = 0) -> bool:
    for path in list(layout.locks.glob("*.claim")):
        lock = file_lock(path)
        try:
            lock.acquire(timeout=patience)
        except Timeout:
            return False
        _give_up(lock)
    return True


def _give_up(lock: BaseFileLock) -> None:
    with suppress(OSError):
        lock.release()
        Path(lock.lock_file).unlink()
