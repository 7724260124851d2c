"""The flags that several subcommands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bench.config.arguments import sort_out
from bench.config.placement import Placement
from bench.errors import InputError

DEFAULT_STORE = Path("runs")


def _in(panel: str, flag: str, metavar: str | None, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text, rich_help_panel=panel)


def data(flag: str, metavar: str | None, text: str) -> Any:
    return _in("Data", flag, metavar, text)


def model(flag: str, metavar: str | None, text: str) -> Any:
    return _in("Ensemble", flag, metavar, text)


def attacks(flag: str, metavar: str | None, text: str) -> Any:
    return _in("Attacks", flag, metavar, text)


def running(flag: str, metavar: str | None, text: str) -> Any:
    return _in("Running", flag, metavar, text)


Dataset = Annotated[
    str | None, data("--dataset", "NAME|PATH", "A name, an .npz file or image folders.")
]
DataDir = Annotated[
    Path | None, data("--data-dir", "DIR", "Where datasets lie; else BENCH_DATA_DIR, or the cache.")
]
Split = Annotated[
    str | None, data("--split", "test|val", "val attacks held-out training images, for tuning.")
]
ImageSize = Annotated[str | None, data("--image-size", "HxW", "Resize your own images.")]

Arch = Annotated[str | None, model("--arch", "NAME", "An architecture, or file.py:factory.")]
Rule = Annotated[
    str | None, model("--rule", "RULE", "Combine members by softmax (default), logits or vote.")
]
Name = Annotated[str | None, model("--name", "LABEL", "What tables call the ensemble.")]

Attacks = Annotated[
    list[str] | None,
    attacks("--attack", "A,B", "Attacks, suites (fast, standard), art:Name or file.py:Class."),
]
Eps = Annotated[list[str] | None, attacks("--eps", "0.01,8/255", "Budgets; pixels lie in 0..1.")]
Norm = Annotated[str | None, attacks("--norm", "linf|l2", "The budget's norm; linf by default.")]
Images = Annotated[int | None, attacks("--images", "N", "Attack the first N test images.")]
SaveAdversarial = Annotated[
    bool, attacks("--save-adversarial", None, "Write the images to <out>/adversarial.")
]

Preset = Annotated[
    str | None,
    running("--preset", "smoke|quick|paper", "By default paper on a GPU, and quick on a CPU."),
]
Set = Annotated[
    list[str] | None, running("--set", "KEY=VALUE", "A setting from `bench list`: pgd.steps=100.")
]
Device = Annotated[
    str | None, running("--device", "DEVICE", "cpu, cuda, or several: cuda:0,cuda:1.")
]
Workers = Annotated[
    int | None, running("--workers", "N", "Processes at once; by default one for each device.")
]
Launcher = Annotated[str, running("--launcher", "local|slurm", "Where the units run.")]
Slurm = Annotated[
    list[str] | None, running("--slurm", "KEY=VALUE", "An option of each job: partition=gpu.")
]
Compile = Annotated[
    bool | None,
    running("--compile/--no-compile", None, "Train with torch.compile; by default where it pays."),
]
Out = Annotated[Path, running("--out", "DIR", "The store of weights, records and the report.")]
DryRun = Annotated[bool, running("--dry-run", None, "List the work and estimate its time.")]

Stores = Annotated[
    list[Path] | None,
    Option("--out", metavar="DIR", help="The store, runs by default. Repeat it to merge several."),
]


def assignments(words: list[str] | None, flag: str = "--set") -> dict[str, str]:
    if malformed := [word for word in words or () if "=" not in word]:
        raise InputError(f"{flag} takes KEY=VALUE, and not '{malformed[0]}'.")
    pairs = (word.partition("=") for word in words or ())
    return {key.strip(): value.strip() for key, _, value in pairs}


def typed(arguments: dict[str, Any], *own: str) -> tuple[dict[str, Any], Placement]:
    """What a command's `locals()` ask for, and where. `own` the command handles itself."""
    parsed = {
        "settings": assignments(arguments["settings"]),
        "slurm": assignments(arguments["slurm"], "--slurm"),
    }
    return sort_out(arguments | parsed, "dry_run", *own)
