"""A store's models and results, in the form that a baseline has."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field

from bench.errors import InputError
from bench.gate.baseline import GatedModel, Score
from bench.store.history import History
from reports.records import CLEAN, Model, Profile, Result, StoredFinding
from reports.records.collection import Collection
from reports.records.sealed import digest

DIGITS = 4
UNBROKEN = 1e6
"""The median of a curve on which most images stand, since JSON has no infinity."""


class FoundModel(GatedModel):
    """A model in the store. Its `results` are the valid ones."""

    measured: Annotated[datetime, Field(exclude=True)]
    unfinished: Annotated[str | None, Field(exclude=True)]
    """Why nothing that the store has of it counts, if that is so."""
    invalid: Annotated[list[tuple[Score, str]], Field(exclude=True)]
    """Each result that is known to be meaningless, with the reason."""


def gated_models(collection: Collection) -> list[FoundModel]:
    """Return the last measured first, and only that one where a label has had other weights."""
    known = len(collection.damaged)
    history = History(collection)
    for path in collection.damaged[known:]:
        raise InputError(
            f"{path} is damaged, so what was last measured is unknown. "
            "Delete it, and run the commands that you gate again."
        )
    # Of an attack whose code has changed, only the last result counts.
    scores: dict[str, dict[object, tuple[Score, list[StoredFinding]]]] = defaultdict(dict)
    for record in sorted(
        filter(history.is_current, collection.measured), key=history.last_measured
    ):
        for score in _scores(record):
            asked = score.question, score.images, score.sample, digest(score.settings)
            scores[record.model][asked] = score, record.flags
    entries: dict[object, FoundModel] = {}
    for model in sorted(collection.models.values(), key=history.last_measured, reverse=True):
        entry = _found_model(model, scores[model.id].values(), history)
        entries.setdefault((entry.description, entry.variant), entry)
    return list(entries.values())


def _found_model(
    model: Model, scores: Iterable[tuple[Score, list[StoredFinding]]], history: History
) -> FoundModel:
    measures = {name: value for name, value in model.measures.items() if math.isfinite(value)}
    if training := model.training:
        measures["steps"] = training.steps
        if last := [curve[-1] for curve in training.loss_curves if curve]:
            measures["loss"] = fmean(last)
    valid, invalid = [], []
    for score, flags in scores:
        if fault := next((flag for flag in (*flags, *model.flags) if flag.invalidates), None):
            invalid.append((score, f"Invalid ({fault.code}): {fault.message} {fault.advice}"))
        else:
            valid.append(score)
    command = history.unfinished(model)
    made: dict[str, Any] = {
        "dataset": model.data.name,
        "recipe": training.recipe if training else {},
        "warnings": sorted(flag.code for flag in (*model.flags, *model.masking)),
        "measures": {name: round(value, DIGITS) for name, value in sorted(measures.items())},
        "results": sorted(valid, key=lambda s: (s.eps or 0, s.title, s.images, digest(s.settings))),
        "invalid": invalid,
        "measured": history.last_measured(model),
        "unfinished": command
        and (
            f"The last command that may have asked for it ({command.started:%Y-%m-%d %H:%M} UTC) "
            "failed or was stopped, or is still running. Measure it again; cached work is reused."
        ),
    }
    recorded = dict(model.data) | dict(model)
    # Not validated: a model with no valid result must still be seen.
    return FoundModel.model_construct(**{n: (recorded | made)[n] for n in FoundModel.model_fields})


def _scores(record: Result | Profile) -> Iterator[Score]:
    def score(share: float, **fields: Any) -> Score:
        percent = round(100 * share, DIGITS)
        return Score(percent=percent, images=record.images, settings=record.settings, **fields)

    revision = record.revision or None
    if isinstance(record, Profile):
        for line in record.headlines:
            yield score(line.share, revision=revision, **line.model_dump(exclude={"share"}))
    else:
        median = record.median_distance
        yield score(
            record.accuracy,
            sample=digest(record.indices),
            revision=None if record.attack == CLEAN else revision,
            median=median and float(f"{min(median, UNBROKEN):.6g}"),
            **record.model_dump(include={"attack", "suite", "eps", "norm"}),
        )
