"""The options of a command, a study or a Python call. Each is declared here, once."""

import math
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, field_validator, model_validator

from bench.config import names
from bench.config.options import Decides, Option, Options, options_of
from bench.config.settings import parse_value
from bench.errors import InputError

MAX_MEMBERS = 256
MAX_UNITS = 100_000
DEFAULT_STORE = Path("runs")
OF_THE_STUDY = ("defenses", "arch", "members", "init", "rule", "label", "attacks", "eps", "norm")


def refuse_too_many(units: int) -> None:
    if units > MAX_UNITS:
        raise InputError(f"This asks for more than the limit of {MAX_UNITS:,} units.")


def listed(value: Any) -> list[Any]:
    """Make a list of one value, of several, or of text with commas."""
    if value is None:
        return []
    several = isinstance(value, Iterable) and not isinstance(value, str)
    items = []
    for item in value if several else [value]:
        if isinstance(item, str):
            if not (parts := [part.strip() for part in item.split(",") if part.strip()]):
                raise ValueError("it is empty")
            items += parts
        else:
            items.append(item)
    return items


def _numbers(value: Any) -> list[Any]:
    return [parse_value(item) if isinstance(item, str) else item for item in listed(value)]


def _paths(value: Any) -> list[str]:
    if value is None:
        return []
    return [os.fspath(item) for item in ([value] if isinstance(value, str | Path) else value)]


def _models(value: Any) -> list[Any]:
    """List names, paths and live modules. A module may be iterable, and is still one model."""
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    models = list(value) if several and not hasattr(value, "named_modules") else [value]
    for model in models:
        live = hasattr(model, "named_modules") and not isinstance(model, type)
        if not (live or isinstance(model, str | os.PathLike)):
            raise InputError(
                f"A model is a name, a path or an nn.Module, and not a {type(model).__name__}."
            )
    return [os.fspath(model) if isinstance(model, os.PathLike) else model for model in models]


def _path_or_object(value: Any) -> Any:
    if hasattr(value, "__array__"):
        raise InputError(
            f"A {type(value).__name__} alone cannot be read. A dataset is (images, labels) or the "
            "path of a CSV file, and a class map is a dict or a list."
        )
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def one_of(kind: str, *known: str) -> BeforeValidator:
    return BeforeValidator(lambda name: name and names.match(str(name), known, kind))


Item = TypeVar("Item")
References = Annotated[tuple[Any, ...], BeforeValidator(listed)]
Numbers = Annotated[tuple[Item, ...], BeforeValidator(_numbers)]
Paths = Annotated[tuple[str, ...], BeforeValidator(_paths)]
PathOrObject = Annotated[Any, BeforeValidator(_path_or_object)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Rule = Annotated[Literal["softmax", "logits", "vote"], one_of("rule", "softmax", "logits", "vote")]
Split = Annotated[Literal["test", "val"], one_of("split", "test", "val")]
Norm = Annotated[Literal["linf", "l2", "l1", "l0"], one_of("norm", "linf", "l2", "l1", "l0")]
Label = Annotated[str, Field(min_length=1, max_length=200)]
Models = Annotated[
    tuple[Any, ...], BeforeValidator(_models), Field(min_length=1, max_length=MAX_MEMBERS)
]

_data, _ensemble = partial(Option, "Data"), partial(Option, "Ensemble")
_attacks = partial(Option, "Attacks", decides=Decides.MEASUREMENT)
_running = partial(Option, "Running", decides=Decides.NOTHING)


class Request(Options):
    """The options that training and evaluating have in common. An empty one is the preset's."""

    dataset: Annotated[PathOrObject, _data("NAME|PATH")]
    """A name, image folders, an .npz or a CSV file."""
    data_dir: Annotated[Path | None, _data("DIR", decides=Decides.NOTHING)] = None
    """Where datasets lie; else BENCH_DATA_DIR, or the cache."""
    split: Annotated[Split, _data("test|val")] = "test"
    """val attacks held-out training images, for tuning."""
    image_size: Annotated[tuple[Count, Count] | None, _data("HxW", separator="x")] = None
    """Stretch your own images to this size."""
    resize: Annotated[Count | None, _data("N")] = None
    """Scale the shorter side, then crop to --image-size."""
    arch: Annotated[Any, _ensemble("NAME")] = None
    """An architecture, file.py:factory, timm:NAME or hf:NAME."""
    rule: Annotated[Rule | None, _ensemble("RULE")] = None
    """Combine members by softmax (default), logits or vote."""
    label: Annotated[Label | None, _ensemble("LABEL", "--name")] = None
    """The ensemble's name in tables."""
    attacks: Annotated[References, _attacks("A,B", "--attack")] = ()
    """Attacks, suites (triage, fast, standard), art:Name or file.py:Class; or another threat:
    corruptions, fourier, certify."""
    eps: Annotated[Numbers[Positive], _attacks("0.01,8/255")] = ()
    """Budgets; pixels lie in 0..1."""
    norm: Annotated[Norm, _attacks("linf|l2|l1|l0")] = "linf"
    """The budget's norm; linf by default. l0 counts changed values."""
    images: Annotated[Count | None, _attacks("N")] = None
    """Attack the first N test images."""
    save_adversarial: Annotated[bool, _attacks()] = False
    """Write the images to <out>/adversarial."""
    preset: Annotated[str | None, Option("Running", "smoke|quick|paper")] = None
    """By default paper on a GPU, and quick on a CPU."""
    settings: Annotated[dict[str, Any], Option("Running", "KEY=VALUE", "--set")] = Field(default={})
    """A setting from `bench list`: pgd.steps=100."""

    @field_validator("image_size", mode="before")
    @classmethod
    def _height_and_width(cls, size: Any) -> Any:
        sides = size.lower().replace("×", "x").split("x") if isinstance(size, str) else listed(size)
        return (sides * 2 if len(sides) == 1 else sides) or None

    @field_validator("eps")
    @classmethod
    def _each_once(cls, eps: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(eps)))

    @model_validator(mode="after")
    def _refuse_pixel_levels(self) -> Self:
        if self.norm == "linf" and (largest := max(self.eps, default=-math.inf)) >= 1:
            raise InputError(
                f"Pixels lie in [0, 1], so --eps {largest:g} would allow any image at all. "
                f"Did you mean --eps {largest:g}/255?"
            )
        return self


