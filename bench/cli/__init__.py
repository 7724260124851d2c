"""The `bench` command. Each subcommand imports what it needs only when it runs."""

import os
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from difflib import get_close_matches
from io import TextIOWrapper
from types import FrameType
from typing import Annotated, NoReturn

import typer

from bench.cli import commands, stores
from bench.config.request import DEFAULT_STORE
from bench.errors import BenchError, InputError, exits_as_errors
from bench.plugins.files import refuse_shadowing
from bench.store.history import noting

app = typer.Typer(
    help="Train ensembles of image classifiers, attack them, and report numbers that hold.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "run": commands.run,
    "eval": commands.evaluate,
    "reproduce": commands.reproduce,
    "frontier": commands.frontier,
    "results": stores.results,
    "report": stores.report,
    "check": stores.check,
    "store": stores.show_store,
    "clean": stores.clean,
    "list": commands.list_all,
    "conform": commands.conform,
}
for _name, _command in COMMANDS.items():
    app.command(_name)(exits_as_errors()(_command))

MEASURING = {"run", "eval", "reproduce", "frontier"}
MEASURING_NOTHING = {"--dry-run", "--copy", "--help", "-h"}
RESUME = "The same command goes on from the last checkpoint, unless it has --force."


class Stopped(BaseException):
    """Ctrl-C or SIGTERM. Not an Exception, so that no unit counts it as its own failure."""


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fdt-bench {version('fdt-bench')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    refuse_shadowing()


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    raise Stopped(number)


def _leave(message: str, code: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(code)


def _noting(words: Sequence[str]) -> AbstractContextManager[None]:
    """Read just enough to note the command in its store, even if typer will refuse the line."""
    named = [word for word in words if word in COMMANDS]
    meant = named or get_close_matches("".join(words[:1]), COMMANDS)
    if MEASURING.isdisjoint(meant[:1]) or MEASURING_NOTHING.intersection(words):
        return nullcontext()
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", nargs="?")
    parser.add_argument("--name", nargs="?")
    flags, _ = parser.parse_known_args(words)
    return noting(flags.out or DEFAULT_STORE, flags.name)


def _dispatch(words: Sequence[str]) -> None:
    with _noting(words):
        try:
            app(words, prog_name="bench")
        except SystemExit as end:
            if end.code:
                raise
        finally:
            sys.stdout.flush()


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8")
    before = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:
        # As in `bench results | head`. Python would flush once more at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Stopped as stop:
        _leave(f"Stopped. {RESUME}", 128 + stop.args[0])
    except InputError as error:
        _leave(f"Error: {error}", 2)
    except BenchError as error:
        _leave(f"Error: {error}", 1)
    except OSError as error:
        _leave(f"Error: {error}. Nothing that was finished is lost. {RESUME}", 1)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    sys.exit(0)
