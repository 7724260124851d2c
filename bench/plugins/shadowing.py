"""Three of our packages have names that researchers also give their own files."""

from importlib.util import find_spec
from pathlib import Path

from bench.errors import InputError

INTERNAL_PACKAGES = ("attacks", "defenses", "reports")


def refuse_shadowing() -> None:
    installed = Path(__file__).resolve().parents[2]
    for name in INTERNAL_PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != installed / name:
            raise clash(Path(spec.origin), name)


def clash(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} and a package of fdt-bench are both imported as '{name}'. "
        f"Rename yours, for example to my_{name}."
    )
