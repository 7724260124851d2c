"""Records as flat rows, for `bench results`, pandas and spreadsheets."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from reports.analysis.checks import CrossCheck
from reports.analysis.statistics import vulnerability, vulnerability_by_target, wilson
from reports.records import CLEAN, WORST_CASE, MeasurementRecord, Model, Result, Training
from reports.records.collection import Collection
from reports.records.sealed import digest
from reports.text import assignments, legible

if TYPE_CHECKING:
    import pandas

FlatRow = dict[str, Any]


def _trained(read: Callable[[Training], float]) -> Callable[[Model], float | None]:
    return lambda model: read(model.training) if model.training else None


def _listed(values: Iterable[object]) -> str:
    return ";".join(map(str, values))


def _by_target(result: Result) -> str:
    shares = vulnerability_by_target(result) if result.attack != CLEAN else {}
    return _listed(f"{target}={share:.6g}" for target, share in shares.items())


_WHO: dict[str, Callable[[Model], object]] = {
    "label": lambda model: model.label,
    "defense": lambda model: model.defense,
    "dataset": lambda model: model.data.name,
    "arch": lambda model: model.arch,
    "members": lambda model: model.members,
    "seed": lambda model: model.seed,
}
_OUTCOME: dict[str, Callable[[Result], object]] = {
    "attack": lambda result: result.attack,
    "eps": lambda result: result.eps,
    "images": lambda result: result.images,
    "correct": lambda result: result.correct,
    "accuracy": lambda result: result.accuracy,
    "accuracy_low": lambda result: wilson(result.accuracy, result.images)[0],
    "accuracy_high": lambda result: wilson(result.accuracy, result.images)[1],
    "suite": lambda result: result.suite,
    "norm": lambda result: result.norm,
    "attack_revision": lambda result: result.revision,
    "black_box": lambda result: result.black_box,
    "sampling": lambda result: result.sampling,
    "image_set": lambda result: digest(result.indices),
    "vulnerability": lambda result: None if result.attack == CLEAN else vulnerability(result),
    "vulnerability_by_target": _by_target,
    "member_accuracies": lambda result: _listed(
        f"{correct / result.images:.6g}" for correct in result.member_correct
    ),
    "broken_by": lambda result: _listed(f"{name}={n}" for name, n in result.broken_by.items()),
    "distortion": lambda result: result.distortion,
}
_MODEL: dict[str, Callable[[Model], object]] = {
    "rule": lambda model: model.combined_by,
    "preset": lambda model: model.preset,
    "split": lambda model: model.data.split,
    "official": lambda model: model.data.official,
    "data_fingerprint": lambda model: model.data.fingerprint,
    "train_images": lambda model: model.data.train_images,
    "test_images": lambda model: model.data.test_images,
    "model": lambda model: model.id,
    "series": lambda model: model.series,
    "defense_revision": lambda model: model.revision,
    "epochs": _trained(lambda cost: cost.epochs),
    "training_seconds": _trained(lambda cost: cost.total_seconds),
    "prerequisite_seconds": _trained(lambda cost: cost.prerequisite_seconds),
    "peak_memory_bytes": _trained(lambda cost: cost.peak_memory_bytes),
    "confidence": lambda model: model.measures.get("confidence"),
    "gradient_cosine": lambda model: model.measures.get("gradient_cosine"),
    "gradient_cosine_abs": lambda model: model.measures.get("gradient_cosine_abs"),
    "defense_settings": lambda model: assignments(model.settings, ";"),
}
_HOW: dict[str, Callable[[MeasurementRecord], object]] = {
    "shortened": lambda record: record.shortened,
    "attack_settings": lambda record: assignments(record.settings, ";"),
    "attack_seconds": lambda record: record.seconds,
    "created": lambda record: record.provenance.created.isoformat(),
    "hardware": lambda record: record.provenance.hardware,
    "versions": lambda record: assignments(record.provenance.versions, ";"),
    "command": lambda record: record.command,
}
_CELL = ("source", "target", "eps", "norm", "images", "attacked", "fooled", "fooling_rate")

_LAST = ("best_known", "best_known_by", "met_ensemble_attack", "passes", "repairs")

RESULT_COLUMNS = ("id", *_WHO, *_OUTCOME, "warnings", "changed", *_MODEL, *_HOW, *_LAST)
MATRIX_COLUMNS = ("id", *_WHO, *_CELL, "accuracy", "warnings", "changed", *_MODEL, *_HOW)


def result_rows(collection: Collection) -> list[FlatRow]:
    """One row for each result: by model, then clean, the worst case and each attack."""

    def order(result: Result) -> tuple[object, ...]:
        attack = (result.attack != CLEAN, result.attack != WORST_CASE, result.attack)
        return *_model_order(collection.models[result.model]), *attack, result.eps or 0, result.id

    rows, check = [], CrossCheck(collection)
    for result in sorted(collection.results, key=order):
        model = collection.models[result.model]
        row = _shared(model, result) | {name: read(result) for name, read in _OUTCOME.items()}
        findings, known = model.flags + check.checked(result).flags, check.best_known(result)
        row["warnings"] = _listed(dict.fromkeys(finding.code for finding in findings))
        row["best_known"] = None if result.eps is None else known.result.accuracy
        row["best_known_by"] = _listed(f"{name}={n}" for name, n in known.broken_by.items())
        row["met_ensemble_attack"] = check.met_ensemble_attack(model.id)
        row["passes"] = result.passes
        row["repairs"] = _listed(f"{name}={n}" for name, n in result.repairs.items())
        rows.append({name: _portable(row[name]) for name in RESULT_COLUMNS})
    return rows + _headline_rows(collection)


def _headline_rows(collection: Collection) -> list[FlatRow]:
    """One row for each accuracy among the profiles' headlines."""
    rows = []
    for profile in sorted(
        collection.profiles, key=lambda p: _model_order(collection.models[p.model])
    ):
        model = collection.models[profile.model]
        row = _shared(model, profile) | {
            "images": profile.images,
            "attack_revision": profile.revision,
        }
        row["warnings"] = _listed(dict.fromkeys(f.code for f in model.flags + profile.flags))
        for line in (line for line in profile.headlines if line.is_accuracy):
            row |= {
                "attack": line.attack,
                "eps": line.eps,
                "norm": line.norm,
                "accuracy": line.share,
            }
            rows.append({name: _portable(row.get(name)) for name in RESULT_COLUMNS})
    return rows


