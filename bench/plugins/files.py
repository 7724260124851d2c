"""Loading `file.py:name`, and a digest of the code that it stands on."""

import ast
import sys
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import cache_from_source, find_spec, module_from_spec
from pathlib import Path
from typing import Any

from bench.config import names
from bench.errors import BenchError, InputError
from bench.plugins.shadowing import INTERNAL_PACKAGES, clash
from reports.records.sealed import digest

OUR_FOLDER = Path(__file__).resolve().parents[2]
MODULE_PREFIX = "bench_plugin_"

_neighbours: dict[Path, str] = {}
"""The syntax tree that each had when a plug-in last imported it."""


def split_reference(reference: str) -> tuple[Path, str] | None:
    """The file and name of `file.py:name`, or None for any other kind of reference."""
    if reference.endswith(".py"):
        raise InputError(f"Say what to take from the file, as in {reference}:MyClass.")
    file, _, name = reference.rpartition(":")
    return (Path(file).expanduser().resolve(), name) if file.endswith(".py") else None


def source_digest(path: Path) -> str:
    """Of the file and the neighbours that it imports, whatever their comments and layout."""
    return digest(sorted(_syntax_trees(path).values()))


def _syntax_trees(path: Path) -> dict[Path, str]:
    trees: dict[Path, str] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) in trees:
            continue
        try:
            tree = ast.parse(file.read_bytes(), file)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"Cannot read the plug-in {file}: {error}") from error
        trees[file] = ast.dump(tree)
        waiting += _imported_neighbours(tree, file, path.parent)
    return trees


def _imported_neighbours(tree: ast.AST, file: Path, root: Path) -> list[Path]:
    modules: list[tuple[Path, str]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [(root, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = file.parents[node.level - 1] if node.level else root
            package = f"{node.module}." if node.module else ""
            modules += [(base, package + alias.name) for alias in node.names]
    found = []
    for base, module in modules:
        parts = module.split(".")
        if base == OUR_FOLDER and parts[0] in ("bench", *INTERNAL_PACKAGES):
            continue
        if base.name in ("site-packages", "dist-packages"):
            continue  # Its neighbours are other people's libraries.
        stems = [base.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
        files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
        present = [file for file in files if file.is_file()]
        if present and base == root and parts[0] in INTERNAL_PACKAGES:
            raise clash(present[0], parts[0])
        found += present
    return found


def load_from_file(path: Path, name: str, source: str | None = None) -> Any:
    """With `source`, take the code that had this digest, even if the file was edited since."""
    module_name = _module_name(path, source or source_digest(path))
    load_module(path, module_name)
    public = {key: value for key, value in vars(sys.modules[module_name]).items() if key[0] != "_"}
    if name in public:
        return public[name]
    own = [key for key, value in public.items() if getattr(value, "__module__", "") == module_name]
    return public[names.match(name, own, f"name in {path.name}:")]


def load_module(path: Path, module_name: str) -> None:
    if module_name not in sys.modules:
        if module_name != _module_name(path, source_digest(path)):
            raise BenchError(f"the plug-in {path} changed while the run was under way")
        _run_as_module(path, module_name)


def _module_name(path: Path, source: str) -> str:
    return MODULE_PREFIX + digest([str(path), source])


def _refresh_neighbours(path: Path) -> None:
    """The neighbours that run must be the ones in the digest, and as they are now."""
    invalidate_caches()
    for file, tree in _syntax_trees(path).items():
        if file == path or not file.is_relative_to(path.parent):
            continue
        name = ".".join(file.relative_to(path.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        )
        spec = None if "." in name else find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve() != file.resolve():
            raise InputError(
                f"{path} imports {name}, which is {spec.origin} and not {file}. Rename yours."
            )
        if _neighbours.get(file, tree) != tree:
            sys.modules.pop(name, None)
            Path(cache_from_source(str(file))).unlink(missing_ok=True)
        _neighbours[file] = tree


def _run_as_module(path: Path, module_name: str) -> None:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that it hides nothing.
    _refresh_neighbours(path)
    module = module_from_spec(ModuleSpec(module_name, None, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[module_name] = module
    try:
        # Not through the import system, whose bytecode cache misses an edit within a second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[module_name]
        raise InputError(f"The plug-in {path} failed to load: {error!r}") from error
