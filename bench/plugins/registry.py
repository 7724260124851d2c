"""Finding a defense, attack or architecture: built in, installed, in a file, or given."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from bench.config import names
from bench.errors import InputError
from bench.plugins.files import load_from_file, source_digest, split_reference
from reports.records.sealed import digest

_first_seen: dict[Any, str] = {}
"""The digest of each given class's file, which an edit may leave ahead of the class."""


@dataclass(frozen=True)
class Origin:
    """Enough to load the same thing again in another process."""

    name: str
    reference: Any
    """A name, an absolute `file.py:name`, or the class or function itself."""
    typed: str
    """How to ask for it on the command line."""
    source: str | None = None
    """A digest of a plug-in's code."""

    @property
    def builtin(self) -> bool:
        return self.source is None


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
        if located := split_reference(reference):
            path, name = located
            load_from_file(path, name)
            return Origin(name, f"{path}:{name}", reference, source_digest(path))
        name = names.find(reference, self.builtin) or names.match(
            reference, [*self.names(), *also], self.kind
        )
        if name in self.builtin:
            return Origin(name, name, name)
        point = self.installed()[name]
        version = point.dist.version if point.dist else None
        source = _given(self._load_point(point)).source
        return Origin(name, name, name, digest([point.value, version, source]))

    def load(self, origin: Origin) -> Any:
        if not isinstance(origin.reference, str):
            return origin.reference
        if origin.builtin:
            return self.builtin[origin.name]
        if located := split_reference(origin.reference):
            return load_from_file(*located, origin.source)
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
    file = Path(getattr(inspect.getmodule(value), "__file__", None) or "")
    if file.suffix == ".py" and file.is_file():
        source = source_digest(file)
        if _first_seen.setdefault(value, source) != source:
            raise InputError(f"{file} has changed since {name} was imported. Import it again.")
        return Origin(name, value, f"{file.name}:{name}", source)
    # A notebook keeps the text of functions, though not of classes.
    own = [base for base in getattr(value, "__mro__", ()) if base.__module__ == value.__module__]
    parts = [value, *(part for base in own for part in vars(base).values())]
    code = [part.__code__ for part in parts if inspect.isfunction(part)]
    try:
        text = [inspect.getsource(part) for part in code if part.co_filename != "<string>"]
    except OSError:
        text = []
    if not text:
        raise InputError(
            f"The source of '{name}' cannot be read, so its results could not be told from "
            "those of another version. Put it in a file."
        )
    return Origin(name, value, name, digest(text))
