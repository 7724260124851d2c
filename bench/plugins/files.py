"""Loading `file.py:name` as it is now, with the modules that it imports.

This module imports none of the packages that a user's file could shadow.
"""

import ast
import hashlib
import sys
import sysconfig
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import cache_from_source, find_spec, module_from_spec
from pathlib import Path
from typing import Any

from bench.config import names
from bench.errors import BenchError, InputError

OUR_FOLDER = Path(__file__).resolve().parents[2]
MODULE_PREFIX = "bench_plugin_"

INTERNAL_PACKAGES = ("attacks", "defenses", "reports")
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
OUTSIDE_READS = {
    *("open", "read_text", "read_bytes", "read_csv", "read_image", "imread", "fromfile"),
    *("load", "load_file", "loadtxt", "genfromtxt", "from_pretrained", "load_state_dict_from_url"),
    *("environ", "getenv", "argv", "import_module", "spec_from_file_location"),
}
"""The names by which code reads a file or the environment."""

_imported: dict[str, tuple[Path, str]] = {}
"""The user's modules that plug-ins imported, each with its file and the digest that it had."""


def refuse_shadowing() -> None:
    """Three of our packages have names that researchers also give their own files."""
    for name in INTERNAL_PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != OUR_FOLDER / name:
            raise _clash(Path(spec.origin), name)


def _clash(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} and a package of fdt-bench are both imported as '{name}'. "
        f"Rename yours, for example to my_{name}."
    )


def is_users(place: str | None) -> bool:
    """Whether a module's file or folder is not a library's, Python's or our own."""
    if place is None or not (path := Path(place)).exists():
        return False
    others = [
        Path(sysconfig.get_path("stdlib")),
        *(OUR_FOLDER / p for p in ("bench", *INTERNAL_PACKAGES)),
    ]
    return LIBRARY_FOLDERS.isdisjoint(path.parts) and not any(map(path.is_relative_to, others))


def split_reference(reference: str) -> tuple[Path, str] | None:
    """The file and name of `file.py:name`, or None for any other kind of reference."""
    if reference.endswith(".py"):
        raise InputError(f"Say what to take from the file, as in {reference}:MyClass.")
    file, _, name = reference.rpartition(":")
    return (Path(file).expanduser().resolve(), name) if file.endswith(".py") else None


def source_digest(path: Path) -> str:
    """Of the file and the neighbours that it imports, whatever their comments and layout."""
    return _digest(*sorted(_syntax_trees(path).values()))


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
        if base.name in LIBRARY_FOLDERS:
            continue  # Its neighbours are other people's libraries.
        stems = [base.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
        files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
        present = [file for file in files if file.is_file()]
        if present and base == root and parts[0] in INTERNAL_PACKAGES:
            raise _clash(present[0], parts[0])
        found += present
    return found


def load_from_file(path: Path, name: str, source: str | None = None) -> Any:
    """With `source`, take the code that had this `source_digest`, even if it was edited since."""
    module_name = _module_name(path, source or source_digest(path))
    if source is None:
        _forget_edited_modules()
    load_module(path, module_name)
    public = {key: value for key, value in vars(sys.modules[module_name]).items() if key[0] != "_"}
    if name in public:
        return public[name]
    own = [key for key, value in public.items() if getattr(value, "__module__", "") == module_name]
    return public[names.match(name, own, f"name in {path.name}:")]


def load_module(path: Path, module_name: str) -> None:
    if module_name not in sys.modules:
        if module_name != _module_name(path, source_digest(path)):
            raise changed_under_way(path)
        _run_as_module(path, module_name)


def changed_under_way(path: Path) -> BenchError:
    return BenchError(f"the plug-in {path} changed while the run was under way")


def forget_if_it_reads(path: Path) -> None:
    """A file that reads a configuration as it is imported must run again to see a change."""
    module_name = _module_name(path, source_digest(path))
    if module_name in sys.modules:
        code = compile(path.read_bytes(), path, "exec")
        if OUTSIDE_READS.intersection(code.co_names):
            del sys.modules[module_name]


def watch_imports(before: set[str]) -> None:
    """Note the user's modules that are not among `before`, to import them again after an edit."""
    for name in sys.modules.keys() - before:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if file and file.endswith(".py") and is_users(file) and not name.startswith(MODULE_PREFIX):
            _imported[name] = Path(file), file_digest(Path(file))


def file_digest(path: Path) -> str:
    try:
        return _tree_digest(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ""


@cache
def _tree_digest(text: bytes) -> str:
    return _digest(ast.dump(ast.parse(text)))


def _digest(*texts: str) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]


def _module_name(path: Path, source: str) -> str:
    return MODULE_PREFIX + _digest(str(path), source)


def _forget_edited_modules() -> None:
    """After one edit all of them go, since any may hold what it took from another."""
    if all(file_digest(file) == digest for file, digest in _imported.values()):
        return
    for name, (file, _) in _imported.items():
        sys.modules.pop(name, None)
        Path(cache_from_source(str(file))).unlink(missing_ok=True)
    _imported.clear()
    for name in [name for name in sys.modules if name.startswith(MODULE_PREFIX)]:
        del sys.modules[name]


def _refuse_hidden_neighbours(path: Path) -> None:
    for file in _syntax_trees(path):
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


def _run_as_module(path: Path, module_name: str) -> None:
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that it hides nothing.
    invalidate_caches()
    _refuse_hidden_neighbours(path)
    module = module_from_spec(ModuleSpec(module_name, None, origin=str(path)))
    module.__file__ = str(path)
    before = set(sys.modules)
    sys.modules[module_name] = module
    try:
        # Not through the import system, whose bytecode cache misses an edit within a second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except BaseException as error:
        del sys.modules[module_name]
        if not isinstance(error, Exception):
            raise
        raise InputError(f"The plug-in {path} failed to load: {error!r}") from error
    finally:
        watch_imports(before)
