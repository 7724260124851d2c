"""Choose a launcher, do what a plan lacks, and write each record as soon as it can be made."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice

import torch

from bench.config import names
from bench.config.request import Placement, refuse_too_many
from bench.devices.choice import find_device
from bench.errors import BenchError, InputError
from bench.measure.contract import model_path
from bench.measure.evaluation import Evaluation
from bench.running.launcher import InProcess, UnitEnd
from bench.running.progress import Reporter
from bench.running.slurm import Slurm
from bench.running.workers import SharedGpu, Workers
from bench.store.cache import Store
from bench.store.history import Asked, note_plan
from bench.store.units import Unit, in_order
from reports.records.collection import Collection
from reports.text import counted

MAX_WORKERS = 256
FORCE_REDOES = "With --force, this command redoes all of its training and all of its attacks."


Launcher = InProcess | Workers | Slurm


def choose_launcher(placement: Placement, log: Callable[[str], None] = print) -> Launcher:
    workers = placement.workers
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers takes a number from 1 to {MAX_WORKERS}, and not {workers!r}.")
    if names.match(placement.launcher, ["local", "slurm"], "launcher") == "slurm":
        return Slurm.of(placement)
    if placement.slurm:
        raise InputError("--slurm sets options of cluster jobs, so it needs --launcher slurm.")
    devices = [find_device(None, log)] if placement.device is None else _devices(placement.device)
    if workers is None and len(devices) == 1 and devices[0].type == "cuda":
        return SharedGpu(devices[0], placement.compile)
    workers = workers or len(devices)
    if workers < len(devices):
        raise InputError(f"--workers {workers} would leave some of {len(devices)} devices idle.")
    if workers == 1:
        return InProcess(devices[0], placement.compile)
    threads = max(1, torch.get_num_threads() // workers)
    return Workers(tuple(islice(cycle(devices), workers)), threads, placement.compile)


def _devices(typed: str) -> list[torch.device]:
    devices = [find_device(name) for name in typed.replace(",", " ").split() or [typed]]
    if len(set(devices)) < len(devices):
        raise InputError(f"--device {typed} names a device twice. To share one, use --workers.")
    if len({device.type for device in devices}) > 1:
        raise InputError(
            f"--device {typed} mixes a CPU with a GPU, so results would depend on which was free."
        )
    return devices


@dataclass(frozen=True)
class Outcome:
    records: Collection
    """The records of this plan alone."""
    failures: list[UnitEnd]
    skipped: int
    """Units that needed a failed one."""

    def raise_failures(self) -> None:
        if self.failures:
            lines = "".join(f"\n  {end.unit.title}: {end.failure}" for end in self.failures)
            rest = f" {self.skipped} that needed them were not tried." if self.skipped else ""
            count = counted(len(self.failures), "unit")
            raise BenchError(f"{count} failed; all other results are kept.{rest}{lines}")


def all_units(plan: Sequence[Evaluation]) -> list[Unit]:
    return in_order(unit for evaluation in plan for unit in evaluation.units)


def pending_units(plan: Sequence[Evaluation], store: Store, *, force: bool = False) -> list[Unit]:
    wanted = [
        unit for each in plan for unit in (each.units if force else each.missing_units(store))
    ]
    refuse_too_many(len(wanted))
    return in_order(wanted, skip=lambda unit: not force and unit.is_done(store))


def _promised(plan: Sequence[Evaluation]) -> list[Asked]:
    return [
        Asked(
            label=each.spec.label,
            keys={each.spec.id: each.spec.weights.key} | {r.id: r.key for r in each.rows},
        )
        for each in plan
        if each.rows
    ]


def _discard(plan: Sequence[Evaluation], store: Store) -> None:
    """Delete a plan's records, and then its units, so that no record outlives its units."""
    for evaluation in plan:
        weights = evaluation.spec.weights
        if weights.needs or not weights.unit_keys:  # A stored run is found by its record.
            model_path(evaluation.spec, store).unlink(missing_ok=True)
        for row in evaluation.rows:
            row.path(store).unlink(missing_ok=True)
    for unit in all_units(plan):
        with store.lock(unit.key, unit.title):
            unit.path(store).unlink(missing_ok=True)
            unit.checkpoint(store).unlink(missing_ok=True)


def execute(
    plan: Sequence[Evaluation], store: Store, launcher: Launcher, reporter: Reporter, *, force: bool
) -> Outcome:
    units = pending_units(plan, store, force=force)
    store.layout.create()
    note_plan(store.layout, _promised(plan))
    if force:
        _discard(plan, store)
    pending = {unit.key for unit in units}
    reasons = {p.name: p.redone_because for unit in units for p in unit.plugins if p.redone_because}
    for name, reason in reasons.items():
        reporter.say(f"The stored work of {name} is redone, because {reason}.")
    served: dict[str, list[Evaluation]] = defaultdict(list)
    for evaluation in plan:
        for key in {unit.key for unit in evaluation.units}:
            served[key].append(evaluation)

    def publish(evaluations: Sequence[Evaluation]) -> None:
        for evaluation in evaluations:
            evaluation.publish(store, lambda unit: unit.key in pending)

    failures = []
    with reporter.counting(len(units)), closing(launcher.launch(units, store, reporter)) as ends:
        for end in ends:
            reporter.finish(end.unit, end.failure)
            if end.failure:
                failures.append(end)
            else:
                pending.remove(end.unit.key)
                publish(served[end.unit.key])
    publish(plan)
    records = Collection([store.layout])
    for evaluation in {evaluation.spec.id: evaluation for evaluation in plan}.values():
        evaluation.collect(store, records)
    freed = (each.spec for each in plan if each.spec.weights.digest(store) is None)
    if labels := dict.fromkeys(spec.label for spec in freed if spec.id in records.models):
        reporter.say(f"The weights of {', '.join(labels)} were freed. {FORCE_REDOES}")
    return Outcome(records, failures, len(pending) - len(failures))
