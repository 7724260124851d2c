"""The subcommands that train or attack, and those that look at plug-ins."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli.flags import assignments, with_flags
from bench.config.request import OF_THE_STUDY, EvalRequest, Placement, TrainRequest
from bench.errors import BenchError
from bench.studies.library import copy_shipped

StudyFile = Annotated[
    Path | None, Argument(metavar="[STUDY.toml]", help="A grid of runs, in place of the flags.")
]
Studies = Annotated[
    list[str], Argument(metavar="STUDY...", help="table1 to table10, figure4 to figure7, or all.")
]
Copy = Annotated[
    bool, Option("--copy", help="Run nothing: write the study's file here, to edit and run.")
]
Tries = Annotated[
    int | None, Option(metavar="N", help="How many values each defense gets; ours have 5.")
]
MinClean = Annotated[
    float | None,
    Option(metavar="PERCENT", help="Choose each setting on --split val, and test that choice."),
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
    from bench.cli.work import answer

    answer(request, placement, [study] if study else [])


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

    from bench.cli.work import answer

    answer(request, placement, studies)


@with_flags(TrainRequest, without=["label"])
def frontier(
    request: TrainRequest, placement: Placement, tries: Tries = None, min_clean: MinClean = None
) -> None:
    """Vary each defense's strength, and compare the defenses at equal clean accuracy."""
    from bench.cli.work import answer
    from bench.studies.study import frontier_study

    answer(request, placement, frontier_study(tries, min_clean))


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
    from bench.preflight.conformance import check_defense

    failed = []
    for check in check_defense(defense, members, assignments(settings, "--set")):
        print(f"{'pass' if check.passed else 'FAIL'}  {check.name}: {check.detail}")
        if not check.passed:
            failed.append(check.name)
    if failed:
        raise BenchError(f"{defense} does not conform: {', '.join(failed)}.")
