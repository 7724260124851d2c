"""Observing the files, environment variables and modules that foreign code reads as it runs."""

import ast
import builtins
import hashlib
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, wraps
from importlib.util import cache_from_source, resolve_name
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple, TypeVar

import safetensors
import torch

from bench.plugins.files import is_users, is_users_module, refuse_hidden_neighbour
from bench.plugins.snapshot import library, take_snapshot
from reports.records.sealed import digest

Kind = Literal["file", "path", "folder", "variable", "module", "library", "unknown"]
"""A `path` was only tested for existence, and an `unknown` read cannot be checked."""
Caller = tuple[str, int]
Result = TypeVar("Result")

ON_DISK = ("file", "path", "folder")
ABSENT = "absent"
ALL_VARIABLES = "="
# These read for their own caches. A downloaded file is observed when it is opened.
HOUSEKEEPING = ("huggingface_hub.", "linecache.", "torch._dynamo.", "torch._inductor.")
IMPORT_SYSTEM = ("importlib._bootstrap", "_frozen_importlib", "zipimport.")
UNOBSERVABLE = {
    **dict.fromkeys(["subprocess.Popen", "os.system"], "it runs another program"),
    "os.fork": "it starts another process",
    "socket.connect": "it opens a network connection",
}


class Read(NamedTuple):
    kind: Kind
    name: str
    state: str
    """A digest of what was found, so that a store never holds a variable's value."""

    @classmethod
    def now(cls, kind: Kind, name: str) -> "Read":
        with _unobserved():
            return cls(kind, name, _state(kind, name))

    def holds(self) -> bool:
        return self.kind != "unknown" and self == Read.now(self.kind, self.name)


def _state(kind: Kind, name: str) -> str:
    with suppress(OSError, KeyError, ValueError):
        match kind:
            case "file" if (path := Path(name)).is_file():
                stat = path.stat()
                return _content(path.absolute(), stat.st_ino, stat.st_ctime_ns, stat.st_size)
            case "file" | "path":
                return str(Path(name).stat().st_mode >> 12)
            case "folder":
                return digest(sorted(path.name for path in Path(name).iterdir()))
            case "variable":
                return digest(sorted(os.environ) if name == ALL_VARIABLES else os.environ[name])
            case "library":
                return library(name)
            case "module":
                # One that is as it was imported counts by the files that its import read.
                now = take_snapshot(sys.modules[name]).digest
                return ABSENT if name in _imported and _imported[name].snapshot == now else now
    return ABSENT


@cache
def _content(path: Path, *_version: int) -> str:
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):  # Comments and layout do not count.
            return digest(ast.dump(ast.parse(path.read_bytes())))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@dataclass
class Recorder:
    """Collects the reads that are made while a function of the user's is on the stack."""

    packages: frozenset[str] = frozenset()
    """Installed packages that count as the user's, because a plug-in comes from them."""
    reads: set[tuple[Read, tuple[Caller, ...]]] = field(default_factory=set)
    """Each read, with the user's functions that led to it, the innermost first."""
    written: set[str] = field(default_factory=set)
    imports: set[tuple[str, tuple[Caller, ...]]] = field(default_factory=set)
    _foreign: dict[str, bool] = field(default_factory=dict)

    def run(self, work: Callable[[], Result]) -> Result:
        with ExitStack() as stack:
            if not _recorders:
                _listen(stack)
            _recorders.append(self)
            stack.callback(_recorders.pop)
            return work()

    @property
    def found(self) -> set[Read]:
        return {read for read, _ in self.reads}

    def is_foreign(self, package: str) -> bool:
        if package not in self._foreign:
            self._foreign[package] = package in self.packages or is_users_module(package)
        return self._foreign[package]

    def callers(self, ignored: tuple[str, ...] = ()) -> tuple[Caller, ...]:
        """List the user's functions on the stack; none if an `ignored` module acts for them."""
        callers: list[Caller] = []
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not Recorder.run.__code__:
            module = frame.f_globals.get("__name__") or "unnamed"
            if self.is_foreign(module.partition(".")[0]):
                callers.append((frame.f_code.co_filename, frame.f_code.co_firstlineno))
            elif not callers and f"{module}.".startswith(ignored):
                return ()
            frame = frame.f_back
        return tuple(callers)


_recorders: list[Recorder] = []
_history: set[tuple[Read, Caller]] = set()
_thread = threading.local()


@contextmanager
def _unobserved() -> Iterator[None]:
    before, _thread.busy = getattr(_thread, "busy", False), True
    try:
        yield
    finally:
        _thread.busy = before


def _note(kind: Kind | Literal["written", "code"], name: object) -> None:
    if not _recorders or getattr(_thread, "busy", False):
        return
    if not isinstance(name, str | bytes | os.PathLike):
        return  # It is a file that is already open.
    with _unobserved():
        recorder, name = _recorders[-1], os.fsdecode(name)
        ignored: tuple[str, ...] = (
            HOUSEKEEPING if kind == "code" else (*HOUSEKEEPING, *IMPORT_SYSTEM)
        )
        if kind not in ("file", "written", "code") and name != UNOBSERVABLE["os.fork"]:
            ignored += ("torch.",)  # Its settings differ between a login node and a job.
        if not (callers := recorder.callers(ignored)):
            return
        if kind == "written":
            recorder.written.add(name)
        elif kind in ("variable", "unknown") or (is_users(name) and name not in recorder.written):
            read = Read.now("file" if kind == "code" else kind, name)
            recorder.reads.add((read, callers))
            _history.add((read, callers[0]))


