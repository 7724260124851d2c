"""What a command, a study or a Python call asks for. Each option is declared here, once."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from bench.config import names
from bench.config.options import Decides, Option, options_of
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
    """One value, several, or text with commas."""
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
    """Names, paths and live modules. A module may be iterable, and is still one model."""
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


_data = partial(Option, panel="Data", decides=Decides.SPEC)
_ensemble = partial(Option, panel="Ensemble", decides=Decides.SPEC)
_attacks = partial(Option, panel="Attacks", decides=Decides.MEASUREMENT)
_running = partial(Option, panel="Running", decides=Decides.NOTHING)

Dataset = Annotated[
    PathOrObject, _data("--dataset", "NAME|PATH", "A name, image folders, an .npz or a CSV file.")
]


class Request(BaseModel):
    """What training and evaluating have in common. An empty field is the preset's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    dataset: Dataset
    data_dir: Annotated[
        Path | None,
        _data(
            "--data-dir",
            "DIR",
            "Where datasets lie; else BENCH_DATA_DIR, or the cache.",
            decides=Decides.NOTHING,
        ),
    ] = None
    split: Annotated[
        Literal["test", "val"],
        one_of("split", "test", "val"),
        _data("--split", "test|val", "val attacks held-out training images, for tuning."),
    ] = "test"
    image_size: Annotated[
        tuple[Count, Count] | None,
        _data("--image-size", "HxW", "Stretch your own images to this size.", separator="x"),
    ] = None
    resize: Annotated[
        Count | None,
        _data("--resize", "N", "Scale the shorter side, then crop to --image-size.", takes=int),
    ] = None
    arch: Annotated[
        Any, _ensemble("--arch", "NAME", "An architecture, file.py:factory, timm:NAME or hf:NAME.")
    ] = None
    rule: Annotated[
        Literal["softmax", "logits", "vote"] | None,
        one_of("rule", "softmax", "logits", "vote"),
        _ensemble("--rule", "RULE", "Combine members by softmax (default), logits or vote."),
    ] = None
    label: Annotated[
        Annotated[str, Field(min_length=1, max_length=200)] | None,
        _ensemble("--name", "LABEL", "What tables call the ensemble."),
    ] = None
    attacks: Annotated[
        References,
        _attacks(
            "--attack",
            "A,B",
            "Attacks, suites (triage, fast, standard), art:Name or file.py:Class.",
            takes=list[str],
        ),
    ] = ()
    eps: Annotated[
        Numbers[Annotated[float, Field(gt=0)]],
        _attacks("--eps", "0.01,8/255", "Budgets; pixels lie in 0..1.", takes=list[str]),
    ] = ()
    norm: Annotated[
        Literal["linf", "l2"],
        one_of("norm", "linf", "l2"),
        _attacks("--norm", "linf|l2", "The budget's norm; linf by default."),
    ] = "linf"
    images: Annotated[
        Count | None, _attacks("--images", "N", "Attack the first N test images.", takes=int)
    ] = None
    save_adversarial: Annotated[
        bool,
        _attacks("--save-adversarial", None, "Write the images to <out>/adversarial.", takes=bool),
    ] = False
    preset: Annotated[
        str | None,
        _running(
            "--preset",
            "smoke|quick|paper",
            "By default paper on a GPU, and quick on a CPU.",
            decides=Decides.SPEC,
        ),
    ] = None
    settings: Annotated[
        dict[str, Any],
        _running(
            "--set",
            "KEY=VALUE",
            "A setting from `bench list`: pgd.steps=100.",
            decides=Decides.SPEC,
            takes=dict,
        ),
    ] = {}

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """A field given as None keeps its default. Bad input is refused under its flag's name."""
        try:
            return cls(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            flag = options_of(cls)[str(first["loc"][0])].flag
            if first["type"] == "missing":
                raise InputError(f"{flag} must be given.") from error
            reason = first["msg"].replace("Input", "it").removeprefix("Value error, ")
            raise InputError(f"{flag} cannot be '{first['input']}': {reason}.") from error

    def chosen(self, *roles: Decides) -> dict[str, Any]:
        """The options of these roles that differ from their defaults, by their fields' names."""
        return {
            name: getattr(self, name)
            for name, option in options_of(type(self)).items()
            if option.decides in roles
            and getattr(self, name) != type(self).model_fields[name].default
        }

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
    dataset: Dataset = "digits"
    defenses: Annotated[
        References,
        _ensemble(
            "--defense",
            "A,B|all",
            "Names, file.py:Class or A+B; vanilla,fdt-hybrid by default.",
            takes=list[str],
        ),
    ] = ()
    members: Annotated[
        int,
        Field(ge=1, le=MAX_MEMBERS),
        _ensemble("--members", "M", "The ensemble's size; 3 by default.", takes=int),
    ] = 3
    seeds: Annotated[
        Numbers[Annotated[int, Field(ge=0)]],
        _ensemble("--seeds", "0,1,2", "An ensemble for each; 0 by default.", takes=list[str]),
    ] = ()
    epochs: Annotated[
        Count | None, _ensemble("--epochs", "N", "In place of the preset's.", takes=int)
    ] = None
    init: Annotated[
        Paths,
        _ensemble(
            "--init",
            "FILE",
            "Start from these weights; repeat it for more files.",
            takes=list[str],
            separator=None,
        ),
    ] = ()
    monitor: Annotated[
        bool,
        _running("--monitor", None, "Measure held-out accuracy after each epoch.", takes=bool),
    ] = False

    def refuse_with_a_study(self) -> None:
        if typed := [name for name in OF_THE_STUDY if name in self.model_fields_set]:
            flag = options_of(TrainRequest)[typed[0]].flag
            raise InputError(f"A study says what it compares, so put {flag} in its file.")


class EvalRequest(Request):
    models: Annotated[
        tuple[Any, ...],
        BeforeValidator(_models),
        Field(min_length=1, max_length=MAX_MEMBERS),
        _ensemble(
            "MODEL",
            "MODEL...",
            "A run's label or id, a file of weights, TorchScript, torch.export or ONNX, "
            "file.py:factory, timm:NAME, hf:NAME or robustbench:NAME. "
            "Several are the members of one ensemble.",
            takes=list[str],
            separator=None,
        ),
    ]
    class_map: Annotated[
        PathOrObject,
        _data("--class-map", "cat=0,dog=1|FILE", "The model's output for each class of the data."),
    ] = None
    defense: Annotated[
        Any,
        _ensemble(
            "--defense", "FILE.py:CLASS", "For a run that predicts with its plug-in defense's code."
        ),
    ] = None
    mean: Annotated[
        Numbers[Annotated[float, Field(ge=0, le=1)]],
        _ensemble("--mean", "R,G,B", "The normalisation's mean, if the model lacks it."),
    ] = ()
    std: Annotated[
        Numbers[Annotated[float, Field(gt=0, le=1)]],
        _ensemble("--std", "R,G,B", "Its standard deviation."),
    ] = ()
    relu_slope: Annotated[
        float,
        Field(ge=0, le=1),
        _ensemble(
            "--relu-slope", "X", "For weights trained with leaky ReLUs; GAL's is 0.1.", takes=float
        ),
    ] = 0.0
    model_dir: Annotated[
        Path, _ensemble("--model-dir", "DIR", "RobustBench's folder; models by default.")
    ] = Path("models")
    straight_through: Annotated[
        References,
        _ensemble(
            "--straight-through",
            "STEP",
            "Pass gradients unchanged through this submodule or method.",
            decides=Decides.VALUE,
            takes=list[str],
        ),
    ] = ()
    logits: Annotated[
        Annotated[str, Field(coerce_numbers_to_str=True)] | None,
        _ensemble("--logits", "KEY", "The position or key of the scores among several outputs."),
    ] = None
    allow_code: Annotated[
        bool,
        _ensemble("--allow-code", None, "Load files whose format can run code.", takes=bool),
    ] = False


@dataclass(frozen=True)
class Placement:
    """Where and how work runs. None of it is part of a result's identity."""

    out: Annotated[
        Path,
        _running(
            "--out",
            "DIR",
            "The store of weights, records and the report; runs by default.",
            takes=Path,
        ),
    ] = DEFAULT_STORE
    device: Annotated[
        str | None, _running("--device", "DEVICE", "cpu, cuda, or several: cuda:0,cuda:1.")
    ] = None
    workers: Annotated[
        int | None,
        _running("--workers", "N", "Processes at once; by default one for each device.", takes=int),
    ] = None
    launcher: Annotated[
        str, _running("--launcher", "local|slurm", "Where the units run; local by default.")
    ] = "local"
    slurm: Annotated[
        Mapping[str, str],
        _running("--slurm", "KEY=VALUE", "An option of each job: partition=gpu.", takes=dict),
    ] = field(default_factory=dict)
    compile: Annotated[
        bool | None,
        _running(
            "--compile/--no-compile",
            None,
            "Train with torch.compile and CUDA graphs; by default, only built-in code does.",
            takes=bool,
        ),
    ] = None
    force: Annotated[
        bool,
        _running("--force", None, "Discard what is cached of this work, and redo it.", takes=bool),
    ] = False
    dry_run: Annotated[
        bool, _running("--dry-run", None, "List the work and estimate its time.", takes=bool)
    ] = False
