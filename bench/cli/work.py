"""The output of the subcommands that train or attack."""

from rich.console import Console

from bench.config.request import EvalRequest, Placement, TrainRequest
from bench.pipeline import Pipeline
from bench.preflight.dry_run import print_plan
from bench.store.reading import read_stores
from bench.studies.planning import Planner, Studies
from reports.analysis.grouping import scopes_of
from reports.build import write_report
from reports.formats.terminal import print_table
from reports.model.table import Table
from reports.sections.studies.study_sections import study_sections
from reports.sections.threats import threats_table
from reports.summary import print_summary, print_warnings


def answer(
    request: TrainRequest | EvalRequest, placement: Placement, studies: Studies = ()
) -> None:
    """Carry out the request, or else the studies as its flags scale them."""
    pipeline, planner = Pipeline(placement, Console()), None
    if studies and isinstance(request, TrainRequest):
        planner = Planner(pipeline, studies, request)
    plan = planner.plan if planner else pipeline.plan(request)
    if placement.dry_run:
        print_plan(plan, pipeline)
        return
    outcome = planner.execute() if planner else pipeline.execute(plan)
    layout, reporter = pipeline.store.layout, pipeline.reporter
    if planner or outcome.records.results:
        collection = read_stores(layout.root, reporter.say)
        if planner:
            for section in study_sections(planner.records, collection):
                for item in section.items:
                    if isinstance(item, Table) and item.name in section.bundle:
                        print_table(item, reporter.console)
            scopes = scopes_of(outcome.records)
            for table in (table for table in map(threats_table, scopes) if table.rows):
                print_table(table, reporter.console)
            print_warnings(scopes, reporter.console)
        else:
            print_summary(outcome.records, reporter.console)
        page = write_report(collection, layout.report, reporter.say)
        reporter.say(f"Report: {page}, with LaTeX tables beside it")
    outcome.raise_failures()
