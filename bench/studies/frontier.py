"""A study with the `frontier` layout: each defense's tries, and the choice among them."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from bench.config.presets import Preset
from bench.config.request import TrainRequest
from bench.errors import InputError
from bench.plan.resolved import ResolvedRequest
from bench.plugins.methods import resolve_defense
from bench.studies.grid import Run
from bench.studies.recording import Planned
from bench.studies.study import Study
from reports.analysis.grouping import grouped
from reports.analysis.statistics import clean_accuracy
from reports.records import WORST_CASE
from reports.records.collection import Collection
from reports.text import assignments, counted


def tries_of(runs: Sequence[Run], study: Study, preset: Preset) -> tuple[list[Run], list[str]]:
    """Expand each run into equally many values of its trade-off setting; also return notes."""
    runs = [_with_one_budget(run, study, preset) for run in runs]
    tradeoffs = [_tradeoff(run, preset) for run in runs]
    counts = {name: len(values) for name, key, values in tradeoffs if key}
    if not counts:
        raise InputError(
            "None of these defenses names a setting to vary. Give one a `tradeoff` method."
        )
    fewest = min(counts, key=lambda name: counts[name])
    count = study.tries or counts[fewest]
    if counts[fewest] < max(count, 2):
        has = counted(counts[fewest], "different value")
        raise InputError(f"Each defense is to get {max(count, 2)} tries, and {fewest} has {has}.")
    tries, notes = [], []
    for run, (name, key, values) in zip(runs, tradeoffs, strict=True):
        if key is None:
            tries.append(run)
            notes.append(f"{name} names no setting to vary, so it has one point.")
            continue
        for place in range(count):
            setting = {key: values[round(place * (len(values) - 1) / (count - 1))]}
            request = run.request.model_copy(update={"settings": run.request.settings | setting})
            written = {**run.settings, **setting}
            tries.append(replace(run, request=request, settings=written, swept=(key,)))
    return tries, notes


def _with_one_budget(run: Run, study: Study, preset: Preset) -> Run:
    request = run.request
    if run.swept or not isinstance(request, TrainRequest):
        raise InputError("a frontier makes its own sweep of defenses. Use the tradeoff layout.")
    if len(request.eps) > 1:
        raise InputError("A frontier has one budget, so give one --eps.")
    if study.min_clean and request.split == "val":
        raise InputError("--min-clean uses both splits in turn, so leave --split out.")
    if study.min_clean:
        request = request.model_copy(update={"split": "val"})
    budget = ResolvedRequest(request, preset, need_data=False).protocol.budgets[0]
    return replace(run, request=request.model_copy(update={"eps": (budget,)}))


def _tradeoff(run: Run, preset: Preset) -> tuple[str, str | None, list[float | str]]:
    """Return the defense's name, its trade-off key and the values. In A+B, B's setting varies."""
    assert isinstance(run.request, TrainRequest)
    layers = ResolvedRequest(run.request, preset, need_data=False).layers
    method = resolve_defense(run.request.defenses[0], layers)
    for part in reversed(method.parts):
        if tradeoff := part.build().tradeoff():
            setting, values = tradeoff
            return method.name, f"{part.name}.{setting}", list(dict.fromkeys(values))
    return method.name, None, []


def choose(
    plan: Sequence[Planned], records: Collection, min_clean: float
) -> tuple[list[Run], list[str]]:
    """Return test-split runs of each defense's most robust try above `min_clean`, and notes."""
    worst = {result.model: result for result in records.results if result.attack == WORST_CASE}

    def accuracies(seeds: Sequence[Planned]) -> tuple[float, float]:
        results = [worst[planned.evaluation.spec.id] for planned in seeds]
        robust, clean = zip(*((r.accuracy, clean_accuracy(r)) for r in results), strict=True)
        return round(100 * fmean(robust), 8), round(100 * fmean(clean), 8)

    def defense(planned: Planned) -> tuple[object, ...]:
        spec = planned.evaluation.spec
        return spec.label, spec.facts.fingerprint, spec.arch, spec.members

    chosen, notes = [], []
    for own in grouped(plan, defense).values():
        label = own[0].evaluation.spec.label
        tries = grouped(own, lambda planned: planned.evaluation.spec.series).values()
        if not (fit := [seeds for seeds in tries if accuracies(seeds)[1] >= min_clean]):
            best = max(accuracies(seeds)[1] for seeds in tries)
            notes.append(f"{label} is left out: its best clean accuracy was {best:.1f}%.")
            continue
        seeds = max(fit, key=accuracies)
        run, (robust, clean) = seeds[0].run, accuracies(seeds)
        chosen.append(replace(run, request=run.request.model_copy(update={"split": "test"})))
        notes.append(
            f"{assignments(seeds[0].swept) or label} had {clean:.1f}% clean and {robust:.1f}% "
            "under attack on the validation split."
        )
    return chosen, notes
