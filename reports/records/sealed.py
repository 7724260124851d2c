"""A store's files: written whole or not at all, and sealed so that damage shows."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

FORMAT = 1
PARTIAL_SUFFIX = ".partial"

Content = TypeVar("Content", bound=BaseModel)


class StoreError(Exception):
    """A store, or a file in it, that cannot be used."""


class DamagedFileError(StoreError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged")
        self.path = path


def digest(value: object) -> str:
    """A hash of JSON data that ignores the order of keys and the layout of the text."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once it is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_sealed(path: Path, content: BaseModel) -> None:
    body = content.model_dump(mode="json")
    sealed = {"format": FORMAT, "checksum": digest(body), "content": body}
    write_bytes(path, json.dumps(sealed, separators=(",", ":")).encode() + b"\n")


def read_sealed(path: Path, kind: type[Content]) -> Content:
    try:
        sealed = json.loads(path.read_bytes())
        refuse_newer(sealed["format"], path)
        if sealed["checksum"] == digest(sealed["content"]):
            return kind.model_validate(sealed["content"])
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(path) from error
    raise DamagedFileError(path)


def refuse_newer(version: int, path: Path) -> None:
    if version > FORMAT:
        raise StoreError(
            f"{path} has format {version}, and this release reads formats up to {FORMAT}. "
            "Upgrade fdt-bench, or use another --out folder."
        )
