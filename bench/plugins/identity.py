"""A digest of a user's class or function, and of all that it reaches.

The walk follows live objects, since they are what will run: a function leads to its defaults, its
closure and the globals that it loads, and a class to its bases and attributes. A function's own
text counts by its syntax tree, and an installed library by its version.
"""

import argparse
import contextlib
import copyreg
import dataclasses
import dis
import hashlib
import inspect
import logging
import os
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cache, cached_property
from importlib import import_module, metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import torch
from pydantic import BaseModel

from bench.plugins.files import INTERNAL_PACKAGES, MODULE_PREFIX, OUTSIDE_READS, is_users
from bench.plugins.syntax import code_objects, function_syntax, side_effects
from reports.records.sealed import digest

OUR_PACKAGES = ("bench", *INTERNAL_PACKAGES)
# As for built-in methods, their versions are recorded with a result and do not decide it.
FOUNDATIONS = ("torch", "numpy")
CODE_BY_NAME = {"eval", "exec", "globals", "__import__"}
GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


@dataclasses.dataclass(frozen=True)
class Identity:
    digest: str
    variant: str | None
    """For what a function made: a digest of the values that it was made with."""
    modules: tuple[str, ...]
    """The user's modules that it reaches."""
    blind_spots: tuple[str, ...]
    """Why its results may change while its digest does not, as in 'loss uses environ'."""


def identify(value: Any, folder: Path) -> Identity:
    """`value` is a class or a function, and `folder` the one that holds its file."""
    walk = _Walk(folder)
    described = walk.describe(value)
    made = "<locals>" in getattr(value, "__qualname__", "")
    variant = digest(walk.describe(_made_with(value))) if made else None
    return Identity(
        digest(described), variant, tuple(walk.modules), tuple(dict.fromkeys(walk.blind_spots))
    )


