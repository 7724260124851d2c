"""The subcommands that train or attack, and those that look at plug-ins."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli.flags import assignments, with_flags
from bench.config.options import options_of
from bench.config.request import EvalRequest, Placement, TrainRequest
from bench.errors import BenchError, InputError
from bench.studies.library import copy_shipped

OF_THE_STUDY = ("defenses", "arch", "members", "init", "rule", "label", "attacks", "eps", "norm")

StudyFile = Annotated[
    Path | None, Argument(metavar="[STUDY.toml]", help="A grid of runs, in place of the flags.")
]
Studies = Annotated[
    list[str], Argument(metavar="STUDY...", help="table1 to table10, figure4 to figure7, or all.")
]
Copy = Annotated[
    bool, Option("--copy", help="Run nothing: write the study's file here, to edit and run.")
]
ListedDefenses = Annotated[
    list[str] | None, Option("--defense", metavar="FILE.py:CLASS", help="List this plug-in too.")
]
ListedAttacks = Annotated[
    list[str] | None, Option("--attack", metavar="FILE.py:CLASS", help="Likewise; or art:Name.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the defense.")
]


@with_flags(TrainRequest)
def run(request: TrainRequest, placement: Placement, study: StudyFile = None) -> None:
    """Train ensembles, attack them, print a table and write the report."""
    if study and (typed := [name for name in OF_THE_STUDY if name in request.model_fields_set]):
        flag = options_of(TrainRequest)[typed[0]].flag
        raise InputError(f"A study says what it compares, so put {flag} in its file.")

    from bench.cli.work import answer, run_studies

    if study:
        run_studies([study], request, placement)
    else:
        answer(request, placement)


@with_flags(EvalRequest, without=["compile"])
def evaluate(request: EvalRequest, placement: Placement) -> None:
    """Attack anyone's model, print a table and write the report."""
    from bench.cli.work import answer

    answer(request, placement)


@with_flags(TrainRequest, without=[*OF_THE_STUDY, "save_adversarial"])
def reproduce(
    request: TrainRequest, placement: Placement, studies: Studies, copy: Copy = False
) -> None:
    """Make the FDT paper's tables and figures, with the published values beside ours."""
    if copy:
        for path in copy_shipped(studies, Path()):
            print(f"Wrote {path}. Edit it, then: bench run {path}")
        return

    from bench.cli.work import run_studies

    run_studies(studies, request, placement)


def list_all(defense: ListedDefenses = None, attack: ListedAttacks = None) -> None:
    """List the defenses, attacks and their settings, the datasets and the architectures."""
    from rich.console import Console

    from bench.cli.catalogue import print_catalogue

    print_catalogue(Console(), defense or [], attack or [])


def conform(
    defense: Annotated[str, Argument(metavar="DEFENSE", help="file.py:Class, or a name.")],
    members: Annotated[int, Option(metavar="M", help="The ensemble's size.")] = 3,
    settings: Settings = None,
) -> None:
    """Check in seconds that a defense trains, repeats, resumes and stays on the device."""
    from bench.plugins.conformance import check_defense

    failed = []
    for check in check_defense(defense, members, assignments(settings, "--set")):
        print(f"{'pass' if check.passed else 'FAIL'}  {check.name}: {check.detail}")
        if not check.passed:
            failed.append(check.name)
    if failed:
        raise BenchError(f"{defense} does not conform: {', '.join(failed)}.")
