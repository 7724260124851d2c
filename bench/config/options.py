"""How an option is declared. Its flag, its help, and its place in keys and commands follow."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from bench.errors import InputError


class Decides(Enum):
    """The part of a result that an option affects. Every option must state one."""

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
    """Marks a field of `Options`, within `Annotated`. The field's docstring is its help."""

    panel: str
    metavar: str | None = None
    """None for a switch, which takes no value."""
    flag: str = ""
    """By default the field's name. A flag without dashes is a positional argument."""
    decides: Decides = Decides.SPEC
    separator: str | None = ","
    """The text that joins several values in one word. With None, the flag is repeated."""

    @property
    def is_argument(self) -> bool:
        return not self.flag.startswith("-")

    def words(self, value: Any) -> list[str]:
        """Return the words of a command line that give this value."""
        if self.metavar is None:
            return [self.flag] if value else []
        if isinstance(value, Mapping):
            texts = [f"{key}={_text(item)}" for key, item in value.items()]
        elif isinstance(value, tuple | list):
            texts = [_text(item) for item in value]
            texts = [self.separator.join(texts)] if self.separator else texts
        else:
            texts = [_text(value)]
        return texts if self.is_argument else [word for text in texts for word in (self.flag, text)]


class Options(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Validate the fields, skipping any that is None. An error names the field's flag."""
        try:
            return cls(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            flag = options_of(cls)[str(first["loc"][0])].flag
            if first["type"] == "missing":
                raise InputError(f"{flag} must be given.") from error
            reason = first["msg"].replace("Input", "it").removeprefix("Value error, ")
            raise InputError(f"{flag} cannot be '{first['input']}': {reason}.") from error

    def chosen(self, *roles: Decides) -> dict[str, Any]:
        """Return the options of these roles that differ from their defaults, by field name."""
        return {
            name: getattr(self, name)
            for name, option in options_of(type(self)).items()
            if option.decides in roles
            and getattr(self, name) != type(self).model_fields[name].default
        }


@cache
def options_of(cls: type[Options]) -> dict[str, Option]:
    """Return a class's options by the names of their fields."""
    return {
        name: replace(mark, flag=mark.flag or "--" + name.replace("_", "-"))
        for name, field in cls.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Option)
    }


def _text(value: Any) -> str:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else json.dumps(value)
