"""`bench eval`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from bench.cli import options
from bench.cli.options import model

Models = Annotated[
    list[str],
    Argument(
        metavar="MODEL...",
        help="A run's label or id, weight files, file.py:factory or robustbench:NAME. "
        "Several are the members of one ensemble.",
    ),
]
Mean = Annotated[str | None, model("--mean", "R,G,B", "The normalisation, if the model lacks it.")]
Std = Annotated[str | None, model("--std", "R,G,B", "Likewise.")]
ReluSlope = Annotated[
    float | None, model("--relu-slope", "X", "For weights trained with leaky ReLUs; GAL's is 0.1.")
]
ModelDir = Annotated[
    Path | None, model("--model-dir", "DIR", "RobustBench's folder; models by default.")
]


def command(
    models: Models,
    dataset: options.Dataset,
    data_dir: options.DataDir = None,
    split: options.Split = None,
    image_size: options.ImageSize = None,
    name: options.Name = None,
    arch: options.Arch = None,
    mean: Mean = None,
    std: Std = None,
    relu_slope: ReluSlope = None,
    model_dir: ModelDir = None,
    rule: options.Rule = None,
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
    out: options.Out = options.DEFAULT_STORE,
    dry_run: options.DryRun = False,
) -> None:
    """Attack anyone's model, print a table and write the report."""
    flags, placement = options.typed(locals())

    from bench.config.request import EvalRequest

    request = EvalRequest.of(**flags)

    from bench.cli.work import answer

    answer(request, placement, dry_run=dry_run)