def earlier_reads(functions: set[Caller]) -> set[Read]:
    """Return what the functions have read in this process, which they may have remembered."""
    return {read for read, caller in list(_history) if caller in functions and read.holds()}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _recorders:
        return
    if event == "open":
        replaces = arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
        _note("written" if replaces else "file", arguments[0])
    elif event == "sqlite3.connect":
        _note("file", arguments[0])
    elif event in ("os.listdir", "os.scandir"):
        _note("folder", arguments[0] or ".")
    elif event == "exec" and getattr(arguments[0], "co_filename", "").endswith(".py"):
        _note("code", arguments[0].co_filename)
    elif event in UNOBSERVABLE:
        _note("unknown", UNOBSERVABLE[event])


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_audit)  # It cannot be removed, and is idle while nothing records.


def _listen(stack: ExitStack) -> None:
    """Wrap the readers that raise no audit event, until `stack` closes."""

    def replace(owner: object, name: str, wrapper: object) -> None:
        if name in vars(owner):
            stack.callback(setattr, owner, name, vars(owner)[name])
        else:
            stack.callback(delattr, owner, name)
        setattr(owner, name, wrapper)

    def noting(owner: object, name: str, kind: Kind, position: int | None) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def wrapper(*given: Any, **named: Any) -> Any:
            values = [*given, *named.values()]
            _note(kind, ALL_VARIABLES if position is None else values[position])
            return original(*given, **named)

        # A class stays one, for a module that imports it meanwhile and uses it in annotations.
        as_class = type(name, (), {"__new__": lambda _, *given, **named: wrapper(*given, **named)})
        replace(owner, name, as_class if isinstance(original, type) else wrapper)

    _install_audit_hook()
    noting(type(os.environ), "__getitem__", "variable", 1)
    noting(type(os.environ), "__iter__", "variable", None)
    noting(os, "stat", "path", 0)
    noting(torch._C, "import_ir_module", "file", 1)  # torch.jit.load
    noting(torch.UntypedStorage, "from_file", "file", 0)  # safetensors, however it was imported
    for name in ("safetensors.torch", "safetensors.numpy"):
        noting(importlib.import_module(name), "safe_open", "file", 0)
    noting(safetensors, "safe_open", "file", 0)

    statement, function = builtins.__import__, importlib._bootstrap._gcd_import  # type: ignore[attr-defined]

    def by_statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        def work() -> Any:
            return statement(name, globals, locals, fromlist, level)

        return _observe_import(work, "." * level + name, globals or {}, fromlist or ())

    def by_function(name: str, package: str | None = None, level: int = 0) -> Any:
        importer = {"__package__": package}
        return _observe_import(lambda: function(name, package, level), "." * level + name, importer)

    replace(builtins, "__import__", by_statement)
    replace(importlib._bootstrap, "_gcd_import", by_function)


def _observe_import(
    work: Callable[[], Any], name: str, importer: dict[str, Any], taken: Iterable[str] = ()
) -> Any:
    if not _recorders or getattr(_thread, "busy", False):
        return work()
    recorder = _recorders[-1]
    frame = sys._getframe(1).f_back  # There is none in a thread of compiled code, as on a GPU.
    if frame and frame.f_globals is vars(importlib):
        frame = frame.f_back
    module = frame and (frame.f_globals.get("__name__") or "unnamed")
    if not (module and recorder.is_foreign(module.partition(".")[0])):
        return work()  # A library imports for itself.
    callers = recorder.callers()
    name = resolve_name(name, importer.get("__package__"))
    if (asked := (f"{name} {taken}", callers)) in recorder.imports:
        return work()
    with _unobserved():
        refuse_hidden_neighbour(name.partition(".")[0], importer)
    try:
        return importing(work)
    finally:
        recorder.imports.add(asked)
        reads = {Read.now("library", name.partition(".")[0])}
        if name in sys.modules and is_users_module(name):
            modules = {name, *(f"{name}.{each}" for each in taken)} & sys.modules.keys()
            reads = {Read.now("module", module) for module in modules}.union(
                *map(import_reads, modules)
            )
        recorder.reads.update((read, callers) for read in reads)


@dataclass
class _Imported:
    reads: set[Read]
    snapshot: str = ""


_imported: dict[str, _Imported] = {}
"""The user's modules that were imported under observation."""


def importing(work: Callable[[], Result]) -> Result:
    """Do work that may import modules of the user's, and remember what each import read."""
    before, recorder = set(sys.modules), Recorder()
    try:
        return recorder.run(work)
    finally:
        with _unobserved():
            new = [name for name in sys.modules.keys() - before if is_users_module(name)]
            for name in new:
                file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
                own = {Read.now("file", file)} if file else set()
                _imported.setdefault(name, _Imported(own | recorder.found))
            for name in _imported.keys() & sys.modules.keys():
                # A package gains an attribute with each of its modules.
                if any(f"{each}.".startswith(f"{name}.") for each in new):
                    _imported[name].snapshot = take_snapshot(sys.modules[name]).digest


def import_reads(module: str) -> set[Read]:
    return _imported[module].reads if module in _imported else set()


def forget_changed_modules() -> None:
    """Unload all of the user's modules if one has changed, since they may hold its objects."""
    reads = {read for each in _imported.values() for read in each.reads if read.kind != "module"}
    if _imported.keys() <= sys.modules.keys() and all(read.holds() for read in reads):
        return
    for name in _imported.keys() & sys.modules.keys():
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
        if not file.endswith((".so", ".pyd")):  # Compiled code cannot be loaded twice.
            del sys.modules[name]
            with suppress(OSError):  # Python's bytecode cache misses an edit within a second.
                Path(cache_from_source(file)).unlink()
    _imported.clear()
    importlib.invalidate_caches()
