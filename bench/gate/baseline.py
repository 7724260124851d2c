"""What a baseline holds, how records become one, and its file."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any
from unicodedata import normalize

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bench.config import names
from bench.errors import InputError
from reports.records import TRANSFER_MATRIX, Model, Result, Settings, TransferMatrix
from reports.records.collection import Collection
from reports.records.sealed import digest, write_bytes
from reports.text import NORMS, assignments, budget

FORMAT = 1
DIGITS = 4

Amount = Annotated[float, Field(ge=0)]
Percent = Annotated[float, Field(ge=0, le=100)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Tolerances(Strict):
    """All but `accuracy` watch a defense's mechanism, and only where they are given."""

    accuracy: Percent = 1.0
    confidence: Amount | None = None
    gradient_cosine: Amount | None = None
    gradient_cosine_abs: Amount | None = None
    loss: Amount | None = None
    steps: Amount | None = None
    transfer: Percent | None = None

    def with_accuracy(self, points: float | None) -> "Tolerances":
        return self if points is None else self.model_copy(update={"accuracy": points})


class Score(Strict):
    attack: str
    suite: str | None = None
    eps: float | None = None
    norm: str | None = None
    percent: Percent
    """The accuracy; for a transfer matrix, the mean rate between two different members."""
    images: int
    sample: str | None = None
    """A digest of the images' indices."""
    settings: Settings = {}

    @property
    def question(self) -> tuple[object, ...]:
        """The same for a shortened attack as for the standard one."""
        attack, suite = (name.removesuffix("-short") for name in (self.attack, self.suite or ""))
        return attack, suite, self.eps, self.norm

    @property
    def title(self) -> str:
        title = f"{self.attack} ({self.suite})" if self.suite else self.attack
        if self.eps is None:
            return title
        return f"{title}, {NORMS.get(self.norm or '', self.norm)} {budget(self.eps)}"


class GatedModel(Strict):
    """One model. Ids change with settings and weights, so it is known by its description."""

    label: str
    dataset: str
    split: str
    arch: str
    members: int
    seed: int
    rule: str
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
    def description(self) -> tuple[object, ...]:
        # macOS spells the accents of a file's name, and so of a label, in another way.
        label, dataset = (normalize("NFC", name) for name in (self.label, self.dataset))
        return label, dataset, self.split, self.arch, self.members, self.seed, self.rule

    @property
    def variant(self) -> str:
        """What tells apart the points of a sweep, which share a description."""
        return assignments({"preset": self.preset} | self.changed)


class Baseline(Strict):
    format: Annotated[int, Field(ge=1)]
    tolerances: Tolerances = Tolerances()
    tolerances_by_label: dict[str, Tolerances] = {}
    """For a model that varies more than the rest; what is not given here stays as above."""
    models: Annotated[list[GatedModel], Field(min_length=1)]

    def tolerances_of(self, label: str) -> Tolerances:
        own = self.tolerances_by_label.get(label, Tolerances())
        return self.tolerances.model_copy(update=own.model_dump(exclude_unset=True))


def gated_models(collection: Collection) -> list[GatedModel]:
    """Newest first, and only the newest where a label was evaluated again with new weights."""
    scores: dict[str, list[Score]] = defaultdict(list)
    for result in collection.results:
        scores[result.model].append(_accuracy(result))
    for matrix in collection.matrices:
        rate = matrix.rate_between_members
        scores[matrix.model].append(_score(matrix, rate, attack=TRANSFER_MATRIX))
    entries: dict[object, GatedModel] = {}
    for model in sorted(collection.models.values(), key=lambda m: m.provenance.created)[::-1]:
        entry = _gated_model(model, scores[model.id])
        entries.setdefault((entry.description, entry.variant), entry)
    return list(entries.values())


def _gated_model(model: Model, scores: list[Score]) -> GatedModel:
    measures, training = dict(model.measures), model.training
    if training:
        measures["steps"] = training.steps
        if last := [curve[-1] for curve in training.loss_curves if curve]:
            measures["loss"] = fmean(last)
    # Not validated: a model whose attacks all failed has no results, and must still be seen.
    return GatedModel.model_construct(
        **model.model_dump(include={"label", "arch", "members", "seed", "rule", "defense"}),
        **model.model_dump(include={"preset", "changed", "settings", "weights"}),
        dataset=model.data.name,
        split=model.data.split,
        fingerprint=model.data.fingerprint,
        recipe=training.recipe if training else {},
        warnings=sorted(flag.code for flag in model.flags),
        measures={name: round(value, DIGITS) for name, value in sorted(measures.items())},
        results=sorted(scores, key=lambda s: (s.eps or 0, s.title, s.images, digest(s.settings))),
    )


def _accuracy(result: Result) -> Score:
    names = {"attack": result.attack, "suite": result.suite, "sample": digest(result.indices)}
    return _score(result, result.accuracy, **names)


def _score(record: Result | TransferMatrix, share: float, **names: str | None) -> Score:
    asked = record.model_dump(include={"eps", "norm", "settings"})
    percent = round(100 * share, DIGITS)
    return Score.model_validate(asked | names | {"percent": percent, "images": record.images})


MAX_MEGABYTES = 32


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
    """A line for each fact and each result, in a fixed order, with no times and no paths."""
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
