"""A study's layout, with the ids of its records. It is written before they exist.

It is stored for good, under the same rules as `reports.records`.
"""

from typing import Literal

from reports.records import Frozen, Norm, Settings
from reports.records.collection import Collection

StudyLayout = Literal[
    "table", "transposed", "budgets", "tradeoff", "frontier", "transfer", "frequencies"
]


class Measure(Frozen):
    """One attack at one budget: a row of a table."""

    attack: str
    method: str
    detail: str
    """A worst case's suite, and the settings that differ from the preset's."""
    eps: float | None
    norm: Norm | None
    images: int
    written_eps: float | None
    """The study's own ε, before it was scaled to other data."""


class Written(Frozen):
    """An ensemble as the study's file has it, by which its published figures are found."""

    dataset: str
    defense: str
    arch: str
    members: int
    settings: Settings
    """The settings by their bare names, as in `tau1`."""


class StudyEntry(Frozen):
    """The seeds of one ensemble: a column of a table."""

    series: str
    facts: dict[str, str]
    """The `label`, and other facts that may distinguish the ensemble from the rest."""
    written: Written
    models: list[str]
    records: list[list[str]]
    """For each measure of its block, a result or matrix for each seed that was to have one."""


class Block(Frozen):
    """The part of a study that is on one dataset."""

    dataset: str
    measures: list[Measure]
    entries: list[StudyEntry]


class Allocation(Frozen):
    classes: int
    weak: list[list[tuple[int, int]]]
    """For each member, the directions from one class to another that it is left weak to."""


class Illustration(Frozen):
    """The pictures that the `frequencies` layout shows in place of results."""

    dataset: str
    pictures: str
    """The stem of a file among the store's samples, with `original` (N×C×H×W), and `low`, `high`
    (shares×N×C×H×W) and `transformed` (defenses×N×C×H×W) made from it."""
    shares: list[int]
    defenses: list[str]
    allocation: Allocation


class StudyRecord(Frozen):
    name: str
    title: str
    description: str
    layout: StudyLayout
    timing: bool
    published: str | None
    notes: list[str]
    """Sentences on the parts that were scaled down or left out."""
    blocks: list[Block]
    illustration: Illustration | None = None


def read_studies(collection: Collection) -> list[StudyRecord]:
    """Read one study of each name: the first store's, with the seeds that other stores add."""
    studies: dict[str, StudyRecord] = {}
    for study in collection.read([store.studies for store in collection.stores], StudyRecord):
        if (first := studies.setdefault(study.name, study)) is not study:
            _add_seeds(first, study)
    return list(studies.values())


def _add_seeds(study: StudyRecord, other: StudyRecord) -> None:
    theirs = {e.series: (block, e) for block in other.blocks for e in block.entries}
    for block in study.blocks:
        for entry in (entry for entry in block.entries if entry.series in theirs):
            their_block, their_entry = theirs[entry.series]
            records = dict(zip(their_block.measures, their_entry.records, strict=True))
            _extend(entry.models, their_entry.models)
            for measure, ids in zip(block.measures, entry.records, strict=True):
                _extend(ids, records.get(measure, []))


def _extend(ids: list[str], more: list[str]) -> None:
    ids[:] = dict.fromkeys([*ids, *more])
