"""`--dry-run`: the units of a plan, and which of them are cached."""

from collections.abc import Sequence

from bench.evaluation.evaluation import Evaluation
from bench.job import Job
from bench.running.execute import all_units, pending_units


def print_plan(plan: Sequence[Evaluation], job: Job) -> None:
    known = all(evaluation.subject.facts.fingerprint for evaluation in plan)
    pending = {unit.key for unit in pending_units(plan, job.store)}
    units = all_units(plan)
    for unit in units:
        state = "unknown" if not known else "to do" if unit.key in pending else "cached"
        job.reporter.say(f"{state:8} {unit.title}")
    job.reporter.say(f"{len(units)} units, {len(pending)} to do.")
