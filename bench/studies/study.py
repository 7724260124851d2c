"""A study's file, read and checked. Its keys are the flags of `bench run`."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bench.config import names
from bench.config.request import Numbers, one_of
from bench.errors import InputError
from reports.records import WORST_CASE
from reports.records.study_record import StudyLayout
from reports.sections.studies.published import published_tables

MAX_CHARACTERS = 1_000_000


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _names(value: Any) -> Any:
    """As on the command line, commas separate names."""
    parts = (item.split(",") if isinstance(item, str) else [item] for item in _listed(value))
    return [name.strip() if isinstance(name, str) else name for part in parts for name in part]


def _dotted(table: Any, prefix: str = "") -> Any:
    """Flatten nested tables, since TOML reads `fdt.tau1 = 0.2` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        inner = _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else None
        for dotted, setting in ({prefix + key: value} if inner is None else inner).items():
            if names.find(dotted, flat):
                raise InputError(f"{dotted} is given twice.")
            flat[dotted] = setting
    return flat


Item = TypeVar("Item")
Text = Annotated[str, Field(min_length=1)]
Several = Annotated[tuple[Item, ...], BeforeValidator(_listed)]
Names = Annotated[tuple[Text, ...], BeforeValidator(_names)]


class Keys(BaseModel):
    """The keys that a study's top level and its variants have in common."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    dataset: Several[Text] = ()
    defense: Names = ()
    arch: Names = ()
    members: Numbers[int] = ()
    seeds: Numbers[int] = ()
    epochs: int | None = None
    init: Several[Text] = ()
    rule: Text | None = None
    attack: Names = ()
    eps: Numbers[float] = ()
    norm: Text | None = None
    images: int | None = None
    set: Annotated[dict[str, Any], BeforeValidator(_dotted)] = {}
    sweep: Annotated[
        dict[str, Annotated[Several[Any], Field(min_length=1)]], BeforeValidator(_dotted)
    ] = {}

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        known: dict[str, Any] = {}
        for typed, value in table.items():
            key = names.match(typed, cls.model_fields, "key")
            if key in known:
                raise InputError(f"{key} is given twice.")
            if value in ([], ""):
                raise InputError(f"{key} is empty. Leave it out, or give it a value.")
            if key != "timing" and any(isinstance(item, bool) for item in _listed(value)):
                raise InputError(f"{key} cannot be true or false.")
            known[key] = value
        return known


class Variant(Keys):
    name: Text | None = None
    model: Several[Text] = ()
    mean: Numbers[float] = ()
    std: Numbers[float] = ()
    relu_slope: float | None = None
    model_dir: Text | None = None

    @model_validator(mode="after")
    def _trained_or_given(self) -> "Variant":
        training = {"defense", "members", "seeds", "epochs", "init"} & self.model_fields_set
        loading = {"mean", "std", "relu_slope", "model_dir"} & self.model_fields_set
        if self.model and training:
            raise InputError(
                f"A variant with a model is not trained, so it has no {min(training)}."
            )
        if loading and not self.model:
            raise InputError(f"{min(loading)} is for a variant with a model.")
        return self


class Study(Keys):
    title: Annotated[str, Field(max_length=200)] = ""
    description: str = ""
    layout: Annotated[StudyLayout, one_of("layout", *get_args(StudyLayout))] = "table"
    tries: Annotated[int, Field(ge=2)] | None = None
    min_clean: Annotated[float, Field(gt=0, le=100)] | None = None
    timing: bool = False
    published: Annotated[str | None, one_of("published table", *published_tables())] = None
    preset: Text | None = None
    split: Text | None = None
    image_size: Text | int | list[int] | None = None
    variant: Several[Variant] = ()

    @model_validator(mode="after")
    def _fits_a_frontier(self) -> "Study":
        if (self.tries or self.min_clean) and self.layout != "frontier":
            raise InputError('tries and min_clean are for layout = "frontier".')
        if self.min_clean and self.min_clean <= 1:
            raise InputError(f"--min-clean is in percent. Did you mean {100 * self.min_clean:g}?")
        return self


def frontier_study(tries: int | None, min_clean: float | None) -> Study:
    """Make the study of `bench frontier`. The command's flags supply everything else."""
    table = {"title": "The frontier", "layout": "frontier", "attack": WORST_CASE}
    return _checked(table | {"tries": tries, "min_clean": min_clean})


def read_study(path: Path) -> Study:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"it is past a study's limit of {MAX_CHARACTERS:,} characters.")
        table = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"it is not TOML: {error}. Names, fractions and percentiles need straight quotes, as "
            'in "8/255", and a Windows path single ones.'
        ) from error
    if not table:
        raise InputError("it is empty. `bench reproduce table2 --copy` writes one to start from.")
    return _checked(table)


def _checked(table: dict[str, Any]) -> Study:
    try:
        return Study.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        keys = [part for part in first["loc"] if isinstance(part, str)]
        key = keys[1] if keys[0] in ("variant", "sweep") and len(keys) > 1 else keys[0]
        reason = re.sub(r"^(Input|String|Value|Tuple)( error,)?", "it", first["msg"])
        raise InputError(f"{key} cannot be '{first['input']}': {reason}.") from error


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Prefix any input error with the name of the study's file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error
