"""Which files and modules are the user's, and which of them another module hides.

This module imports none of the packages that a user's file could shadow.
"""

import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.errors import InputError

OUR_FOLDER = Path(__file__).resolve().parents[2]
MODULE_PREFIX = "bench_plugin_"

INTERNAL_PACKAGES = ("attacks", "defenses", "reports")
OUR_PACKAGES = ("bench", *INTERNAL_PACKAGES)
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
OTHER_FOLDERS = [
    *(Path(folder) for folder in (sysconfig.get_path("stdlib"), "/proc", "/sys")),
    *(OUR_FOLDER / package for package in OUR_PACKAGES),
]


@cache
def is_users(place: str) -> bool:
    """Whether a file or folder is not a library's, Python's, the system's or our own."""
    path = Path(place)
    return LIBRARY_FOLDERS.isdisjoint(path.parts) and not any(
        map(path.is_relative_to, OTHER_FOLDERS)
    )


def is_users_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package == "__main__" or package.startswith(MODULE_PREFIX):
        return True
    if package in OUR_PACKAGES:
        return False
    namespace = getattr(sys.modules.get(package), "__dict__", {})
    if place := namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None):
        return is_users(place)
    return package not in sys.stdlib_module_names  # It is built in, or was run from a text.


def split_reference(reference: str) -> tuple[Path, str] | None:
    """Split `file.py:name`, or return None for any other kind of reference."""
    if reference.endswith(".py"):
        raise InputError(f"Say what to take from the file, as in {reference}:MyClass.")
    file, _, name = reference.rpartition(":")
    return (Path(file).expanduser().resolve(), name) if file.endswith(".py") else None


def refuse_shadowing() -> None:
    """Refuse a user's file, such as attacks.py, that hides one of our packages."""
    for name in INTERNAL_PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != OUR_FOLDER / name:
            raise _clash(Path(spec.origin), name)


def refuse_hidden_neighbour(name: str, importer: Mapping[str, Any]) -> None:
    """Refuse `import name` in a plug-in's file if it would not give the file next to that."""
    file = importer.get("__file__")
    if not (file and is_users(file)) or importer.get("__package__"):
        return
    for own in (Path(file).with_name(f"{name}.py"), Path(file).with_name(name) / "__init__.py"):
        spec = find_spec(name) if own.is_file() and own != Path(file) else None
        if spec and spec.origin and Path(spec.origin).resolve() != own.resolve():
            if name in INTERNAL_PACKAGES:
                raise _clash(own, name)
            raise InputError(
                f"{file} imports {name}, which is {spec.origin} and not {own}. Rename yours."
            )


def _clash(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} and a package of fdt-bench are both imported as '{name}'. "
        f"Rename yours, for example to my_{name}."
    )