class _Walk:
    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)
        self.modules: set[str] = set()
        self.blind_spots: list[str] = []
        self.effects: dict[str, list[object]] = {}
        # With the object, so that its id is not used again.
        self.seen: dict[int, tuple[Any, object]] = {}

    def describe(self, value: Any) -> object:
        """JSON data that differs whenever the value would behave differently."""
        if type(value) is str or isinstance(value, PurePath):
            # A constant made from `__file__` must survive a move of the project.
            return repr(str(value).replace(self.folder, "."))
        if value is None or type(value) in (bool, int, float, complex):
            return repr(value)
        if id(value) not in self.seen:
            self.seen[id(value)] = value, ["cycle", type(value).__name__]
            self.seen[id(value)] = value, digest(self._parts(value))
        return self.seen[id(value)][1]

    def _parts(self, value: Any) -> object:
        kind, describe = type(value), self.describe
        if kind in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if kind in (tuple, list):
            return [kind.__name__, *map(describe, value)]
        if kind in (dict, MappingProxyType):
            return [[describe(key), describe(item)] for key, item in list(value.items())]
        if kind in (set, frozenset):
            return sorted(str(describe(item)) for item in sorted(value, key=repr))
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, staticmethod | classmethod):
            return [kind.__name__, describe(value.__func__)]
        if isinstance(value, property):
            return describe([value.fget, value.fset])
        if isinstance(value, cached_property):
            return describe(value.func)
        if isinstance(value, Enum):
            return describe([kind, value.name])
        if isinstance(value, torch.Tensor):
            dense = value.detach().to_dense().cpu().flatten().contiguous()
            content = dense.view(torch.uint8).numpy().tobytes()
            return describe([str(value.dtype), list(value.shape), content])
        if isinstance(value, logging.Logger | torch.device) or value is os.environ:
            return kind.__name__  # These differ between machines.
        return self._instance(value)

    def _instance(self, value: Any) -> object:
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(2)
            if hasattr(value, "__wrapped__") and isinstance(reduced, str):
                reduced = type(value), value.__wrapped__
            if isinstance(reduced, str):  # The name of a built-in function, or of a constant.
                return [self._library(getattr(value, "__module__", None) or "builtins"), reduced]
            parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        except Exception:
            self.blind_spots.append(f"it holds a {type(value).__name__}")
            parts = [type(value), getattr(value, "__dict__", None)]
        return self.describe(parts)

    def _module(self, module: ModuleType) -> object:
        if not self._follows(module.__name__):
            return self._library(module.__name__)
        if str(vars(module).get("__file__")).endswith((".so", ".pyd")):
            self.blind_spots.append(f"{module.__name__} is compiled")
        return [self.describe(_public(module)), self._enter(module.__name__)]

    def _class(self, cls: type) -> object:
        if not self._follows(cls.__module__):
            version = vars(cls).get("version") if _package(cls.__module__) in OUR_PACKAGES else None
            return [self._library(cls.__module__), cls.__qualname__, version]
        parts = [cls.__name__, cls.__bases__, dict(sorted(_attributes(cls).items()))]
        return [self.describe(parts), self._enter(cls.__module__)]

    def _function(self, function: FunctionType) -> object:
        module, code = function.__globals__.get("__name__", ""), function.__code__
        cells = _cells(function)
        if not self._follows(module):
            if not self._is_users_code(function):
                home = function.__module__ or module
                if getattr(sys.modules.get(home), function.__name__, None) is function:
                    return [self._library(home), function.__name__]
            # A library's decorator keeps the user's function, and its own arguments, in cells.
            held = getattr(function, "_torchdynamo_orig_callable", cells)
            return [self._library(module), code.co_name, self.describe(held)]
        reached = {}
        for name, *attributes in sorted(self._loads(function)):
            for scope in (cells, function.__globals__):
                if name in scope and not _is_dunder(name):
                    path, item = self._narrowed(scope[name], attributes)
                    reached[".".join([name, *path])] = item
                    break
            else:
                if name in CODE_BY_NAME:
                    self.blind_spots.append(f"{function.__name__} uses {name}")
        names = {name for each in code_objects(code) for name in each.co_names}
        reads = sorted(names & OUTSIDE_READS)
        self.blind_spots += [f"{function.__name__} uses {name}" for name in reads]
        defaults = [function.__defaults__, function.__kwdefaults__]
        values = [defaults, _public(function), reached, self._imports(function)]
        return [function_syntax(function), self.describe(values), self._enter(module)]

    def _narrowed(self, value: Any, attributes: list[str]) -> tuple[list[str], Any]:
        """Of a module or a script's arguments, only the part that is used counts."""
        library = None
        for depth, name in enumerate(attributes):
            holder = isinstance(value, ModuleType | SimpleNamespace | argparse.Namespace)
            if not holder or name not in vars(value):
                attributes = attributes[:depth]
                break
            if isinstance(value, ModuleType):
                if self._follows(value.__name__):
                    self.modules.add(value.__name__)
                else:
                    library = library or (attributes[:depth], value)
            value = vars(value)[name]
        patched = self._is_users_code(value)
        return library if library and not patched else (attributes, value)

    def _is_users_code(self, value: object) -> bool:
        return isinstance(value, type | FunctionType) and self._follows(value.__module__ or "sys")

    def _loads(self, function: FunctionType) -> set[tuple[str, ...]]:
        """Each name that it takes from outside, with the attributes that it takes of that."""
        loads: list[list[str]] = []
        closure = function.__code__.co_freevars
        for code in code_objects(function.__code__):
            following = False
            for step in _instructions(code):
                free = step.opname.endswith("DEREF") and step.argval in closure
                if following and step.opname in ATTRIBUTE_LOADS:
                    loads[-1].append(step.argval)
                elif following := step.opname in GLOBAL_LOADS or free:
                    loads.append([step.argval])
        return set(map(tuple, loads))

    def _imports(self, function: FunctionType) -> list[Any]:
        """What the `import` statements in its body will give."""
        found: list[Any] = []
        for code in code_objects(function.__code__):
            steps = _instructions(code)
            for level, taken, step in zip(steps, steps[1:], steps[2:], strict=False):
                if step.opname == "IMPORT_NAME":
                    name = "." * level.argval + step.argval
                    try:
                        name = resolve_name(name, function.__globals__.get("__package__"))
                        found.append(self._import(name, taken.argval))
                    except Exception:
                        self.blind_spots.append(f"{function.__name__} imports {name}")
        return found

    def _import(self, name: str, taken: tuple[str, ...] | None) -> Any:
        if (spec := find_spec(_package(name))) is None:
            raise ModuleNotFoundError(name)
        if not is_users(spec.origin or next(iter(spec.submodule_search_locations or ()), None)):
            return self._library(name)
        module = import_module(name)
        if not taken:
            return module
        return [
            getattr(module, each) if hasattr(module, each) else import_module(f"{name}.{each}")
            for each in taken
        ]

    def _follows(self, module: str) -> bool:
        """Whether the module counts by its code, and not by its version."""
        package = _package(module)
        if package in OUR_PACKAGES:
            return False
        if package == "__main__" or package.startswith(MODULE_PREFIX):
            return True
        namespace = getattr(sys.modules.get(module), "__dict__", {})
        if place := namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None):
            return is_users(place)
        # It has no file: a part of a compiled library, or code that was run from a text.
        if package != module:
            return self._follows(package)
        return module not in sys.stdlib_module_names

    def _enter(self, module: str) -> list[object]:
        self.modules.add(module)
        return self._effects(module)

    def _effects(self, module: str) -> list[object]:
        """What importing a user's module does to libraries, which no name leads to."""
        if module not in self.effects:
            self.effects[module] = []
            namespace = getattr(sys.modules.get(module), "__dict__", {})
            registered, patches, imports = side_effects(namespace.get("__file__"))
            found = [self.describe(namespace.get(name)) for name in registered]
            for (name, *attributes), syntax in patches:
                owner = namespace.get(name)
                if isinstance(owner, ModuleType) and not self._follows(owner.__name__):
                    found += [syntax, self.describe(self._narrowed(owner, attributes)[1])]
            own = [name for name in imports if name in sys.modules and self._follows(name)]
            self.effects[module] = [*found, *filter(None, map(self._effects, own))]
        return self.effects[module]

    def _library(self, module: str) -> object:
        package = _package(module)
        if package in OUR_PACKAGES:
            return "fdt-bench"
        if package in sys.stdlib_module_names:
            return package.lstrip("_")  # Python moves its own classes between modules.
        if package in FOUNDATIONS:
            return module
        if not (versions := _versions(package)):
            self.blind_spots.append(f"{package} has no version")
        return [module, versions]


