"""Giving a subcommand the flags that a request and its placement declare."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Annotated, Any

import typer

from bench.config.options import Option, options_of
from bench.config.request import Placement, Request
from bench.errors import InputError


def with_flags(
    kind: type[Request], without: Collection[str] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The command gets a request of this kind and its placement, before its own parameters."""
    asking, placing = (
        {name: option for name, option in options_of(cls).items() if name not in without}
        for cls in (kind, Placement)
    )

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_request(**typed: Any) -> None:
            request = kind.of(**_take(asking, typed))
            command(request, Placement(**_take(placing, typed)), **typed)

        own = list(inspect.signature(command).parameters.values())[2:]
        required = [name for name, field in kind.model_fields.items() if field.is_required()]
        declared = [
            _parameter(name, option, required=name in required)
            for name, option in (asking | placing).items()
        ]
        with_request.__signature__ = inspect.Signature([*own, *declared])  # type: ignore[attr-defined]
        return with_request

    return decorate


def assignments(words: list[str] | None, flag: str) -> dict[str, str]:
    if malformed := [word for word in words or () if "=" not in word]:
        raise InputError(f"{flag} takes KEY=VALUE, and not '{malformed[0]}'.")
    pairs = (word.partition("=") for word in words or ())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _parameter(name: str, option: Option, *, required: bool) -> inspect.Parameter:
    if option.is_argument:
        shown = typer.Argument(metavar=option.metavar, help=option.help)
    else:
        shown = typer.Option(
            option.flag, metavar=option.metavar, help=option.help, rich_help_panel=option.panel
        )
    takes = list[str] if option.takes is dict else option.takes
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if required else None,
        annotation=Annotated[takes | None, shown],
    )


def _take(options: dict[str, Option], typed: dict[str, Any]) -> dict[str, Any]:
    """Remove these options from what was typed, and return those that have a value."""
    values = {name: typed.pop(name) for name in options}
    return {
        name: assignments(value, options[name].flag) if options[name].takes is dict else value
        for name, value in values.items()
        if value is not None
    }
