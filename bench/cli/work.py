"""What the subcommands that train or attack do with their plan."""

from rich.console import Console

from bench.config.placement import Placement
from bench.config.request import EvalRequest, TrainRequest
from bench.pipeline import Job
from bench.running.dry_run import print_plan
from bench.store.reading import read_stores
from reports.build import write_report
from reports.summary import print_summary


def answer(request: TrainRequest | EvalRequest, placement: Placement, *, dry_run: bool) -> None:
    job = Job(placement, Console())
    plan = job.plan(request, job.choose_preset(request.preset), need_data=not dry_run)
    if dry_run:
        print_plan(plan, job)
        return
    outcome = job.execute(plan)
    layout, reporter = job.store.layout, job.reporter
    if outcome.records.results:
        print_summary(outcome.records, reporter.console)
        page = write_report(read_stores(layout.root, reporter.say), layout.report)
        reporter.say(f"Report: {page}, with LaTeX tables beside it")
    outcome.raise_failures()
