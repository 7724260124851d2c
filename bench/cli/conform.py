"""`bench conform`"""

from typing import Annotated

import typer

from bench.cli import options


def command(
    defense: Annotated[str, typer.Argument(metavar="DEFENSE", help="file.py:Class, or a name.")],
    members: Annotated[int, typer.Option(metavar="M", help="The ensemble's size.")] = 3,
    settings: options.Set = None,
) -> None:
    """Check in seconds that a defense trains, repeats, resumes and stays on the device."""
    from bench.errors import BenchError
    from bench.plugins.conformance import check_defense

    failed = []
    for check in check_defense(defense, members, options.assignments(settings)):
        print(f"{'pass' if check.passed else 'FAIL'}  {check.name}: {check.detail}")
        failed += [] if check.passed else [check.name]
    if failed:
        raise BenchError(f"{defense} does not conform: {', '.join(failed)}.")
