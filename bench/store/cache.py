"""The store's cache of units: a sealed safetensors file each, named by the unit's key."""

import hashlib
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

import numpy as np
import safetensors.torch
import torch
from filelock import Timeout
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bench.errors import BenchError, InputError
from bench.store.locks import StoreLock, file_lock
from bench.store.reading import refusing_unusable
from reports.records.layout import Layout
from reports.records.sealed import (
    FORMAT,
    Content,
    DamagedFileError,
    StoreError,
    digest,
    read_sealed,
    refuse_newer,
    replacing,
    write_bytes,
)

FileState = tuple[Path, int, int, int]


@dataclass(frozen=True)
class Header(Generic[Content]):
    info: Content
    digest: str
    """A digest of the tensors alone."""


def tensor_digest(tensors: Mapping[str, Tensor]) -> str:
    hasher = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hasher.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()[:16]


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _state(path: Path) -> FileState | None:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return path, stat.st_ino, stat.st_mtime_ns, stat.st_size


class Store:
    """A missing or damaged file reads as None, and a damaged one is logged.

    Once it has found or locked a unit, `bench clean` frees nothing until it is dropped.
    """

    def __init__(self, root: Path, log: Callable[[str], None] = lambda message: None) -> None:
        self.layout = Layout(root)
        self.log = log
        self._damaged: set[Path] = set()
        self._verified: dict[FileState, Header[Any] | None] = {}
        self._sound_archives: set[FileState] = set()
        self._in_use: StoreLock | None = None
        self.before_saving: Callable[[], None] = lambda: None
        """The running unit records here what its plug-ins have read."""
        with refusing_unusable():
            if not self.layout.check_format():
                self._name_damaged(self.layout.marker)

    def path(self, kind: str, key: str) -> Path:
        return self.layout.units / kind / f"{key}.safetensors"

    def save(self, path: Path, tensors: Mapping[str, Tensor], info: Content) -> None:
        self.before_saving()
        plain = {
            name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, tensor in tensors.items()
        }
        text = info.model_dump_json()
        checksum = digest([text, tensor_digest(plain)])
        metadata = {"bench_format": str(FORMAT), "info": text, "checksum": checksum}
        write_bytes(path, safetensors.torch.save(plain, metadata))

    def load(
        self, path: Path, kind: type[Content]
    ) -> tuple[Header[Content], dict[str, Tensor]] | None:
        try:
            with refusing_unusable(), safe_open(path, "pt") as file:
                metadata = file.metadata()
                refuse_newer(int(metadata["bench_format"]), path)
                # Copies: Windows refuses to replace a file that is still mapped into memory.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            header = Header(kind.model_validate_json(metadata["info"]), tensor_digest(tensors))
            if metadata["checksum"] == digest([metadata["info"], header.digest]):
                return header, tensors
        except FileNotFoundError:
            return None
        except (SafetensorError, ValueError, KeyError, TypeError):
            pass
        self._name_damaged(path)
        return None

    def require(self, path: Path, kind: type[Content]) -> tuple[Content, dict[str, Tensor]]:
        """Load a unit that was found done."""
        if (loaded := self.load(path, kind)) is None:
            raise BenchError(
                f"{path} is missing or damaged; the command that made it makes it again"
            )
        return loaded[0].info, loaded[1]

    def header(self, path: Path, kind: type[Content]) -> Header[Content] | None:
        """Return a unit's header. Its file is verified only once."""
        if (state := _state(path)) is None:
            return None
        self._in_use = self._in_use or StoreLock(self.layout)
        if state not in self._verified:
            loaded = self.load(path, kind)
            self._verified[state] = loaded[0] if loaded else None
        return self._verified[state]

    def record(self, path: Path, kind: type[Content]) -> Content | None:
        try:
            return read_sealed(path, kind)
        except FileNotFoundError:
            return None
        except DamagedFileError:
            self._name_damaged(path)
            return None
        except StoreError as error:
            raise InputError(str(error)) from error

    def has_damaged_arrays(self, path: Path) -> bool:
        """Whether an .npz file is there and fails its own checksums."""
        if (state := _state(path)) is None or state in self._sound_archives:
            return False
        # Zip files fail in many ways: BadZipFile, EOFError, OSError, NotImplementedError...
        with suppress(Exception), zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                self._sound_archives.add(state)
                return False
        self._name_damaged(path)
        return True

    @contextmanager
    def lock(self, key: str, title: str) -> Iterator[None]:
        """Keep other processes off a unit."""
        self.layout.locks.mkdir(parents=True, exist_ok=True)
        self._in_use = self._in_use or StoreLock(self.layout)
        lock = file_lock(self.layout.locks / f"{key}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            self.log(f"Waiting for another process, which is at: {title}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _name_damaged(self, path: Path) -> None:
        if path not in self._damaged:
            self._damaged.add(path)
            self.log(f"{path} is damaged and will be made again.")
