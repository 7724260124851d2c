"""A digest of a live class, function or model: of all that a pickle of it would have to hold.

The user's code counts by value, with its closures and globals, and a library by its version.
Nothing is predicted about what the code will do: `reads.py` observes that.
"""

import copyreg
import dis
import hashlib
import io
import logging
import os
import re
import sys
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path, PurePath
from threading import Lock, RLock
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from bench.plugins.files import OUR_PACKAGES, is_users_module
from reports.records.sealed import digest

# As for built-in methods, their versions are recorded with a result and do not decide it.
FOUNDATIONS = ("torch", "numpy")
# These decide no result, or are observed when they are read.
IGNORED = logging.Logger, torch.device, *map(type, (os.environ, Lock(), RLock()))
GRAPH_RECORDS = ("_graph", "meta", "range_constraints")


@dataclass
class Snapshot:
    folder: Path
    """The plug-in's own. Paths inside it count as relative, so that a project can move."""
    digest: str = ""
    modules: set[str] = field(default_factory=set)
    """The user's modules that it reaches."""
    functions: set[tuple[str, int]] = field(default_factory=set)
    """The user's functions that it reaches, by file and first line."""
    files: set[str] = field(default_factory=set)
    """The files that its texts name. A compiled library may open these unseen."""
    obstacles: set[str] = field(default_factory=set)
    """The types of the objects that could not be looked into."""


def take_snapshot(value: object, folder: Path = Path("/-")) -> Snapshot:
    walk = _Walk(Snapshot(folder))
    walk.found.digest = digest(walk.describe(value))
    return walk.found


class _Walk:
    def __init__(self, found: Snapshot) -> None:
        self.found = found
        self.seen: dict[int, tuple[Any, object]] = {}  # With the object, so that its id lasts.

    def describe(self, value: Any) -> object:
        if type(value) is str or isinstance(value, PurePath):
            if "." in (text := str(value)) and os.path.isfile(text):  # noqa: PTH113
                self.found.files.add(text)
            return repr(text.replace(str(self.found.folder), "."))
        if value is None or type(value) in (bool, int, float, complex):
            return repr(value)
        if id(value) not in self.seen:
            self.seen[id(value)] = value, ["cycle", len(self.seen)]
            try:
                self.seen[id(value)] = value, digest(self._parts(value))
            except Exception:
                self.found.obstacles.add(type(value).__name__)
        return self.seen[id(value)][1]

    def _parts(self, value: Any) -> object:
        kind, describe = type(value), self.describe
        if kind in (bytes, bytearray, memoryview):
            return hashlib.sha256(value).hexdigest()
        if kind in (tuple, list):
            return [kind.__name__, *map(describe, value)]
        if kind in (dict, MappingProxyType):
            return [[describe(key), describe(item)] for key, item in list(value.items())]
        if kind in (set, frozenset):
            return [describe(item) for item in sorted(value, key=repr)]
        if isinstance(value, IGNORED) or (isinstance(value, io.IOBase) and not value.readable()):
            return None
        if isinstance(value, Tensor):
            return _tensor(value)
        if isinstance(value, ModuleType | type | FunctionType):
            return describe(self._definition(value))
        if isinstance(value, CodeType):
            self.found.functions.add((value.co_filename, value.co_firstlineno))
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_argcount
            return describe([value.co_code, value.co_exceptiontable, names, value.co_consts])
        return describe(_state(value))

    def _definition(self, value: ModuleType | type | FunctionType) -> object:
        if isinstance(value, FunctionType):
            module = value.__globals__.get("__name__") or "unnamed"
        else:
            module = value.__module__ if isinstance(value, type) else value.__name__
        if not is_users_module(module):
            return _of_library(value, module)
        self.found.modules.add(module)
        if isinstance(value, ModuleType):
            compiled = str(vars(value).get("__file__")).endswith((".so", ".pyd"))
            return [_public(value), compiled and _content(module)]
        if isinstance(value, type):
            return [value.__name__, value.__bases__, attributes(value)]
        code, used = value.__code__, set(_global_names(value.__code__))
        # With one of these, it can reach any global by a name that it computes.
        names = value.__globals__ if used & {"globals", "eval", "exec"} else used
        reached = {n: value.__globals__[n] for n in sorted(names) if _is_global(n, value)}
        constants = tuple(None if each is value.__doc__ else each for each in code.co_consts)
        return [code.replace(co_consts=constants), arguments(value), _public(value), reached]


