"""What a command, a study or a Python call asks for, checked before any work."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from bench.config import names
from bench.config.arguments import FIELDS
from bench.config.settings import parse_value
from bench.errors import InputError

MAX_MEMBERS = 256
MAX_UNITS = 100_000
FLAGS = {field: flag for flag, field in FIELDS.items()} | {"settings": "set"}


def _items(value: Any) -> list[Any]:
    """One value, several, or text with commas."""
    if value is None:
        return []
    several = isinstance(value, Iterable) and not isinstance(value, str)
    items = []
    for item in value if several else [value]:
        if isinstance(item, str):
            if not (parts := [part.strip() for part in item.split(",") if part.strip()]):
                raise ValueError("it is empty")
            items += parts
        else:
            items.append(item)
    return items


def _numbers(value: Any) -> list[Any]:
    return [parse_value(item) if isinstance(item, str) else item for item in _items(value)]


def _paths(value: Any) -> list[str]:
    if value is None:
        return []
    return [os.fspath(item) for item in ([value] if isinstance(value, str | Path) else value)]


def one_of(kind: str, *known: str) -> BeforeValidator:
    return BeforeValidator(lambda name: name and names.match(str(name), known, kind))


Item = TypeVar("Item")
References = Annotated[tuple[Any, ...], BeforeValidator(_items)]
Numbers = Annotated[tuple[Item, ...], BeforeValidator(_numbers)]
Paths = Annotated[tuple[str, ...], BeforeValidator(_paths)]
NameOrPath = Annotated[str, BeforeValidator(os.fspath)]
Count = Annotated[int, Field(ge=1)]


class Request(BaseModel):
    """What training and evaluating have in common. An empty field is the preset's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    dataset: NameOrPath
    data_dir: Path | None = None
    split: Annotated[Literal["test", "val"], one_of("split", "test", "val")] = "test"
    image_size: tuple[Count, Count] | None = None
    preset: str | None = None
    arch: Any = None
    rule: Annotated[
        Literal["softmax", "logits", "vote"] | None, one_of("rule", "softmax", "logits", "vote")
    ] = None
    attacks: References = ()
    eps: Numbers[Annotated[float, Field(gt=0)]] = ()
    norm: Annotated[Literal["linf", "l2"], one_of("norm", "linf", "l2")] = "linf"
    images: Count | None = None
    settings: dict[str, Any] = {}
    label: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    save_adversarial: bool = False

    @classmethod
    def of(cls, **fields: Any) -> Self:
        try:
            return cls(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            field = str(first["loc"][0])
            flag = FLAGS.get(field, field).replace("_", "-")
            if first["type"] == "missing":
                raise InputError(f"--{flag} must be given.") from error
            reason = first["msg"].replace("Input", "it").removeprefix("Value error, ")
            raise InputError(f"--{flag} cannot be '{first['input']}': {reason}.") from error

    @field_validator("image_size", mode="before")
    @classmethod
    def _height_and_width(cls, size: Any) -> Any:
        sides = size.lower().replace("×", "x").split("x") if isinstance(size, str) else _items(size)
        return (sides * 2 if len(sides) == 1 else sides) or None

    @field_validator("eps")
    @classmethod
    def _each_once(cls, eps: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(eps)))

    @model_validator(mode="after")
    def _refuse_pixel_levels(self) -> Self:
        if self.norm == "linf" and (largest := max(self.eps, default=-math.inf)) >= 1:
            raise InputError(
                f"Pixels lie in [0, 1], so --eps {largest:g} would allow any image at all. "
                f"Did you mean --eps {largest:g}/255?"
            )
        return self


class TrainRequest(Request):
    dataset: NameOrPath = "digits"
    defenses: References = ()
    members: Annotated[int, Field(ge=1, le=MAX_MEMBERS)] = 3
    seeds: Numbers[Annotated[int, Field(ge=0)]] = ()
    epochs: Count | None = None
    init: Paths = ()


class EvalRequest(Request):
    models: Annotated[Paths, Field(min_length=1, max_length=MAX_MEMBERS)]
    mean: Numbers[Annotated[float, Field(ge=0, le=1)]] = ()
    std: Numbers[Annotated[float, Field(gt=0, le=1)]] = ()
    relu_slope: Annotated[float, Field(ge=0, le=1)] = 0.0
    model_dir: Path = Path("models")
