"""Finding a defense, attack or architecture: built in, installed, in a file, or given."""

import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from bench.config import names
from bench.errors import InputError
from bench.plugins import files
from bench.plugins.identity import identify
from reports.records.sealed import digest

_checked: set[str | None] = {None}
"""The plug-ins that this process has identified, or whose files it has found unchanged."""


@dataclass(frozen=True)
class Origin:
    """Enough to load the same thing again in another process."""

    name: str
    reference: Any
    """A name, an absolute `file.py:name`, or the class or function itself."""
    typed: str = field(compare=False)
    """How to ask for it on the command line."""
    source: str | None = None
    """A digest of all the code and constants that a plug-in reaches."""
    file: Path | None = None
    variant: str | None = None
    """Tells apart the plug-ins that one function made, as in a sweep."""
    blind_spots: tuple[str, ...] = ()
    """Why its results may change while `source` does not."""
    file_version: str | None = field(default=None, compare=False)
    imports: Mapping[Path, str] = field(default_factory=dict, compare=False)
    """The digest of each other file that it reaches, which a worker must find unchanged."""
    modules: tuple[str, ...] = field(default=(), compare=False)
    """The user's modules that a given class or function reaches."""

    @property
    def builtin(self) -> bool:
        return self.source is None

    def place(self, store: Path) -> str:
        """What series and ids call it. It survives an edit, and a move of the whole project."""
        place = self.name
        if self.file:
            relative = Path(os.path.relpath(self.file, store.resolve().parent))
            place = f"{relative.as_posix()}:{place}"
        return f"{place}@{self.variant}" if self.variant else place


@dataclass(frozen=True)
class Registry:
    kind: str
    entry_point_group: str
    builtin: Mapping[str, Any]

    def installed(self) -> dict[str, EntryPoint]:
        points = entry_points(group=self.entry_point_group)
        return {point.name: point for point in points if not names.find(point.name, self.builtin)}

    def names(self) -> list[str]:
        return [*self.builtin, *self.installed()]

    def find(self, reference: Any, also: Sequence[str] = ()) -> Origin:
        if not isinstance(reference, str):
            return _given(reference)
        if located := files.split_reference(reference):
            path, name = located
            files.forget_if_it_reads(path)
            value, before = files.load_from_file(path, name), set(sys.modules)
            origin = _identified(value, name, f"{path}:{name}", reference, path)
            files.watch_imports(before)
            return replace(origin, variant=None, file_version=files.source_digest(path))
        name = names.find(reference, self.builtin) or names.match(
            reference, [*self.names(), *also], self.kind
        )
        if name in self.builtin:
            return Origin(name, name, name)
        point = self.installed()[name]
        version = point.dist.version if point.dist else None
        origin = _identified(self._load_point(point), name, name, name, None)
        source = digest([point.value, version, origin.source])
        _checked.add(source)
        return replace(origin, source=source, variant=None)

    def load(self, origin: Origin) -> Any:
        if origin.source not in _checked:
            for file, expected in origin.imports.items():
                if files.file_digest(file) != expected:
                    raise files.changed_under_way(file)
            _checked.add(origin.source)
        if not isinstance(origin.reference, str):
            return origin.reference
        if origin.builtin:
            return self.builtin[origin.name]
        if located := files.split_reference(origin.reference):
            return files.load_from_file(*located, origin.file_version)
        return self._load_point(self.installed()[origin.name])

    def _load_point(self, point: EntryPoint) -> Any:
        try:
            return point.load()
        except Exception as error:
            raise InputError(
                f"The installed {self.kind} '{point.name}' failed to load: {error!r}"
            ) from error


def _given(value: Any) -> Origin:
    name = getattr(value, "__name__", "")
    if not name.isidentifier():
        raise InputError(f"{value!r} has no name: give a class, or a function made with def.")
    file = _file_of(inspect.getmodule(value))
    return _identified(
        value, name, value, f"{os.path.relpath(file)}:{name}" if file else name, file
    )


def _identified(value: Any, name: str, reference: Any, typed: str, file: Path | None) -> Origin:
    found = identify(value, file.parent if file else Path.cwd())
    _checked.add(found.digest)
    # A script's own code is sent to a worker whole.
    modules = tuple(name for name in found.modules if name != "__main__")
    reached = filter(None, (_file_of(sys.modules.get(name)) for name in modules))
    return Origin(
        name=name,
        reference=reference,
        typed=typed,
        source=found.digest,
        file=file,
        variant=found.variant,
        blind_spots=found.blind_spots,
        imports={path: files.file_digest(path) for path in reached},
        modules=modules if reference is value else (),
    )


def _file_of(module: object) -> Path | None:
    file = Path(getattr(module, "__file__", None) or "")
    return file.resolve() if file.suffix == ".py" and file.is_file() else None
