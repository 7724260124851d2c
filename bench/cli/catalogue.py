"""The output of `bench list`."""

import dataclasses
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from attacks.contract import Attack
from bench.config.presets import presets
from bench.config.settings import descriptions
from bench.data import catalogue
from bench.errors import InputError
from bench.measure.evaluation import MEASUREMENTS
from bench.measure.protocol import SUITES
from bench.models import architecture
from bench.models.architecture import NARROW_ARCHITECTURES
from bench.plugins.methods import REGISTRIES, find_class
from defenses.defense import Defense
from defenses.recipe import Recipe


def print_catalogue(console: Console, defenses: Sequence[str], attacks: Sequence[str]) -> None:
    _heading(console, "Defenses (--set NAME.SETTING=VALUE; fdt.SETTING reaches every FDT variant)")
    _methods(console, Defense, defenses)
    _heading(console, "Training")
    _settings(console, "train", Recipe, "The recipe that all defenses share.")
    _heading(console, "Attacks (and any of ART's as art:Name)")
    _methods(console, Attack, attacks)
    for kind in MEASUREMENTS:
        if kind.name and kind.settings_type:
            _settings(console, kind.name, kind.settings_type)
    _heading(console, "Suites for the worst case")
    _grid(console, ((name, ", ".join(suite.attacks)) for name, suite in SUITES.items()))
    _heading(console, "Datasets (or the path of an .npz file or of image folders)")
    _grid(
        console,
        (
            (
                name,
                "×".join(map(str, facts.shape)),
                f"{len(facts.class_names)} classes",
                f"eps {facts.eps[0]} and {facts.eps[1]}",
            )
            for name, facts in catalogue().items()
        ),
    )
    _heading(console, "Architectures (or file.py:factory)")
    _grid(
        console,
        [[", ".join(n for n in architecture.REGISTRY.names() if n not in NARROW_ARCHITECTURES)]],
    )
    _heading(console, "Presets, and what they set over the defaults above")
    for preset in presets().values():
        changes = [f"{key}={_shown(value)}" for key, value in preset.set.items()]
        _grid(
            console, [(preset.name, ", ".join([preset.arch, f"{preset.images} images", *changes]))]
        )


def _methods(console: Console, contract: type, extra: Sequence[str]) -> None:
    for name in REGISTRIES[contract].names():
        try:
            _settings(console, name, find_class(contract, name)[1])
        except InputError as error:  # One broken installed plug-in must not hide the rest.
            _grid(console, [(name, str(error))])
    for origin, cls in (find_class(contract, reference) for reference in extra):
        _settings(console, origin.name, cls)


def _settings(console: Console, name: str, cls: type, summary: str | None = None) -> None:
    doc = summary or (cls.__doc__ or "").strip().partition("\n")[0]
    made_up = doc.startswith(f"{cls.__name__}(")  # A dataclass makes up a missing docstring.
    console.print(
        Padding(Text.assemble((name, "bold"), "  ", "" if made_up else doc), (0, 2), expand=False)
    )
    texts = descriptions(cls)
    rows = [
        (f"{field.name}={_shown(field.default)}", texts.get(field.name, ""))
        for field in dataclasses.fields(cls)
    ]
    _grid(console, rows, indent=6)


def _shown(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(_shown, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return "" if value is dataclasses.MISSING else str(value)


def _heading(console: Console, text: str) -> None:
    console.print(Text(f"\n{text}", "bold underline"))


def _grid(console: Console, rows: Iterable[Sequence[str]], indent: int = 2) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*map(Text, row))
    if grid.row_count:
        console.print(Padding(grid, (0, 0, 0, indent), expand=False))
