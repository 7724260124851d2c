"""Downloads that appear whole or not at all, fetched by one process at a time."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from bench.errors import BenchError

_SILENCE_SECONDS = 60


@dataclass(frozen=True)
class Archive:
    url: str
    place: Path  # under the data folder, where torchvision would keep it
    md5: str
    also_accept: Callable[[Path], bool] | None = None  # a local copy that was packed again

    def find(self, root: Path) -> Path | None:
        places = dict.fromkeys([root / self.place, root / self.place.name])
        return next((path for path in places if path.is_file() and self._accepts(path)), None)

    def _accepts(self, path: Path) -> bool:
        if self.also_accept and self.also_accept(path):
            return True
        from torchvision.datasets.utils import check_md5

        return bool(check_md5(path, self.md5))


def fetch(name: str, archives: Sequence[Archive], root: Path) -> list[Path]:
    """Return where each archive lies, downloading those that are missing or damaged."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"):
            return [archive.find(root) or _download(archive, root) for archive in archives]
    except (OSError, HTTPException, RuntimeError) as error:
        # RuntimeError is torchvision's "File not found or corrupted".
        cause = "the server sent another file" if isinstance(error, RuntimeError) else error
        steps = [_advice(archive, root) for archive in archives if not archive.find(root)]
        raise BenchError(
            f"Could not download {name}: {cause}. Fetch it by hand and run again:\n"
            + "\n".join(steps)
        ) from error


def _download(archive: Archive, root: Path) -> Path:
    from torchvision.datasets.utils import download_url

    path = root / archive.place
    # One fixed name, so that what a killed download left is overwritten.
    partial = path.with_name(f".{path.name}.partial")
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENCE_SECONDS)  # torchvision would wait for ever
    try:
        download_url(archive.url, partial.parent, partial.name, archive.md5)
        return partial.replace(path)
    finally:
        socket.setdefaulttimeout(timeout)
        partial.unlink(missing_ok=True)


def _advice(archive: Archive, root: Path) -> str:
    path = root / archive.place
    note = " (the file there is truncated, or is another file)" if path.exists() else ""
    return f"  save {archive.url} as {path}{note}"
