"""What a baseline holds, and how records become one."""

from collections import defaultdict
from statistics import fmean
from typing import Annotated
from unicodedata import normalize

from pydantic import BaseModel, ConfigDict, Field

from reports.records import TRANSFER_MATRIX, Model, Result, Settings, TransferMatrix
from reports.records.collection import Collection
from reports.records.sealed import digest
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


class Entry(Strict):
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
    models: Annotated[list[Entry], Field(min_length=1)]

    def tolerances_of(self, label: str) -> Tolerances:
        own = self.tolerances_by_label.get(label, Tolerances())
        return self.tolerances.model_copy(update=own.model_dump(exclude_unset=True))


def entries_of(collection: Collection) -> list[Entry]:
    """Newest first, and only the newest where a label was evaluated again with new weights."""
    scores: dict[str, list[Score]] = defaultdict(list)
    for result in collection.results:
        scores[result.model].append(_accuracy(result))
    for matrix in collection.matrices:
        rate = matrix.rate_between_members
        scores[matrix.model].append(_score(matrix, rate, attack=TRANSFER_MATRIX))
    entries: dict[object, Entry] = {}
    for model in sorted(collection.models.values(), key=lambda m: m.provenance.created)[::-1]:
        entry = _entry(model, scores[model.id])
        entries.setdefault((entry.description, entry.variant), entry)
    return list(entries.values())


def _entry(model: Model, scores: list[Score]) -> Entry:
    measures, training = dict(model.measures), model.training
    if training:
        measures["steps"] = training.steps
        if last := [curve[-1] for curve in training.loss_curves if curve]:
            measures["loss"] = fmean(last)
    # Not validated: a model whose attacks all failed has no results, and must still be seen.
    return Entry.model_construct(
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
