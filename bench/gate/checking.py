"""What `bench check` does, with `--update` and without."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.errors import InputError
from bench.gate.baseline import FORMAT, Baseline, Tolerances, entries_of
from bench.gate.baseline_file import read_baseline, write_baseline
from bench.gate.comparison import Comparison, compare
from bench.store.reading import read_stores

Tell = Callable[[str], None]


def check(path: Path, stores: Sequence[Path], points: float | None, tell: Tell) -> Comparison:
    return compare(read_baseline(path), entries_of(read_stores(stores, tell)), points)


def update(path: Path, stores: Sequence[Path], points: float | None, tell: Tell) -> int:
    """Write the baseline, with the tolerances that it had, and count its results."""
    try:
        earlier = read_baseline(path) if path.exists() and path.stat().st_size else None
    except InputError as error:
        raise InputError(f"{error} It was left as it is: delete it to start afresh.") from error
    collection = read_stores(stores, tell)
    if collection.damaged:
        raise InputError("A baseline of a damaged store could lack results, so none was written.")
    entries = entries_of(collection)
    stored = Counter(model.label for model in collection.models.values())
    for label in stored - Counter(entry.label for entry in entries):
        tell(f"Of the models called {label}, only the newest is written. --name tells them apart.")
    entries = [entry for entry in entries if entry.results]
    if not entries:
        raise InputError("The store has no results, and an empty baseline could never fail.")
    labels = {entry.label for entry in entries}
    by_label = earlier.tolerances_by_label if earlier else {}
    baseline = Baseline(
        format=FORMAT,
        tolerances=(earlier.tolerances if earlier else Tolerances()).with_accuracy(points),
        tolerances_by_label={label: own for label, own in by_label.items() if label in labels},
        models=entries,
    )
    write_baseline(path, baseline)
    return sum(len(entry.results) for entry in entries)