class TrainRequest(Request):
    dataset: Annotated[PathOrObject, _data("NAME|PATH")] = "digits"
    """A name, image folders, an .npz or a CSV file; digits by default."""
    defenses: Annotated[References, _ensemble("A,B|all", "--defense")] = ()
    """Names, file.py:Class or A+B; vanilla,fdt-hybrid by default."""
    members: Annotated[Count, Field(le=MAX_MEMBERS), _ensemble("M")] = 3
    """The ensemble's size; 3 by default."""
    seeds: Annotated[Numbers[Annotated[int, Field(ge=0)]], _ensemble("0,1,2")] = ()
    """An ensemble for each; 0 by default."""
    epochs: Annotated[Count | None, _ensemble("N")] = None
    """In place of the preset's."""
    init: Annotated[Paths, _ensemble("FILE", separator=None)] = ()
    """Start from these weights; repeat it for more files."""
    monitor: Annotated[bool, _running()] = False
    """Measure held-out accuracy after each epoch."""

    def refuse_with_a_study(self) -> None:
        if typed := [name for name in OF_THE_STUDY if name in self.model_fields_set]:
            flag = options_of(TrainRequest)[typed[0]].flag
            raise InputError(f"A study says what it compares, so put {flag} in its file.")


class EvalRequest(Request):
    models: Annotated[Models, _ensemble("MODEL...", "MODEL", separator=None)]
    """A run's label or id, a file of weights, TorchScript, torch.export or ONNX, file.py:factory,
    timm:NAME, hf:NAME or robustbench:NAME. Several are the members of one ensemble."""
    class_map: Annotated[PathOrObject, _data("cat=0,dog=1|FILE")] = None
    """The model's output for each class of the data."""
    defense: Annotated[Any, _ensemble("FILE.py:CLASS")] = None
    """For a run that predicts with its plug-in defense's code."""
    mean: Annotated[Numbers[Share], _ensemble("R,G,B")] = ()
    """The normalisation's mean, if the model lacks it."""
    std: Annotated[Numbers[Annotated[Positive, Field(le=1)]], _ensemble("R,G,B")] = ()
    """The normalisation's standard deviation."""
    relu_slope: Annotated[Share, _ensemble("X")] = 0.0
    """For weights trained with leaky ReLUs; GAL's is 0.1."""
    model_dir: Annotated[Path, _ensemble("DIR")] = Path("models")
    """RobustBench's folder; models by default."""
    straight_through: Annotated[References, _ensemble("STEP", decides=Decides.VALUE)] = ()
    """Pass gradients unchanged through this submodule or method."""
    logits: Annotated[str | None, Field(coerce_numbers_to_str=True), _ensemble("KEY")] = None
    """The position or key of the scores among several outputs."""
    allow_code: Annotated[bool, _ensemble()] = False
    """Load files whose format can run code."""


class Placement(Options):
    """Where and how work runs. None of it is part of a result's identity."""

    out: Annotated[Path, _running("DIR")] = DEFAULT_STORE
    """The store of weights, records and the report; runs by default."""
    device: Annotated[str | None, _running("DEVICE")] = None
    """cpu, cuda, or several: cuda:0,cuda:1."""
    workers: Annotated[int | None, _running("N")] = None
    """Processes at once; by default one for each device."""
    launcher: Annotated[str, _running("local|slurm")] = "local"
    """Where the units run; local by default."""
    slurm: Annotated[dict[str, str], _running("KEY=VALUE")] = Field(default={})
    """An option of each job: partition=gpu."""
    compile: Annotated[bool | None, _running(flag="--compile/--no-compile")] = None
    """Train with torch.compile and CUDA graphs; by default, only built-in code does."""
    force: Annotated[bool, _running()] = False
    """Redo all of this command's training and attacks, even if they are cached."""
    dry_run: Annotated[bool, _running()] = False
    """List the work and estimate its time."""
