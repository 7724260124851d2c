"""Types for the settings of attacks and defenses, and what makes an attack's weaker."""

from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

Rule = Literal["softmax", "logits", "vote"]
"""The names of the built-in combiners."""

Norm = Literal["linf", "l2", "l1", "l0"]
"""The names of the threats."""

Count = Annotated[int, Gt(0)]
Positive = Annotated[float, Gt(0), Le(1e6)]
NonNegative = Annotated[float, Ge(0), Le(1e6)]
Share = Annotated[float, Ge(0), Le(1)]


def lowered(settings: object, *names: str) -> bool:
    """Whether any of these fields is below its default."""
    return any(getattr(settings, name) < getattr(type(settings), name) for name in names)


def changed(settings: object, *names: str) -> bool:
    """Whether any of these fields, which can weaken an attack either way, left its default."""
    return any(getattr(settings, name) != getattr(type(settings), name) for name in names)


def incomplete(settings: object, name: str) -> bool:
    """Whether a tuple lacks one of its default entries."""
    return not set(getattr(settings, name)) >= set(getattr(type(settings), name))
