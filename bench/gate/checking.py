"""`bench check`, with `--update` and without."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.errors import InputError
from bench.gate.baseline import FORMAT, Baseline, Tolerances, read_baseline, write_baseline
from bench.gate.comparison import GateResult, blind_spots, compare
from bench.gate.measured import FoundModel, gated_models
from bench.store.reading import read_stores

Log = Callable[[str], None]


def tolerance_flags(tolerance: float | None, fail_under: float | None) -> Tolerances:
    if tolerance is not None and not 0 <= tolerance <= 100:
        raise InputError(f"--tolerance is in points of accuracy, from 0 to 100, not {tolerance:g}.")
    if fail_under is not None and not 1 <= fail_under <= 100:
        raise InputError(f"--fail-under is in percent, from 1 to 100, not {fail_under:g}.")
    given = {"accuracy": tolerance, "fail_under": fail_under}
    return Tolerances.model_validate({key: n for key, n in given.items() if n is not None})


def check(path: Path, stores: Sequence[Path], flags: Tolerances, log: Log) -> GateResult:
    baseline = read_baseline(path)
    return compare(baseline, gated_models(read_stores(stores, log)), flags)


def update(path: Path, stores: Sequence[Path], flags: Tolerances, log: Log) -> int:
    """Write the baseline, with the tolerances that it had, and count its results."""
    try:
        earlier = read_baseline(path) if path.exists() and path.stat().st_size else None
    except InputError as error:
        raise InputError(f"{error} It was left as it is: delete it to start afresh.") from error
    collection = read_stores(stores, log)
    if collection.damaged:
        raise InputError("A baseline of a damaged store could lack results, so none was written.")
    found = gated_models(collection)
    for entry in found:
        _refuse_gaps(entry, log)
    stored = Counter(model.label for model in collection.models.values())
    for label in stored - Counter(entry.label for entry in found):
        log(f"Of the models called {label}, only the last is written. --name tells them apart.")
    if not (entries := [entry for entry in found if entry.results]):
        raise InputError("The store has no results, and an empty baseline could never fail.")
    labels = {entry.label for entry in entries}
    by_label = earlier.tolerances_by_label if earlier else {}
    baseline = Baseline(
        format=FORMAT,
        tolerances=(earlier.tolerances if earlier else Tolerances()).overridden(flags),
        tolerances_by_label={label: own for label, own in by_label.items() if label in labels},
        models=list(entries),
    )
    write_baseline(path, baseline)
    for remark in blind_spots(baseline):
        log(f"Note: {remark}")
    for failed in compare(baseline, found).failures:
        log(f"Note: {failed.model} fails this baseline. {failed.failure}")
    return sum(len(entry.results) for entry in entries)


def _refuse_gaps(entry: FoundModel, log: Log) -> None:
    """Leave out an invalid result only where a valid one measures the same threat."""
    refusal = f"A baseline would lack results of {entry.label}, so none was written."
    if entry.unfinished:
        raise InputError(f"{refusal} {entry.unfinished}")
    for score, reason in entry.invalid:
        if not any(s.threat == score.threat and s.is_robust_accuracy for s in entry.results):
            raise InputError(f"{refusal} {score.title}: {reason}")
        log(f"Note: {entry.label}, {score.title}, is left out. {reason}")
