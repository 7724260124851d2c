"""`bench run`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from bench.cli import options
from bench.cli.options import model

Study = Annotated[
    Path | None, Argument(metavar="[STUDY.toml]", help="A grid of runs, in place of the flags.")
]
Defenses = Annotated[
    list[str] | None,
    model("--defense", "A,B|all", "Names or file.py:Class; vanilla,fdt-hybrid by default."),
]
Members = Annotated[int | None, model("--members", "M", "The ensemble's size; 3 by default.")]
Seeds = Annotated[
    list[str] | None, model("--seeds", "0,1,2", "An ensemble for each; 0 by default.")
]
Epochs = Annotated[int | None, model("--epochs", "N", "In place of the preset's.")]
Init = Annotated[
    list[str] | None, model("--init", "FILE", "Start from these weights; repeat it for more files.")
]


def command(
    study: Study = None,
    defense: Defenses = None,
    dataset: options.Dataset = None,
    data_dir: options.DataDir = None,
    split: options.Split = None,
    image_size: options.ImageSize = None,
    arch: options.Arch = None,
    members: Members = None,
    seeds: Seeds = None,
    epochs: Epochs = None,
    init: Init = None,
    rule: options.Rule = None,
    name: options.Name = None,
    attack: options.Attacks = None,
    eps: options.Eps = None,
    norm: options.Norm = None,
    images: options.Images = None,
    save_adversarial: options.SaveAdversarial = False,
    preset: options.Preset = None,
    settings: options.Set = None,
    device: options.Device = None,
    workers: options.Workers = None,
    launcher: options.Launcher = "local",
    slurm: options.Slurm = None,
    compile: options.Compile = None,
    out: options.Out = options.DEFAULT_STORE,
    dry_run: options.DryRun = False,
) -> None:
    """Train ensembles, attack them, print a table and write the report."""
    flags, placement = options.typed(locals(), "study")
    if study:
        from bench.cli.studies import run_studies

        run_studies([study], flags, placement, dry_run=dry_run)
        return

    from bench.config.request import TrainRequest

    request = TrainRequest.of(**flags)

    from bench.cli.work import answer

    answer(request, placement, dry_run=dry_run)
