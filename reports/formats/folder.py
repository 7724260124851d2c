"""The report's folder, which also holds its users' files."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from reports.records.sealed import write_bytes

MANIFEST = ".manifest.json"
DRAWINGS = ".drawings"


class ReportFolder:
    """Gathers one report's files. A manifest of checksums says which are the last report's:
    only those are ever deleted or reused, and only while nobody has edited them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[str, bytes] = {}
        try:
            self.earlier = dict(json.loads((root / MANIFEST).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            self.earlier = {}

    def add(self, name: str, content: str | bytes) -> None:
        if name in self.files:
            raise ValueError(f"Two parts of the report are both called {name}.")
        self.files[name] = content.encode() if isinstance(content, str) else content

    def drawing(self, key: str, draw: Callable[[], bytes]) -> bytes:
        """What the last report drew under this key, or else a new drawing."""
        name = f"{DRAWINGS}/{key}"
        if name not in self.files:
            self.files[name] = self._untouched(name) or draw()
        return self.files[name]

    def save(self) -> None:
        for name, content in self.files.items():
            if self._untouched(name) != content:
                write_bytes(self.root / name, content)
        for path in [*self.root.glob("*"), *self.root.glob(f"{DRAWINGS}/*")]:
            name = path.relative_to(self.root).as_posix()
            if name not in self.files and self._untouched(name) is not None:
                path.unlink()
        checksums = {name: _checksum(content) for name, content in self.files.items()}
        write_bytes(self.root / MANIFEST, json.dumps(checksums, indent=0).encode())

    def _untouched(self, name: str) -> bytes | None:
        path = self.root / name
        if name not in self.earlier or not path.is_file():
            return None
        content = path.read_bytes()
        return content if _checksum(content) == self.earlier[name] else None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
