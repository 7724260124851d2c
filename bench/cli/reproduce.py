"""`bench reproduce`"""

from typing import Annotated

from typer import Argument

from bench.cli import options
from bench.cli.run import Epochs, Seeds
from bench.placement import Placement

Studies = Annotated[
    list[str], Argument(metavar="STUDY...", help="table1 to table10, figure4 to figure7, or all.")
]


def command(
    studies: Studies,
    dataset: options.Dataset = None,
    data_dir: options.DataDir = None,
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
    from bench.cli.studies import run_studies

    flags = options.given(
        dataset=dataset,
        data_dir=data_dir,
        seeds=seeds,
        epochs=epochs,
        images=images,
        preset=preset,
        settings=options.assignments(settings),
    )
    job_options = options.assignments(slurm, "--slurm")
    placement = Placement(out, device, workers, launcher, job_options, compile)
    run_studies(studies, flags, placement, dry_run=dry_run)
