"""The contents of a baseline, and its file."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any
from unicodedata import normalize

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bench.config import names
from bench.errors import InputError
from reports.records import LISTED, Settings
from reports.records.sealed import write_bytes
from reports.text import NORMS, assignments, budget, flattened

FORMAT = 1
MAX_MEGABYTES = 32
VERSION = r"-v\d+"

Amount = Annotated[float, Field(ge=0)]
Percent = Annotated[float, Field(ge=0, le=100)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Tolerances(Strict):
    """The fields after `median` watch a defense's mechanism, and only where they are given."""

    accuracy: Percent = 1.0
    fail_under: Annotated[float, Field(ge=1, le=100)] | None = None
    """The floor of robust accuracy. It starts at 1, so that 0.4 is not taken to mean 40%."""
    median: Percent | None = None
    confidence: Amount | None = None
    gradient_cosine: Amount | None = None
    gradient_cosine_abs: Amount | None = None
    loss: Amount | None = None
    steps: Amount | None = None
    transfer: Percent | None = None

    def overridden(self, by: "Tolerances") -> "Tolerances":
        return self.model_copy(update=by.model_dump(exclude_unset=True))


class Score(Strict):
    attack: str
    suite: str | None = None
    eps: float | None = None
    norm: str | None = None
    percent: Percent
    is_accuracy: bool = True
    """False for a rate that may move neither way. Release 0.1.0 left it out."""
    images: int
    sample: str | None = None
    """A digest of the images' indices. The headline of a profile has none."""
    settings: Settings = {}
    revision: str | None = None
    """A digest of the attack's code. The first baselines have none."""
    median: Amount | None = None
    """For a curve: the budget that breaks half of the images."""

    @property
    def question(self) -> tuple[object, ...]:
        """The attack and budget, the same for all versions of a suite and for a shortened one."""
        return bool(self.suite), self.cli_name, self.threat

    @property
    def cli_name(self) -> str:
        return re.sub(f"({VERSION})?(-short)?$", "", self.suite or self.attack).replace("+", ",")

    @property
    def threat(self) -> tuple[float | None, str | None]:
        return self.eps, self.norm

    @property
    def is_robust_accuracy(self) -> bool:
        """True for an attack at one budget, and not for a curve, a certificate or a rate."""
        return self.eps is not None and self.sample is not None and self.median is None

    @property
    def title(self) -> str:
        title = self.attack
        if self.suite:  # A baseline does not say how strong its attacks are, but named suites are.
            title = f"{title if re.search(VERSION, self.suite) else LISTED} ({self.suite})"
        if self.eps is None:
            return title
        return f"{title}, {NORMS.get(self.norm or '', self.norm)} {budget(self.eps)}"


class Description(Strict):
    """The facts that identify a model. Its id will not do, as that changes with its weights."""

    label: str
    dataset: str
    split: str
    arch: str
    members: int
    seed: int
    rule: str

    @property
    def description(self) -> tuple[Any, ...]:
        values = (getattr(self, name) for name in Description.model_fields)
        # macOS spells the accents of a file's name, and so of a label, in another way.
        return tuple(normalize("NFC", each) if isinstance(each, str) else each for each in values)

    @property
    def name(self) -> str:
        return normalize("NFC", self.label)


class GatedModel(Description):
    """Each field is taken from the model's record, or its data's, by its name."""

    defense: str
    preset: str
    changed: Settings = {}
    settings: Settings = {}
    recipe: Settings = {}
    fingerprint: str
    weights: str
    warnings: list[str] = []
    measures: dict[str, float] = {}
    results: Annotated[list[Score], Field(min_length=1)]

    @property
    def variant(self) -> str:
        """The settings that distinguish the points of a sweep, which share a description."""
        return assignments({"preset": self.preset} | self.changed)

    @property
    def facts(self) -> dict[str, str]:
        described = {*Description.model_fields, "preset"} - {"label"}
        return flattened(self.model_dump(include=described) | self.changed)


class Baseline(Strict):
    format: Annotated[int, Field(ge=1)]
    tolerances: Tolerances = Tolerances()
    tolerances_by_label: dict[str, Tolerances] = {}
    """Overrides of `tolerances` for single models."""
    models: Annotated[list[GatedModel], Field(min_length=1)]

    def tolerances_of(self, label: str) -> Tolerances:
        return self.tolerances.overridden(self.tolerances_by_label.get(label, Tolerances()))


def read_baseline(path: Path) -> Baseline:
    data = _parse(path)
    if not isinstance(data, dict) or not data.keys() & {"models", "tolerances"}:
        raise InputError(f"{path} is JSON, but not a baseline of `bench check`.")
    if isinstance(version := data.get("format"), int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, which needs a newer fdt-bench.")
    try:
        baseline = Baseline.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path}: {_explain(error)}") from error
    labels = dict.fromkeys(entry.label for entry in baseline.models)
    for label in baseline.tolerances_by_label.keys() - labels:
        raise InputError(f"{path}: at tolerances_by_label: {_suggest(label, labels, 'label')}")
    return baseline


def write_baseline(path: Path, baseline: Baseline) -> None:
    """Write a line for each fact and each result, in a fixed order, with no times and no paths."""
    ordered = sorted(baseline.models, key=lambda entry: (entry.description, entry.variant))
    models = ",\n".join(map(_model_text, ordered))
    own = baseline.model_dump(exclude_unset=True).get("tolerances_by_label")
    by_label = f'  "tolerances_by_label": {_line(own)},\n' if own else ""
    text = (
        f'{{\n  "format": {FORMAT},\n'
        f'  "tolerances": {_line(baseline.tolerances.model_dump(exclude_none=True))},\n{by_label}'
        f'  "models": [\n{models}\n  ]\n}}\n'
    )
    write_bytes(path.resolve(), text.encode())


def _model_text(entry: GatedModel) -> str:
    facts = entry.model_dump(exclude_defaults=True, exclude={"results"})
    head = "".join(f'      "{name}": {_line(value)},\n' for name, value in facts.items())
    scores = (score.model_dump(exclude_defaults=True) for score in entry.results)
    results = ",\n".join(f"        {_line(score)}" for score in scores)
    return f'    {{\n{head}      "results": [\n{results}\n      ]\n    }}'


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parse(path: Path) -> object:
    try:
        if path.stat().st_size > MAX_MEGABYTES * 10**6:
            raise InputError(f"{path} is larger than a baseline's limit of {MAX_MEGABYTES} MB.")
        # Given bytes, json reads UTF-8 and UTF-16, with a byte-order mark or without.
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except FileNotFoundError as error:
        raise InputError(f"There is no baseline at {path}. --update writes one.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not Unicode text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key '{repeated[0]}' is given twice")
    return dict(pairs)


def _explain(error: ValidationError) -> str:
    # A misspelt key is also a missing one, and the suggestion is the better message.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    *parents, key = first["loc"]
    place = ".".join(map(str, first["loc"]))
    if first["type"] != "extra_forbidden":
        return f"at {place}: {first['msg']}."
    owner: type[BaseModel] = Tolerances if parents else Baseline
    if parents[:1] == ["models"]:
        owner = Score if "results" in parents else GatedModel
    return f"at {place}: {_suggest(str(key), owner.model_fields, 'key')}"


def _suggest(name: str, known: Iterable[str], kind: str) -> str:
    try:
        return f"write the {kind} as '{names.match(name, known, kind)}'."
    except InputError as unknown:
        return str(unknown)
