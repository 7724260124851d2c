"""A block of a study, joined with those of its records that exist."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from reports.analysis.grouping import Condition, Series, conditions_of, series_of
from reports.model.table import Cell, Footnote
from reports.records import TransferMatrix
from reports.records.collection import Collection
from reports.records.study_record import Block, Measure, StudyEntry
from reports.sections.cells import FEWER_SEEDS, accuracy_cell, averaged, clean_cell, data_footnotes
from reports.text import NORMS, budget, counted, differing


class BlockResults:
    def __init__(self, block: Block, collection: Collection) -> None:
        self.dataset, self.measures, self.entries = block.dataset, block.measures, block.entries
        ids = {id_ for entry in block.entries for id_ in entry.models}
        self.models = [collection.models[id_] for id_ in sorted(ids & collection.models.keys())]
        series = series_of(self.models)
        self._series = {each.first.series: each for each in series}
        self._conditions = {
            result.id: condition
            for condition in conditions_of(series, collection.results)
            for results in condition.results.values()
            for result in results
        }
        self._matrices = {matrix.id: matrix for matrix in collection.matrices}
        names = headings([entry.facts for entry in block.entries])
        self._headings = {e.series: name for e, name in zip(block.entries, names, strict=True)}

    @property
    def footnotes(self) -> tuple[Footnote, ...]:
        return data_footnotes(self.models[0].data) if self.models else ()

    @property
    def shared(self) -> str:
        """The facts that hold for all of its ensembles."""
        first, *others = (entry.facts for entry in self.entries)
        common = (fact for key, fact in first.items() if all(o.get(key) == fact for o in others))
        return ", ".join([*common, *[counted(count, "seed") for count in self._seed_count]])

    @property
    def _seed_count(self) -> set[int]:
        counts = {len(e.models) for e in self.entries if e.written.defense != "external"}
        return counts if len(counts) == 1 else set()

    def progress(self) -> tuple[int, int]:
        """How many records are there, and how many were asked for."""
        ids = [id_ for entry in self.entries for ids in entry.records for id_ in ids]
        return sum(id_ in self._conditions or id_ in self._matrices for id_ in ids), len(ids)

    def series(self, entry: StudyEntry) -> Series | None:
        return self._series.get(entry.series)

    def heading(self, entry: StudyEntry) -> Cell:
        series = self.series(entry)
        return replace(self._headings[entry.series], style=series.style if series else None)

    def condition(self, entry: StudyEntry, measure: Measure) -> Condition | None:
        found = map(self._conditions.get, self._ids(entry, measure))
        return next(filter(None, found), None)

    def matrices(self, entry: StudyEntry, measure: Measure) -> list[TransferMatrix]:
        return [self._matrices[id_] for id_ in self._ids(entry, measure) if id_ in self._matrices]

    def accuracy(self, entry: StudyEntry, measure: Measure) -> Cell:
        series, condition = self.series(entry), self.condition(entry, measure)
        if not (series and condition):
            return Cell()
        cell = accuracy_cell(condition, series)
        if len(series.models) < len(entry.models) and FEWER_SEEDS not in cell.footnotes:
            return replace(cell, footnotes=(*cell.footnotes, FEWER_SEEDS))
        return cell

    def clean(self, entry: StudyEntry, measure: Measure) -> Cell:
        """Clean accuracy on the images of that measure."""
        series, condition = self.series(entry), self.condition(entry, measure)
        return clean_cell(condition, series) if series and condition else Cell()

    def seconds_per_epoch(self, entry: StudyEntry) -> Cell:
        series = self.series(entry)
        costs = [model.training for model in (series.models if series else []) if model.training]
        return averaged((cost.total_seconds / cost.epochs for cost in costs), 2)

    def _ids(self, entry: StudyEntry, measure: Measure) -> list[str]:
        return entry.records[self.measures.index(measure)]


def headings(facts: Sequence[Mapping[str, str]]) -> list[Cell]:
    """Names made of what differs: the label first if that does, or else the rest alone."""
    one_label = len({each["label"] for each in facts}) == 1
    rest = differing([{k: v for k, v in each.items() if k != "label"} for each in facts])
    return [
        Cell(", ".join(own)) if one_label and own else Cell(each["label"], ", ".join(own))
        for each, own in zip(facts, rest, strict=True)
    ]


def threat(measure: Measure) -> str:
    """As in `0.01` or `0.5 L2`; empty without a budget."""
    if measure.eps is None:
        return ""
    return budget(measure.eps) + (f" {NORMS['l2']}" if measure.norm == "l2" else "")


def attack_name(measure: Measure) -> str:
    return f"{measure.attack} ({measure.detail})" if measure.detail else measure.attack
