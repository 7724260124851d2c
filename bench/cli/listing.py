"""`bench list`"""

from typing import Annotated

from typer import Option

Defenses = Annotated[
    list[str] | None, Option("--defense", metavar="FILE.py:CLASS", help="List this plug-in too.")
]
Attacks = Annotated[
    list[str] | None, Option("--attack", metavar="FILE.py:CLASS", help="Likewise; or art:Name.")
]


def command(defense: Defenses = None, attack: Attacks = None) -> None:
    """List the defenses, attacks and their settings, the datasets and the architectures."""
    from rich.console import Console

    from bench.cli.catalogue import print_catalogue

    print_catalogue(Console(), defense or [], attack or [])
