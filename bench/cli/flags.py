"""Giving a subcommand the flags that a request and its placement declare."""

import inspect
from collections.abc import Callable, Collection, Iterator
from functools import wraps
from typing import Annotated, Any, get_origin

import typer

from bench.config.options import Options, options_of
from bench.config.request import Placement, Request
from bench.errors import InputError


def with_flags(
    kind: type[Request], without: Collection[str] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add a request's flags to a command, which takes the request and its placement first."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_request(**typed: Any) -> None:
            request, placement = _take(kind, typed), _take(Placement, typed)
            command(request, placement, **typed)

        own = list(inspect.signature(command).parameters.values())[2:]
        declared = [
            p for cls in (kind, Placement) for p in _parameters(cls) if p.name not in without
        ]
        with_request.__signature__ = inspect.Signature([*own, *declared])  # type: ignore[attr-defined]
        return with_request

    return decorate


def assignments(words: list[str] | None, flag: str) -> dict[str, str]:
    if malformed := [word for word in words or () if "=" not in word]:
        raise InputError(f"{flag} takes KEY=VALUE, and not '{malformed[0]}'.")
    pairs = (word.partition("=") for word in words or ())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _parameters(cls: type[Options]) -> Iterator[inspect.Parameter]:
    """Typer hands over plain text, which the request converts as it does for a Python call."""
    for name, option in options_of(cls).items():
        field = cls.model_fields[name]
        shown: dict[str, Any] = {"metavar": option.metavar, "help": field.description}
        takes = list[str] if get_origin(field.annotation) in (tuple, dict) else str
        yield inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.is_required() else None,
            annotation=Annotated[
                (takes if option.metavar else bool) | None,
                typer.Argument(**shown)
                if option.is_argument
                else typer.Option(option.flag, **shown, rich_help_panel=option.panel),
            ],
        )


def _take(cls: type[Options], typed: dict[str, Any]) -> Options:
    """Remove this class's options from what was typed, and make an instance of them."""
    values = {name: typed.pop(name, None) for name in options_of(cls)}
    for name, words in values.items():
        if words and get_origin(cls.model_fields[name].annotation) is dict:
            values[name] = assignments(words, options_of(cls)[name].flag)
    return cls.of(**values)