def matrix_rows(collection: Collection) -> list[FlatRow]:
    """One row for each cell of each transfer matrix."""
    rows = []
    for matrix in sorted(
        collection.matrices,
        key=lambda matrix: (*_model_order(collection.models[matrix.model]), matrix.eps, matrix.id),
    ):
        model = collection.models[matrix.model]
        row = _shared(model, matrix) | matrix.model_dump(include=set(_CELL))
        row["warnings"] = _listed(dict.fromkeys(f.code for f in model.flags + model.masking))
        for source, counts in enumerate(matrix.fooled):
            for target, fooled in enumerate(counts):
                rate = fooled / matrix.attacked if matrix.attacked else math.nan
                row |= {"source": source, "target": target, "fooled": fooled}
                row |= {"fooling_rate": rate, "accuracy": 1 - rate}
                rows.append({name: _portable(row[name]) for name in MATRIX_COLUMNS})
    return rows


def to_csv(rows: Sequence[FlatRow], columns: Sequence[str] = RESULT_COLUMNS) -> str:
    """Text exactly as it is stored. `columns` gives the header when there is no row."""
    output = io.StringIO()
    writer = csv.DictWriter(output, list(rows[0] if rows else columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return output.getvalue()


def to_json(rows: Sequence[FlatRow]) -> str:
    return json.dumps(rows, indent=2) + "\n"


def to_frame(
    rows: Sequence[FlatRow], columns: Sequence[str] = RESULT_COLUMNS
) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(list(rows), columns=list(rows[0] if rows else columns))


def _model_order(model: Model) -> tuple[object, ...]:
    return model.data.name, model.label, model.arch, model.members, model.series, model.seed


def _shared(model: Model, record: MeasurementRecord) -> FlatRow:
    return {
        "id": record.id,
        "changed": assignments(model.changed | record.changed, ";"),
        **{name: read(model) for name, read in (_WHO | _MODEL).items()},
        **{name: read(record) for name, read in _HOW.items()},
    }


def _portable(value: object) -> object:
    """JSON has no NaN and no infinity, and pandas no surrogates."""
    if isinstance(value, str):
        return legible(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
