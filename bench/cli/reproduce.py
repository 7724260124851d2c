"""`bench reproduce`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.cli import options
from bench.cli.run import Epochs, Seeds
from bench.studies.library import copy_shipped

Studies = Annotated[
    list[str], Argument(metavar="STUDY...", help="table1 to table10, figure4 to figure7, or all.")
]
Copy = Annotated[
    bool, Option("--copy", help="Run nothing: write the study's file here, to edit and run.")
]


def command(
    studies: Studies,
    copy: Copy = False,
    dataset: options.Dataset = None,
    data_dir: options.DataDir = None,
    split: options.Split = None,
    image_size: options.ImageSize = None,
    seeds: Seeds = None,
    epochs: Epochs = None,
    images: options.Images = None,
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
    """Make the FDT paper's tables and figures, with the published values beside ours."""
    flags, placement = options.typed(locals(), "studies", "copy")
    if copy:
        for path in copy_shipped(studies, Path()):
            print(f"Wrote {path}. Edit it, then: bench run {path}")
        return

    from bench.cli.studies import run_studies

    run_studies(studies, flags, placement, dry_run=dry_run)
