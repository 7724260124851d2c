"""What `bench check` does, with `--update` and without."""

from collections.abc import Callable, Sequence
from pathlib import Path

from bench.errors import InputError
from bench.gate.baseline import Tolerances, entries_of
from bench.gate.baseline_file import read_baseline, write_baseline
from bench.gate.comparison import Comparison, compare
from bench.reading import read_stores

Tell = Callable[[str], None]


def check(path: Path, stores: Sequence[Path], points: float | None, tell: Tell) -> Comparison:
    baseline = read_baseline(path)
    tolerances = _with_accuracy(baseline.tolerances, points)
    return compare(baseline.models, entries_of(read_stores(stores, tell)), tolerances)


def update(path: Path, stores: Sequence[Path], points: float | None, tell: Tell) -> int:
    """Write the baseline, with the tolerances that it had, and count its results."""
    try:
        earlier = read_baseline(path) if path.exists() and path.stat().st_size else None
    except InputError as error:
        raise InputError(f"{error} It was left as it is: delete it to start afresh.") from error
    tolerances = _with_accuracy(earlier.tolerances if earlier else Tolerances(), points)
    collection = read_stores(stores, tell)
    if collection.damaged:
        raise InputError("A baseline of a damaged store could lack results, so none was written.")
    entries = [entry for entry in entries_of(collection) if entry.results]
    if not entries:
        raise InputError("The store has no results, and an empty baseline could never fail.")
    write_baseline(path, entries, tolerances)
    return sum(len(entry.results) for entry in entries)


def _with_accuracy(tolerances: Tolerances, points: float | None) -> Tolerances:
    if points is None:
        return tolerances
    if not 0 <= points <= 100:
        raise InputError(f"--tolerance is in points of accuracy, from 0 to 100, not {points:g}.")
    return tolerances.model_copy(update={"accuracy": points})
