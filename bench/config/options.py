"""How an option is declared. Its flag, its help, and its place in keys and commands follow."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any, get_type_hints


class Decides(Enum):
    """What an option has a say in. Every option must state it, so that none is forgotten."""

    VALUE = auto()
    """The ensemble or its images, by the value as typed. Unless it has its default, the value
    joins the keys of all measurements, the series, and the command that repeats a result."""
    SPEC = auto()
    """A field of `EnsembleSpec`, such as the fingerprint of the images, which stands for it in
    the keys. The value as typed joins only the command."""
    MEASUREMENT = auto()
    """Which measurements are made. Each puts its own part of it into its key and command."""
    NOTHING = auto()
    """Only where or how the work is done."""


@dataclass(frozen=True)
class Option:
    """Marks a field of a request, within `Annotated`. A flag without dashes is an argument."""

    flag: str
    metavar: str | None
    help: str
    panel: str
    decides: Decides
    takes: Any = str
    """The type that the command line hands over; `dict` stands for repeated KEY=VALUE."""
    separator: str | None = ","
    """What joins several values in one word; with None, the flag is repeated."""

    @property
    def is_argument(self) -> bool:
        return not self.flag.startswith("-")

    def words(self, value: Any) -> list[str]:
        """The words of a command line that give this value."""
        if self.takes is bool:
            return [self.flag] if value else []
        if isinstance(value, Mapping):
            texts = [f"{key}={_text(item)}" for key, item in value.items()]
        elif isinstance(value, tuple | list):
            texts = [_text(item) for item in value]
            texts = [self.separator.join(texts)] if self.separator else texts
        else:
            texts = [_text(value)]
        return texts if self.is_argument else [word for text in texts for word in (self.flag, text)]


@cache
def options_of(cls: type) -> dict[str, Option]:
    """Those of a request or of `Placement`, by their fields' names."""
    hints = get_type_hints(cls, include_extras=True)
    return {
        name: mark
        for name, hint in hints.items()
        for mark in getattr(hint, "__metadata__", ())
        if isinstance(mark, Option)
    }


def _text(value: Any) -> str:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else json.dumps(value)
