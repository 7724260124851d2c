"""The report's folder, which also holds its users' files."""

import hashlib
import json
from collections.abc import Callable
from itertools import count
from pathlib import Path

from filelock import FileLock

from reports.records.sealed import write_bytes
from reports.text import legible

MANIFEST = ".manifest.json"
OWN_FOLDER = "fdt-bench"


class ReportFolder:
    """Gathers one report's files. A manifest of checksums says which are the last report's:
    only those are ever replaced, deleted or reused, and only while nobody has edited them."""

    def __init__(self, root: Path) -> None:
        self.root = root / OWN_FOLDER if (root / OWN_FOLDER / MANIFEST).exists() else root
        self.files: dict[str, bytes] = {}
        self.pictures: dict[str, Callable[[], bytes]] = {}
        self.earlier = self._manifest()

    def add(self, name: str, content: str | bytes) -> None:
        if name in self.files:
            raise ValueError(f"Two parts of the report are both called {name}.")
        self.files[name] = legible(content).encode() if isinstance(content, str) else content

    def add_picture(self, name: str, make: Callable[[], bytes]) -> None:
        """A file whose name decides its content. It is made once, and not held in memory."""
        self.pictures[name] = make

    def save(self, log: Callable[[str], None]) -> Path:
        """Write the files, and return the folder that holds them."""
        if not (self.root / MANIFEST).exists() and (theirs := self._in_the_way()):
            log(f"{self.root / theirs[0]} is not from a report, so the report has its own folder.")
            self.root /= OWN_FOLDER
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".lock"):
            self.earlier = self._manifest()  # Another command may have saved its own meanwhile.
            for name in self._in_the_way():
                kept = _keep_as_theirs(self.root / name)
                log(f"{name} was not as the last report left it, so it is kept as {kept}.")
            self._replace_files()
        return self.root

    def _replace_files(self) -> None:
        checksums = {name: _checksum(content) for name, content in self.files.items()}
        # Until the end both versions of a file are ours, in case this process is killed.
        both = {name: f"{self.earlier.get(name, '')} {new}" for name, new in checksums.items()}
        self._write_manifest(self.earlier | both)
        for name, content in self.files.items():
            if self.untouched(name) != content:
                write_bytes(self.root / name, content)
        for name, make in self.pictures.items():
            if (self.root / name).exists():
                checksums[name] = self.earlier.get(name, "")
            elif content := make():
                write_bytes(self.root / name, content)
                checksums[name] = _checksum(content)
        for name in self.earlier.keys() - checksums.keys():
            if self.untouched(name) is not None:
                (self.root / name).unlink()
                if not any((folder := (self.root / name).parent).iterdir()):
                    folder.rmdir()
        self._write_manifest(checksums)

    def _manifest(self) -> dict[str, str]:
        try:
            listed = dict(json.loads((self.root / MANIFEST).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}
        return {
            name: str(checksums)
            for name, checksums in listed.items()
            if ".." not in Path(name).parts and not Path(name).is_absolute()
        }

    def _write_manifest(self, checksums: dict[str, str]) -> None:
        write_bytes(self.root / MANIFEST, json.dumps(checksums, indent=0).encode())

    def _in_the_way(self) -> list[str]:
        """Someone's own or edited files, which have the name of one of this report's."""
        return [
            name
            for name, content in self.files.items()
            if (path := self.root / name).exists()
            and self.untouched(name) is None
            and not (path.is_file() and path.read_bytes() == content)
        ]

    def untouched(self, name: str) -> bytes | None:
        """The last report's file of this name, unless someone has edited it."""
        if name not in self.earlier:
            return None
        try:
            content = (self.root / name).read_bytes()
        except OSError:
            return None
        return content if _checksum(content) in self.earlier[name].split() else None


def _keep_as_theirs(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}.yours-{number}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
