"""From the arguments of a command or of an API function to what is asked for, and where."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from bench.config.placement import Placement

# The flags are in the singular, as people say them.
FIELDS = {"defense": "defenses", "attack": "attacks", "model": "models", "name": "label"}


def sort_out(arguments: Mapping[str, Any], *own: str) -> tuple[dict[str, Any], Placement]:
    """A request's fields and the placement, from those given. `own` the caller handles itself."""
    given = {
        FIELDS.get(name, name): value
        for name, value in arguments.items()
        if value is not None and name not in own
    }
    placing = {
        field.name: given.pop(field.name) for field in fields(Placement) if field.name in given
    }
    return given, Placement(**placing)
