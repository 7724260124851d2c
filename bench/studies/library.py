"""The paper's studies, which come with the package."""

from collections.abc import Iterable
from pathlib import Path

from bench.config import names
from bench.errors import InputError

ALL = "all"
SHIPPED = (*(f"table{n}" for n in range(1, 11)), *(f"figure{n}" for n in range(4, 8)))


def shipped_files(wanted: Iterable[str]) -> list[Path]:
    chosen: list[str] = []
    for name in (part for word in wanted for part in word.split(",")):
        if name.lower().endswith(".toml"):
            raise InputError(f"A study of your own runs with: bench run {name}")
        known = names.match(name, [*SHIPPED, ALL], "study")
        chosen += SHIPPED if known == ALL else [known]
    return [Path(__file__).parent / "shipped" / f"{name}.toml" for name in dict.fromkeys(chosen)]


def copy_shipped(wanted: Iterable[str], folder: Path) -> list[Path]:
    copies = {folder / file.name: file for file in shipped_files(wanted)}
    if present := [copy for copy in copies if copy.exists()]:
        raise InputError(f"{present[0]} is already there, so nothing was copied.")
    for copy, file in copies.items():
        copy.write_bytes(file.read_bytes())
    return list(copies)
