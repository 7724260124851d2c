"""`bench check`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bench.cli import options
from bench.errors import InputError

Baseline = Annotated[Path, Argument(metavar="BASELINE.json", help="The file to compare with.")]
Update = Annotated[bool, Option("--update", help="Write the store's results to the file instead.")]
Tolerance = Annotated[
    float | None,
    Option(metavar="POINTS", help="How far accuracy may move; the file's by default, at first 1."),
]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")]
Summary = Annotated[
    Path | None, Option(metavar="FILE", help="The Markdown summary; <out>/check.md by default.")
]


def command(
    baseline: Baseline,
    out: options.Stores = None,
    update: Update = False,
    tolerance: Tolerance = None,
    junit: Junit = None,
    summary: Summary = None,
) -> None:
    """Compare the store with a baseline: exit 0 within tolerance, 1 if not, 2 on bad input."""
    from rich.console import Console

    from bench.gate import checking
    from reports.text import counted

    if tolerance is not None and not 0 <= tolerance <= 100:
        raise InputError(f"--tolerance is in points of accuracy, from 0 to 100, not {tolerance:g}.")
    baseline, stores = baseline.expanduser(), out or [options.DEFAULT_STORE]
    tell = partial(typer.echo, err=True)
    if update:
        if junit or summary:
            raise InputError("--update compares nothing, so it has no --junit or --summary.")
        count = checking.update(baseline, stores, tolerance, tell)
        print(f"Wrote {counted(count, 'result')} to {baseline}.")
        return
    summary = summary or stores[0] / "check.md"
    if baseline.resolve() in (path.expanduser().resolve() for path in (junit, summary) if path):
        raise InputError(f"--junit and --summary must not overwrite the baseline, {baseline}.")
    comparison = checking.check(baseline, stores, tolerance, tell)
    _write(summary.expanduser(), checking.as_markdown(comparison))
    if junit:
        _write(junit.expanduser(), checking.as_junit(comparison, baseline.name))
    checking.print_comparison(comparison, Console())
    if comparison.failures:
        raise typer.Exit(1)


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
