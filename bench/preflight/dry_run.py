"""`--dry-run`: the units of a plan, which of them are cached, and how long the others take."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch

from bench.devices.choice import CPU
from bench.devices.provenance import describe_device
from bench.measure.evaluation import Evaluation
from bench.pipeline import Pipeline
from bench.preflight.estimate import Estimator
from bench.running.execute import all_units, pending_units
from bench.running.progress import duration
from bench.running.workers import Workers
from bench.store.units import Unit, in_order
from reports.text import counted

MOST_UNITS_LISTED = 150
CACHED, TO_DO, UNKNOWN = "cached", "to do", "unknown"


def print_plan(plan: Sequence[Evaluation], pipeline: Pipeline) -> None:
    say, launcher = pipeline.reporter.say, pipeline.launcher
    units = all_units(plan)
    pending = pending_units(plan, pipeline.store, force=pipeline.placement.force)
    absent = [evaluation for evaluation in plan if evaluation.spec.facts.fingerprint is None]
    states = {unit.key: CACHED for unit in units} | {unit.key: TO_DO for unit in pending}
    states |= {unit.key: UNKNOWN for unit in all_units(absent)}

    # Jobs may have a GPU where the login node has none.
    device = launcher.device if torch.cuda.is_available() else CPU
    if pending:
        say("Timing a few steps on random pixels...")
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(launcher.threads if isinstance(launcher, Workers) else threads)
        times = Estimator(device, pipeline.store).seconds(pending)
        hardware = describe_device(device)
    finally:
        torch.set_num_threads(threads)

    if len(units) <= MOST_UNITS_LISTED:
        for unit in units:
            say(f"{states[unit.key]:8}{_time([unit], states, times):>14}  {unit.title}")
    else:
        for title, group in _by_ensemble(plan):
            say(f"{_time(group, states, times):>14}  {title}: {_tally(group, states)}")
    say(f"{_tally(units, states)}.")
    if absent:
        datasets = ", ".join(dict.fromkeys(e.spec.facts.name for e in absent))
        say(f"What is cached is unknown, and counted as to do, without the data: {datasets}.")
    if not pending:
        return
    say(f"Estimate: {duration(sum(times.values()))} of work on this machine's {hardware}.")
    if device != launcher.device:
        say("The jobs' GPUs will be far quicker; run this on one of them for their figure.")
    if launcher.at_once > 1:
        shortest = side_by_side(pending, times, launcher.at_once)
        say(f"With {launcher.at_once} at once: {duration(shortest)} at best.")
    say(
        "It assumes that half of the images withstand every attack and the others "
        "fall at once. It leaves out start-up and what torch.compile and CUDA graphs save."
    )
    if left_out := len(pending) - len(times):
        say(f"Not estimated, and not in that sum: {counted(left_out, 'unit')}.")


def side_by_side(units: Sequence[Unit], times: Mapping[str, float], at_once: int) -> float:
    """Bound the parallel time from below, by an even split and by the longest chain of needs."""
    ends: dict[str, float] = {}
    for unit in units:
        start = max((ends.get(need.key, 0.0) for need in unit.needs), default=0.0)
        ends[unit.key] = start + times.get(unit.key, 0.0)
    return max([sum(times.values()) / at_once, *ends.values()])


def _by_ensemble(plan: Sequence[Evaluation]) -> Iterator[tuple[str, list[Unit]]]:
    """Seeds and settings share a line, and a shared unit counts in the first line to need it."""
    groups: dict[str, list[Evaluation]] = defaultdict(list)
    for evaluation in plan:
        spec = evaluation.spec
        title = f"{spec.facts.name}, {spec.members} × {spec.arch}, {spec.defense}"
        groups[title].append(evaluation)
    listed: set[str] = set()
    for title, evaluations in groups.items():
        wanted = (unit for evaluation in evaluations for unit in evaluation.units)
        if units := in_order(wanted, skip=lambda unit: unit.key in listed):
            listed.update(unit.key for unit in units)
            ensembles = len({evaluation.spec.id for evaluation in evaluations})
            yield f"{title} ({counted(ensembles, 'ensemble')})", units


def _time(units: Sequence[Unit], states: Mapping[str, str], times: Mapping[str, float]) -> str:
    if known := [times[unit.key] for unit in units if unit.key in times]:
        return duration(sum(known))
    return "" if all(states[unit.key] == CACHED for unit in units) else "not estimated"


def _tally(units: Sequence[Unit], states: Mapping[str, str]) -> str:
    counts = Counter(states[unit.key] for unit in units)
    parts = [f"{counts[state]:,} {state}" for state in (CACHED, TO_DO, UNKNOWN) if counts[state]]
    return ", ".join([counted(len(units), "unit"), *parts])
