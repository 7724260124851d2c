"""The errors that reach a user as a message and not as a traceback."""

import errno
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class BenchError(Exception):
    """Work that was asked for properly and failed. The command exits with 1."""


class InputError(BenchError):
    """A name, setting or file that cannot be used. The command exits with 2."""


def changed_under_way(name: object) -> BenchError:
    return BenchError(f"{name} changed while the run was under way")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or repr(error)


@contextmanager
def exits_as_errors() -> Iterator[None]:
    """Turn a `sys.exit()` in users' code into an error, or the command would seem to succeed."""
    try:
        yield
    except SystemExit as stop:
        if stop.code and isinstance(stop.__context__, BrokenPipeError):
            raise  # This is how rich ends `bench list | head`.
        frames = traceback.extract_tb(stop.__traceback__)
        libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        place = (own or frames)[-1]
        raise BenchError(
            f"{place.filename}, line {place.lineno}, ended the program with "
            f"sys.exit({'' if stop.code is None else repr(stop.code)}). A plug-in must return or "
            "raise; put a script's own work under `if __name__ == '__main__':`."
        ) from stop
