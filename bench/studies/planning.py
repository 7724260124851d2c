"""Planning studies: one plan for all of them, and a record for each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bench.config.request import EvalRequest, TrainRequest
from bench.config.settings import SettingLayers
from bench.data import DataFacts
from bench.errors import BenchError, InputError
from bench.foreign import zoo
from bench.measure.evaluation import Evaluation
from bench.measure.spec import disambiguate
from bench.pipeline import Pipeline
from bench.plan.resolved import ResolvedRequest
from bench.plugins.methods import resolve_defense
from bench.running.execute import Outcome
from bench.studies.frontier import choose, tries_of
from bench.studies.grid import Grid, Run
from bench.studies.library import shipped_files
from bench.studies.pictures import Pictures
from bench.studies.recording import Planned, blocks_of
from bench.studies.study import Study, naming_errors, read_study
from reports.analysis.grouping import grouped
from reports.records import TRANSFER_MATRIX
from reports.records.sealed import write_sealed
from reports.records.study_record import Block, StudyRecord
from reports.sections.studies.block_results import headings
from reports.text import assignments, counted, file_names

Studies = Sequence[str | Path] | Study
"""A text names a shipped study, and a path a user's file."""


class Planner:
    def __init__(self, pipeline: Pipeline, studies: Studies, flags: TrainRequest) -> None:
        """`flags` scale all of the studies."""
        if isinstance(studies, Study):
            path = Path(f"{studies.layout}-{Path(str(flags.dataset)).stem}.toml")
            read, folders = {path: studies}, {path: Path()}
        else:
            flags.refuse_with_a_study()
            # A shipped study's paths start at the working folder, and a user's at its own.
            folders = dict.fromkeys(shipped_files(s for s in studies if isinstance(s, str)), Path())
            folders |= {path: path.parent for path in studies if isinstance(path, Path)}
            read = {}
            for path in folders:
                with naming_errors(path):
                    read[path] = read_study(path)

        self.pipeline, self.flags, self.need_data = pipeline, flags, not pipeline.placement.dry_run
        self.preset = pipeline.choose_preset(flags.preset or next(iter(read.values())).preset)
        self.records: list[StudyRecord] = []
        self._evaluations: list[Evaluation] = []
        self._layers: list[SettingLayers] = []
        self._choices: list[tuple[str, Study, list[Planned], list[str]]] = []
        for path, study in read.items():
            with nullcontext() if study is studies else naming_errors(path):
                self._add(path.stem, study, folders[path])
        _refuse_unused(flags.settings, self._layers)
        self.plan = self._announced(self.records)

    def execute(self) -> Outcome:
        """Run the plan. With `min_clean`, a second round measures what the first one chose."""
        outcome = self._execute(self.records, self.plan)
        if outcome.failures or not self._choices:
            return outcome
        earlier, self._evaluations = len(self.records), []
        for name, study, plan, scaled in self._choices:
            runs, notes = choose(plan, outcome.records, study.min_clean or 0)
            title = f"The most robust setting with {study.min_clean:g}% clean accuracy"
            table = study.model_copy(update={"layout": "transposed", "title": title})
            if not runs:
                raise BenchError(
                    f"No try reached --min-clean {study.min_clean:g}. {' '.join(notes)}"
                )
            self._add_runs(f"{name}-choice", table, runs, [*scaled, *notes])
        records = self.records[earlier:]
        second = self._execute(records, self._announced(records))
        second.records.models |= outcome.records.models
        second.records.results += outcome.records.results
        second.records.profiles += outcome.records.profiles
        return second

    def _execute(self, records: Sequence[StudyRecord], plan: Sequence[Evaluation]) -> Outcome:
        layout = self.pipeline.store.layout
        layout.create()
        for record in records:
            write_sealed(layout.studies / f"{record.name}.json", record)
        return self.pipeline.execute(plan)

    def _announced(self, records: Sequence[StudyRecord]) -> list[Evaluation]:
        for record in records:
            self.pipeline.reporter.say(" ".join([f"{record.name}: {record.title}.", *record.notes]))
        plan = self._merged()
        disambiguate(evaluation.spec for evaluation in plan)
        return plan

    def _add(self, name: str, study: Study, folder: Path) -> None:
        grid = Grid(study, folder, self.flags, self.preset)
        runs, notes = list(grid.runs()), list[str]()
        if study.layout == "frontier":
            runs, notes = tries_of(runs, study, self.preset)
        scaled = self._scaling(grid)
        if study.min_clean:
            notes.append("Each defense's choice is then trained and measured on the test split.")
            plan = self._add_runs(f"{name}-val", study, runs, scaled + notes)
            self._choices.append((name, study, plan, scaled))
        else:
            self._add_runs(name, study, runs, scaled + notes)

    def _add_runs(
        self, name: str, study: Study, runs: Sequence[Run], notes: Sequence[str]
    ) -> list[Planned]:
        before = len(self._layers)
        absent: dict[str, list[str]] = defaultdict(list)
        plan = [planned for run in runs for planned in self._plan(run, absent)]
        left_out = [f"Left out, {why}: {', '.join(who)}." for why, who in absent.items()]
        own = {key: value for run in runs for key, value in run.settings.items()}
        _refuse_unused(own, self._layers[before:])
        if not plan and self.need_data:
            raise InputError(f"nothing is left to run. {left_out[0]}")

        blocks, illustration = blocks_of(plan), None
        _refuse_empty_layout(study, blocks)
        if study.layout == "frequencies":
            pictures = _pictures(plan, blocks)
            labels = [str(name) for name in headings([e.facts for e in blocks[0].entries])]
            blocks, illustration = [], pictures.illustration(labels)
            self._evaluations.append(Evaluation(plan[0].evaluation.spec, (), (pictures,)))
        else:
            self._evaluations += [planned.evaluation for planned in plan]
        record = StudyRecord(
            name=file_names([name], [name])[0],
            title=study.title or name,
            notes=[*notes, *left_out],
            blocks=blocks,
            illustration=illustration,
            **study.model_dump(include={"description", "layout", "timing", "published"}),
        )
        self.records.append(record)
        return plan

    def _merged(self) -> list[Evaluation]:
        """List each ensemble once, with all its measurements, in the order of the seeds."""
        merged = []
        for first, *others in grouped(self._evaluations, lambda each: each.spec.id).values():
            by_id = grouped((m for e in (first, *others) for m in e.measurements), lambda m: m.id)
            extra = tuple(unit for each in (first, *others) for unit in each.extra_units)
            merged.append(Evaluation(first.spec, tuple(same[0] for same in by_id.values()), extra))
        return sorted(merged, key=lambda evaluation: evaluation.spec.seed)

    def _plan(self, run: Run, absent: dict[str, list[str]]) -> list[Planned]:
        """Plan a run with only the settings that apply to it, since unused ones are refused."""
        request = run.request
        resolved = ResolvedRequest(request, self.preset, need_data=False)
        layers = resolved.layers
        self._layers.append(layers)
        of_attacks = {key for key in layers.used if not key.lower().startswith("train.")}
        if isinstance(request, TrainRequest):
            resolve_defense(request.defenses[0], layers)
        elif reason := self._unavailable(request, resolved.facts):
            absent[reason].append(request.label or request.models[0].rpartition(":")[2])
            return []
        settings = {key: value for key, value in request.settings.items() if key in layers.used}
        routed = request.model_copy(update={"settings": settings})
        swept = {key: settings[key] for key in run.swept if key in layers.used - of_attacks}
        evaluations = self.pipeline.plan(routed, self.preset)
        return [Planned(run, evaluation, swept) for evaluation in evaluations]

    def _unavailable(self, request: EvalRequest, facts: DataFacts) -> str | None:
        """Say why a model is left out: a study downloads no weights, and a dry run no data."""
        for model in request.models:
            name = model[len(zoo.PREFIX) :]
            path = zoo.weights_path(name, facts.name, request.norm, request.model_dir)
            if model.lower().startswith(zoo.PREFIX) and not path.expanduser().is_file():
                return f"with no weights in {path.parent.as_posix()}"
        if not (self.need_data or facts.fingerprint):
            return f"until {facts.name} is there"
        return None

    def _scaling(self, grid: Grid) -> list[str]:
        flags, changes = self.flags, list(grid.changes)
        if self.preset.name != (grid.study.preset or "paper").lower():
            changes.insert(0, f"the {self.preset.name} preset")
        changes += [counted(flags.epochs, "epoch")] if flags.epochs else []
        changes += [counted(flags.images, "image")] if flags.images else []
        changes += [assignments(flags.settings)] if flags.settings else []
        return [f"Scaled: {'; '.join(changes)}."] if changes else []


def _refuse_unused(settings: Mapping[str, Any], layers: Iterable[SettingLayers]) -> None:
    """Refuse a setting that reaches none of these requests."""
    together = SettingLayers([], settings)
    for each in layers:
        together.used |= each.used
        together.offered += each.offered
    together.refuse_unused()


def _refuse_empty_layout(study: Study, blocks: Sequence[Block]) -> None:
    bounded = {m.method for block in blocks for m in block.measures if m.eps is not None}
    if study.layout == "transfer" and TRANSFER_MATRIX not in bounded:
        raise InputError(f"the transfer layout needs {TRANSFER_MATRIX} among the attacks.")
    if study.layout in ("budgets", "tradeoff", "frontier") and not bounded - {TRANSFER_MATRIX}:
        raise InputError(f"the {study.layout} layout needs an attack with a budget.")


def _pictures(plan: Sequence[Planned], blocks: Sequence[Block]) -> Pictures:
    if len(blocks) != 1 or any(isinstance(each.run.request, EvalRequest) for each in plan):
        raise InputError("the frequencies layout shows defenses on one dataset, and no model.")
    by_series = grouped((each.evaluation for each in plan), lambda each: each.spec.series)
    return Pictures.of([seeds[0].spec for seeds in by_series.values()])