def _versions(package: str) -> list[object]:
    found: list[object] = []
    for name in sorted(set(_distributions().get(package, ()))):
        distribution = metadata.distribution(name)
        found.append(distribution.version.partition("+")[0])
        if distribution.read_text("direct_url.json"):
            # From a folder or a repository, where code changes under one version.
            files = [file for file in distribution.files or () if file.suffix == ".py"]
            found.append(digest([file.hash.value for file in files if file.hash]))
    return found


_distributions = cache(metadata.packages_distributions)


def _attributes(cls: type) -> dict[str, Any]:
    """What the class's author wrote, without what Python adds, which differs between versions."""
    found = {}
    for name, item in vars(cls).items():
        if _is_dunder(name) or (issubclass(cls, Enum) and name.startswith("_")):
            inner = inspect.unwrap(getattr(item, "__func__", item))
            written = isinstance(inner, FunctionType) and inner.__module__ == cls.__module__
            if not written or inner.__code__.co_qualname.startswith("__create_fn__"):
                continue
        if name not in ("_abc_impl", "citation"):
            found[name] = item
    if issubclass(cls, Enum):
        found |= {name: member.value for name, member in cls.__members__.items()}
    if issubclass(cls, tuple):
        found = {name: item for name, item in found.items() if not _is_namedtuples(name, cls)}
    if dataclasses.is_dataclass(cls):
        found["<fields>"] = [
            [field.name, *(x for x in (field.default, field.default_factory) if _is_given(x))]
            for field in dataclasses.fields(cls)
        ]
    if issubclass(cls, BaseModel):
        found["<fields>"] = [[k, f.default, f.default_factory] for k, f in cls.model_fields.items()]
    return found


def _is_namedtuples(name: str, cls: type) -> bool:
    return name in ("_make", "_replace", "_asdict", *getattr(cls, "_fields", ()))


def _is_given(default: object) -> bool:
    return default is not dataclasses.MISSING


def _made_with(value: Any) -> list[Any]:
    """A function's closure and defaults; a class's constants, and those of its methods."""
    if isinstance(value, FunctionType):
        cells = {name: item for name, item in _cells(value).items() if name != "__class__"}
        return [cells, value.__defaults__, value.__kwdefaults__]
    attributes = _attributes(value) if isinstance(value, type) else {}
    return [_made_with(x) if isinstance(x, FunctionType) else x for x in attributes.values()]


def _cells(function: FunctionType) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is not filled yet.
            cells[name] = cell.cell_contents
    return cells


def _public(holder: object) -> dict[str, Any]:
    return {name: item for name, item in sorted(vars(holder).items()) if not _is_dunder(name)}


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
