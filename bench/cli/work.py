"""What the subcommands that train or attack print and write."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from bench.config.request import EvalRequest, Placement, TrainRequest
from bench.pipeline import Pipeline
from bench.preflight.dry_run import print_plan
from bench.store.reading import read_stores
from bench.studies.planning import Planner
from bench.studies.study import Study
from reports.analysis.grouping import scopes_of
from reports.build import write_report
from reports.formats.terminal import print_table
from reports.model.table import Table
from reports.sections.studies.study_sections import study_sections
from reports.summary import print_summary, print_warnings


def answer(request: TrainRequest | EvalRequest, placement: Placement) -> None:
    pipeline = Pipeline(placement, Console())
    plan = pipeline.plan(request)
    if placement.dry_run:
        print_plan(plan, pipeline)
        return
    outcome = pipeline.execute(plan)
    layout, reporter = pipeline.store.layout, pipeline.reporter
    if outcome.records.results:
        print_summary(outcome.records, reporter.console)
        page = write_report(read_stores(layout.root, reporter.say), layout.report, reporter.say)
        reporter.say(f"Report: {page}, with LaTeX tables beside it")
    outcome.raise_failures()


def run_studies(
    studies: Sequence[str | Path] | Study, flags: TrainRequest, placement: Placement
) -> None:
    pipeline = Pipeline(placement, Console())
    planner = Planner(pipeline, studies, flags)
    if placement.dry_run:
        print_plan(planner.plan, pipeline)
        return
    outcome = planner.execute()
    layout, reporter = pipeline.store.layout, pipeline.reporter
    collection = read_stores(layout.root, reporter.say)
    for section in study_sections(planner.records, collection):
        for item in section.items:
            if isinstance(item, Table) and item.name in section.bundle:
                print_table(item, reporter.console)
    print_warnings(scopes_of(outcome.records), reporter.console)
    page = write_report(collection, layout.report, reporter.say)
    reporter.console.print()
    reporter.say(f"Report: {page}, with each study's LaTeX and PDF files beside it")
    outcome.raise_failures()
