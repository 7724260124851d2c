"""The presets, which `presets.toml` holds."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from pydantic import BaseModel, ConfigDict

from bench.config import names


class Preset(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    arch: str
    stand_ins: bool = False
    """Whether narrow networks take the place of the built-in architectures."""
    images: int
    expensive_images: int
    budgets: int
    """How many of the dataset's two ε are used."""
    expensive_budgets: int
    attacks: list[str]
    set: dict[str, Any] = {}
    datasets: dict[str, dict[str, Any]] = {}


@cache
def presets() -> dict[str, Preset]:
    tables = tomllib.loads(files("bench.config").joinpath("presets.toml").read_text("utf-8"))
    return {name: Preset(name=name, **table) for name, table in tables.items()}


def find_preset(name: str) -> Preset:
    return presets()[names.match(name, presets(), "preset")]
