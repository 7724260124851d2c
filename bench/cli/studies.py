"""What `bench reproduce` and `bench run study.toml` do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from bench.config.placement import Placement
from bench.config.request import FLAGS, TrainRequest
from bench.errors import InputError
from bench.pipeline import Job
from bench.running.dry_run import print_plan
from bench.store.reading import read_stores
from bench.studies.library import shipped_files
from bench.studies.planning import Planner
from bench.studies.study import blaming, read_study
from reports.analysis.grouping import scopes_of
from reports.build import write_report
from reports.formats.terminal import print_table
from reports.model.table import Table
from reports.records.sealed import write_sealed
from reports.sections.studies.study_sections import study_sections
from reports.summary import print_warnings

OF_THE_STUDY = ("defenses", "arch", "members", "init", "rule", "label", "attacks", "eps", "norm")


def run_studies(
    studies: Sequence[str | Path], flags: dict[str, Any], placement: Placement, *, dry_run: bool
) -> None:
    """A text names a shipped study, and a path a user's file."""
    if refused := [FLAGS.get(field, field) for field in OF_THE_STUDY if field in flags]:
        raise InputError(f"A study says what it compares, so put --{refused[0]} in its file.")
    scale = TrainRequest.of(**flags)
    # A shipped study's paths start at the working folder, and a user's at its own.
    folders = dict.fromkeys(shipped_files(s for s in studies if isinstance(s, str)), Path())
    folders |= {path: path.parent for path in studies if isinstance(path, Path)}
    read = {}
    for path in folders:
        with blaming(path):
            read[path] = read_study(path)

    job = Job(placement, Console())
    preset = job.choose_preset(scale.preset or next(iter(read.values())).preset)
    planner = Planner(job, preset, scale, need_data=not dry_run)
    for path, study in read.items():
        with blaming(path):
            planner.add(path.stem, study, folders[path])
    plan = planner.plan()
    for record in planner.records:
        job.reporter.say(" ".join([f"{record.name}: {record.title}.", *record.notes]))
    if dry_run:
        print_plan(plan, job)
        return

    layout, console = job.store.layout, job.reporter.console
    layout.create()
    for record in planner.records:
        write_sealed(layout.studies / f"{record.name}.json", record)
    outcome = job.execute(plan)
    collection = read_stores(layout.root, job.reporter.say)
    for section in study_sections(planner.records, collection):
        for item in section.items:
            if isinstance(item, Table) and item.name in section.bundle:
                print_table(item, console)
    print_warnings(scopes_of(outcome.records), console)
    page = write_report(collection, layout.report)
    console.print()
    job.reporter.say(f"Report: {page}, with each study's LaTeX and PDF files beside it")
    outcome.raise_failures()
