"""The FDT paper's numbers, which `published.csv` holds with a line for each model."""

import csv
import json
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from importlib.resources import files

from reports.model.table import Cell
from reports.records import Settings
from reports.records.study_record import Measure, Written

PAPER = (
    "“To Tackle Adversarial Transferability” (ICLR 2025; the review version, OpenReview KW8yzAOIZr)"
)
SECONDS = "seconds"


@dataclass(frozen=True)
class Published:
    table: str
    dataset: str
    model: str
    """A defense of ours or, with no `arch`, another paper's."""
    arch: str
    members: int | None
    settings: Settings
    numbers: dict[tuple[str, float | None], Cell]
    """By attack and ε."""
    caveat: str
    """Why ours differs from it even at the paper's recipe."""
    remark: str

    def describes(self, ours: Written) -> bool:
        theirs = self.dataset, self.model, self.arch, self.members
        same = theirs == (ours.dataset, ours.defense, ours.arch, ours.members)
        return same and all(ours.settings.get(key) == value for key, value in self.settings.items())

    def accuracy(self, measure: Measure) -> Cell:
        if measure.norm != "linf" and measure.eps is not None:
            return Cell()
        return self.numbers.get((measure.method, measure.written_eps), Cell())

    @property
    def seconds(self) -> Cell:
        return self.numbers.get((SECONDS, None), Cell())


@cache
def published_tables() -> dict[str, list[Published]]:
    """By the paper's table."""
    text = files("reports.sections.studies").joinpath("published.csv").read_text("utf-8")
    tables: dict[str, list[Published]] = {}
    for line in map(_read, csv.DictReader(text.splitlines())):
        tables.setdefault(line.table, []).append(line)
    return tables


def _read(line: dict[str, str]) -> Published:
    texts = {k: line.pop(k) for k in ("table", "dataset", "model", "arch", "caveat", "remark")}
    members, settings = line.pop("members"), line.pop("settings")
    pairs = (setting.split("=") for setting in settings.split())
    return Published(
        **texts,
        members=int(members) if members else None,
        settings={key: json.loads(v) if v[0].isdigit() else v for key, v in pairs},
        numbers={_condition(column): _number(text) for column, text in line.items() if text},
    )


def _condition(column: str) -> tuple[str, float | None]:
    attack, _, eps = column.partition(" ")
    return attack, float(Fraction(eps)) if eps else None


def _number(text: str) -> Cell:
    value, _, error = text.partition("±")
    return Cell(value=float(value), error=float(error) if error else None, digits=2, italic=True)