def _state(value: Any) -> object:
    """Take an instance apart, as pickle does where it can."""
    if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return _script(value)
    if isinstance(value, nn.Module):
        # Hooks are filed under serial numbers, and each release of torch adds empty tables.
        own = {k: v for k, v in vars(value).items() if not (isinstance(v, dict | set) and not v)}
        if "dynamo_ctx" in own:  # torch.compile wraps a module in the compiler's own state.
            own = {k: v for k, v in own.items() if k == "_modules" or "_hooks" in k}
        if isinstance(value, torch.fx.GraphModule):  # Its code stands for its graph.
            own = {k: v for k, v in own.items() if k not in GRAPH_RECORDS}
            own["_modules"] = {k: v for k, v in value._modules.items() if k != "_guards_fn"}
        hooks = {k: [*v.values()] for k, v in own.items() if "_hooks" in k and isinstance(v, dict)}
        return [type(value), own | hooks]
    if isinstance(value, Enum):
        return [type(value), value.name, value.value]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [type(value), value.__func__]
    if isinstance(value, property | cached_property):
        return [getattr(value, name, None) for name in ("fget", "fset", "func")]
    if isinstance(value, weakref.ref):
        return value()
    if isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        return str(value)
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if not isinstance(reduced, str):
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    module = getattr(value, "__module__", None) or "builtins"
    if hasattr(value, "cache_clear") and is_users_module(module):
        value.cache_clear()  # Or else what it read for an earlier command would not be observed.
        return value.__wrapped__
    return [library(module), reduced, getattr(value, "__wrapped__", None)]


def _tensor(tensor: Tensor) -> object:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return None
    dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    content = dense.cpu().flatten().contiguous().view(torch.uint8).numpy().data
    return [str(tensor.dtype), list(tensor.shape), hashlib.sha256(content).hexdigest()]


def _script(program: Any) -> list[bytes]:
    """Return TorchScript's archive, less the source lines and serial numbers that vary."""
    archive = zipfile.ZipFile(io.BytesIO(program.save_to_buffer()))
    names = [n for n in archive.namelist() if not n.endswith(("debug_pkl", "serialization_id"))]
    return [re.sub(rb"\.___torch_mangle_\d+", b"", archive.read(name)) for name in names]


def _of_library(value: Any, module: str) -> object:
    if isinstance(value, FunctionType) and "<locals>" in value.__code__.co_qualname:
        # A library's decorator keeps the user's function, and its own arguments, in its closure.
        held = getattr(value, "_torchdynamo_orig_callable", None) or arguments(value)
        return [library(module), value.__code__.co_name, held]
    ours = module.partition(".")[0] in OUR_PACKAGES
    version = vars(value).get("version") if ours and isinstance(value, type) else None
    return [library(module), vars(value).get("__qualname__", value.__name__), version]


def library(module: str) -> str:
    """Name a module that does not count by value, with its version."""
    package = module.partition(".")[0]
    if package in OUR_PACKAGES:
        return "fdt-bench"
    if package in sys.stdlib_module_names or package in FOUNDATIONS:
        return module
    return f"{module} {_version(package) or _content(package)}"


@cache
def _version(package: str) -> str:
    found: list[object] = []
    for distribution in map(metadata.distribution, sorted(set(_owners().get(package, ())))):
        found.append(distribution.version.partition("+")[0])
        if distribution.read_text("direct_url.json"):
            # It came from a folder or a repository, where code changes under one version.
            found += [
                f.hash.value for f in distribution.files or () if f.hash and f.suffix == ".py"
            ]
    return digest(found) if found else ""


_owners = cache(metadata.packages_distributions)


def _content(module: str) -> str:
    """Hash the file of a module that no distribution owns, whether or not it has been imported."""
    with suppress(ValueError, OSError, AttributeError, TypeError):
        return hashlib.sha256(Path(find_spec(module).origin).read_bytes()).hexdigest()  # type: ignore[union-attr, arg-type]
    return ""


def attributes(cls: type) -> dict[str, Any]:
    """Return what the class's author wrote, without Python's bookkeeping."""
    return {
        name: item
        for name, item in sorted(vars(cls).items())
        if name not in ("_abc_impl", "citation")
        and (not name.startswith("__") or callable(item) or name == "__pydantic_fields__")
    }


def arguments(function: FunctionType) -> list[object]:
    """Return the values that a function was made with: its closure and its defaults."""
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not filled yet.
            cells[name] = cell.cell_contents
    cells.pop("__class__", None)
    return [cells, function.__defaults__, function.__kwdefaults__]


def _global_names(code: CodeType) -> Iterator[str]:
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in loads)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _is_global(name: str, function: FunctionType) -> bool:
    return name in function.__globals__ and not (name.startswith("__") and name.endswith("__"))


def _public(holder: object) -> dict[str, Any]:
    return {name: item for name, item in sorted(vars(holder).items()) if not name.endswith("__")}
