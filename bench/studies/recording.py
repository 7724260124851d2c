"""The record of a planned study: which ensemble and which result goes where."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_core import to_jsonable_python

from bench.config import names
from bench.config.presets import find_preset
from bench.errors import InputError
from bench.measure.contract import Measurement
from bench.measure.evaluation import Evaluation
from bench.models.architecture import ARCHITECTURES
from bench.studies.grid import Run
from reports.analysis.facts import without_prefix
from reports.analysis.grouping import grouped
from reports.records import CLEAN, WORST_CASE
from reports.records.study_record import Block, Measure, StudyEntry, Written
from reports.text import budget, counted, flattened


@dataclass(frozen=True)
class Planned:
    """One seed of a run."""

    run: Run
    evaluation: Evaluation
    swept: dict[str, object]
    """The swept settings that apply to this run's training."""


def blocks_of(plan: Sequence[Planned]) -> list[Block]:
    def data(planned: Planned) -> tuple[str, str | None]:
        facts = planned.evaluation.spec.facts
        return facts.name, facts.fingerprint

    return [_block(name, part) for (name, _), part in grouped(plan, data).items()]


def _block(dataset: str, plan: Sequence[Planned]) -> Block:
    found = dict.fromkeys(_measure(row, each.run) for each in plan for row in each.evaluation.rows)
    methods = list(dict.fromkeys([CLEAN, *(m.method for m in found if m.method != WORST_CASE)]))
    methods.append(WORST_CASE)
    measures = sorted(found, key=lambda m: (methods.index(m.method), m.eps or 0))
    by_series = grouped(plan, lambda planned: planned.evaluation.spec.series)
    entries = [_entry(seeds, measures) for seeds in by_series.values()]
    for alike in grouped(entries, lambda entry: tuple(entry.facts.items())).values():
        if len(alike) > 1:
            raise InputError(
                f"Two different ensembles would be called '{alike[0].facts['label']}'. "
                "Give each a variant with a name of its own."
            )
    return Block(dataset=dataset, measures=measures, entries=entries)


def _measure(row: Measurement, run: Run) -> Measure:
    parameters = row.parameters
    eps = parameters.get("eps")
    method = str(parameters.get("method", row.name))
    changed = without_prefix(flattened(parameters["changed"]), method)
    return Measure(
        attack=parameters.get("attack", method),
        method=method,
        detail=", ".join(filter(None, [parameters.get("suite"), *changed.values()])),
        eps=eps,
        norm=parameters.get("norm"),
        images=row.units[0].count,
        written_eps=run.eps.get(eps, eps) if eps else None,
    )


def _entry(seeds: Sequence[Planned], measures: Sequence[Measure]) -> StudyEntry:
    records: dict[Measure, dict[str, None]] = {measure: {} for measure in measures}
    for planned in seeds:
        for row in planned.evaluation.rows:
            records[_measure(row, planned.run)][row.id] = None
    return StudyEntry(
        series=seeds[0].evaluation.spec.series,
        facts=_facts(seeds[0]),
        written=_written(seeds[0]),
        models=list(dict.fromkeys(planned.evaluation.spec.id for planned in seeds)),
        records=[list(ids) for ids in records.values()],
    )


def _facts(planned: Planned) -> dict[str, str]:
    spec = planned.evaluation.spec
    facts = {"label": spec.label, "arch": spec.arch}
    facts["members"] = counted(spec.members, "member")
    if spec.rule != "softmax":
        facts["rule"] = f"rule={spec.rule}"
    # A name stands for its variant's settings. A swept one is shown even at its default.
    changed = {} if planned.run.request.label else spec.changed
    settings = {
        _brief(key): budget(value) if isinstance(value, float) else value
        for key, value in (planned.swept | changed).items()
    }
    return facts | flattened(settings)


def _brief(key: str) -> str:
    """Drop the scope from a defense's key, since the label already names the defense."""
    return key.lower() if key.lower().startswith("train.") else key.rpartition(".")[2].lower()


def _written(planned: Planned) -> Written:
    run, spec = planned.run, planned.evaluation.spec
    arch = names.find(run.request.arch, ARCHITECTURES) if run.request.arch else None
    settings = {key.rpartition(".")[2].lower(): value for key, value in run.settings.items()}
    return Written(
        dataset=run.dataset,
        defense=spec.defense,
        arch=arch or (spec.arch if run.request.arch else find_preset("paper").arch),
        members=spec.members,
        settings=to_jsonable_python(settings),
    )
