"""Finding a defense, attack or architecture: built in, installed, in a file, or given."""

import inspect
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.metadata import EntryPoint, entry_points
from importlib.util import module_from_spec
from pathlib import Path
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from bench.config import names
from bench.errors import BenchError, InputError, changed_under_way
from bench.plugins.files import MODULE_PREFIX, split_reference
from bench.plugins.reads import Read, forget_changed_modules, import_reads, importing
from bench.plugins.snapshot import Snapshot, arguments, attributes, take_snapshot
from reports.records.sealed import digest


class Observations(BaseModel, frozen=True):
    """The facts that must still hold for a plug-in's stored work to be reused."""

    reads: list[Read] = []
    trials: dict[str, list[list[float]]] = {}
    """A sketch of each trial's tensors, by a hash of what the trial was run on."""


@dataclass(frozen=True)
class Origin:
    """Where a method, architecture or model comes from, so that any process can load it."""

    name: str
    reference: Any
    """A name, an absolute `file.py:name`, or the class or function itself."""
    cli_name: str = field(compare=False)
    """How to ask for it on the command line."""
    source: str | None = None
    """A plug-in's revision. It is only the snapshot's digest until `revise` has tried it."""
    file: Path | None = None
    variant: str | None = None
    """Tells apart the plug-ins that one function made, as in a sweep."""
    snapshot: Snapshot | None = field(default=None, compare=False)
    package: str = field(default="", compare=False)
    """The installed package that it comes from."""
    inputs: frozenset[Read] = field(default=frozenset(), compare=False)
    """The files, and the script's own modules, that a worker must find as they were planned."""
    evidence: Observations = field(default=Observations(), compare=False)
    redone_because: str = field(default="", compare=False)

    @property
    def builtin(self) -> bool:
        return self.source is None

    @property
    def modules(self) -> set[str]:
        """The user's modules that go to a worker whole, since a script may have changed them."""
        given = self.snapshot and not isinstance(self.reference, str)
        return self.snapshot.modules - {"__main__"} if self.snapshot and given else set()

    def place(self, store: Path) -> str:
        """Name it for series and ids. The name survives an edit, and a move of the project."""
        place = self.name
        if self.file:
            relative = Path(os.path.relpath(self.file, store.resolve().parent))
            place = f"{relative.as_posix()}:{place}"
        return f"{place}@{self.variant}" if self.variant else place


_loaded: dict[tuple[str, str], Any] = {}
"""The plug-ins that this process has found or loaded, by their references and snapshots."""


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
            value = load_from_file(path, name)
            origin = Origin(name, f"{path}:{name}", reference, file=path)
            return _with_inputs(observed(origin, value), value, _module_name(path))
        name = names.find(reference, self.builtin) or names.match(
            reference, [*self.names(), *also], self.kind
        )
        if name in self.builtin:
            return Origin(name, name, name)
        forget_changed_modules()
        point = self.installed()[name]
        value, version = self._load_point(point), point.dist and point.dist.version
        origin = Origin(name, name, name, package=point.module.partition(".")[0])
        return _with_inputs(observed(origin, [point.value, version, value]), value, point.module)

    def load(self, origin: Origin) -> Any:
        if not isinstance(origin.reference, str):
            return origin.reference
        if origin.snapshot is None:
            return self.builtin[origin.name]
        if (key := (origin.reference, origin.snapshot.digest)) not in _loaded:
            refuse_changed_inputs(origin)
            if located := split_reference(origin.reference):
                value = load_from_file(*located)
            else:
                value = self._load_point(self.installed()[origin.name])
            for kind, name, state in origin.inputs:
                if kind == "module" and take_snapshot(sys.modules.get(name)).digest != state:
                    raise BenchError(
                        f"the module {name} differs from its file, which a worker would run. "
                        f"Import it again, or give {origin.name} as an object and not by its name"
                    )
            _loaded[key] = value
        return _loaded[key]

    def _load_point(self, point: EntryPoint) -> Any:
        try:
            return importing(point.load)
        except Exception as error:
            raise InputError(
                f"The installed {self.kind} '{point.name}' failed to load: {error!r}"
            ) from error


def observed(origin: Origin, value: object) -> Origin:
    """Add the snapshot of `value` to its origin."""
    snapshot = take_snapshot(value, origin.file.parent if origin.file else Path.cwd())
    return replace(origin, source=snapshot.digest, snapshot=snapshot)


def _with_inputs(origin: Origin, value: object, module: str) -> Origin:
    _loaded[origin.reference, str(origin.source)] = value
    reads = import_reads(module)
    # Such a module was imported by the script before, and may no longer be what its file says.
    changed = {read for read in reads if read.kind == "module" and not import_reads(read.name)}
    return replace(origin, inputs=frozenset({r for r in reads if r.kind == "file"} | changed))


def refuse_changed_inputs(origin: Origin) -> None:
    for read in origin.inputs:
        if read.kind == "file" and not read.holds():
            raise changed_under_way(read.name)


def _given(value: Any) -> Origin:
    name = getattr(value, "__name__", "")
    if not name.isidentifier():
        raise InputError(f"{value!r} has no name: give a class, or a function made with def.")
    forget_changed_modules()
    origin = Origin(name, value, name, package=installed_package(value))
    file = Path(getattr(inspect.getmodule(value), "__file__", None) or "")
    if file.suffix == ".py" and file.is_file():
        origin = replace(origin, cli_name=f"{os.path.relpath(file)}:{name}", file=file.resolve())
    if "<locals>" in getattr(value, "__qualname__", ""):
        origin = replace(origin, variant=observed(origin, _made_with(value)).source)
    return observed(origin, value)


def installed_package(value: object) -> str:
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    return "" if package in ("torch", "bench", "attacks", "defenses") else package


def _made_with(value: Any) -> object:
    """Return a function's closure and defaults, or a class's constants and its methods' own."""
    if isinstance(value, type):
        return [_made_with(x) for x in attributes(value).values() if not isinstance(x, type)]
    return arguments(value) if isinstance(value, FunctionType) else value


def load_from_file(path: Path, name: str) -> Any:
    """Take `name` from the file as it is now."""
    forget_changed_modules()
    load_module(path, module_name := _module_name(path))
    public = {key: value for key, value in vars(sys.modules[module_name]).items() if key[0] != "_"}
    if name in public:
        return public[name]
    own = [key for key, value in public.items() if getattr(value, "__module__", "") == module_name]
    return public[names.match(name, own, f"name in {path.name}:")]


def _module_name(path: Path) -> str:
    return MODULE_PREFIX + digest(Read.now("file", str(path)))


def load_module(path: Path, module_name: str) -> None:
    if module_name in sys.modules:
        return
    if module_name != _module_name(path):
        raise changed_under_way(f"the plug-in {path}")
    try:
        # Not through the import system, whose bytecode cache misses an edit within a second.
        code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read the plug-in {path}: {error}") from error
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that it hides nothing.
    invalidate_caches()
    module = module_from_spec(ModuleSpec(module_name, None, origin=str(path)))
    module.__file__ = str(path)

    def run() -> None:
        sys.modules[module_name] = module
        try:
            exec(code, vars(module))
        except BaseException as error:
            del sys.modules[module_name]
            if isinstance(error, InputError) or not isinstance(error, Exception):
                raise
            raise InputError(f"The plug-in {path} failed to load: {error!r}") from error

    importing(run)
