"""A block of a study, joined with those of its records that exist."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from reports.analysis.checks import CrossCheck
from reports.analysis.facts import setting_fact
from reports.analysis.grouping import Condition, Scope, Series, conditions_of, grouped, series_of
from reports.analysis.titles import title_of, titled
from reports.model.table import About, Cell, Footnote
from reports.records import WORST_CASE, Model, TransferMatrix, profiles_of
from reports.records.collection import Collection
from reports.records.study_record import Block, Measure, StudyEntry
from reports.sections.cells import (
    FEWER_SEEDS,
    about_attack,
    accuracy_cell,
    clean_cell,
    data_footnotes,
    model_cell,
)
from reports.text import budget_in, counted, differing, natural

NO_SETTING = ("label", "arch", "members", "rule")


class BlockResults:
    """`scopes` are those of the report, which give its ensembles their styles and keys."""

    def __init__(self, block: Block, collection: Collection, scopes: Sequence[Scope]) -> None:
        ids = {id_ for entry in block.entries for id_ in entry.models}
        self.models = [collection.models[id_] for id_ in sorted(ids & collection.models.keys())]
        series = series_of(self.models)
        self._series = {each.first.series: each for each in series}
        homes = {m.id: (scope, s) for scope in scopes for s in scope.series for m in s.models}
        for each in (each for each in series if each.first.id in homes):
            home = homes[each.first.id][1]
            each.key, each.style, each.parent = home.key, home.style, home.parent
        self.about = About(dataset=tuple({homes[i][0].slug: 0 for i in sorted(ids) if i in homes}))
        self.conditions = conditions_of(series, collection.results, CrossCheck(collection))
        self._conditions = {
            result.id: condition
            for condition in self.conditions
            for results in condition.results.values()
            for result in results
        }
        self._profiles = {profile.id: profile for profile in collection.profiles}
        self._homes = {m: homes[m][1] for m in ids if m in homes and homes[m][1].title}
        self.typed_dataset, self.measures = block.dataset, block.measures
        self.dataset = title_of(block.dataset) if self._homes else block.dataset
        self.entries = self._with_sweeps_in_order(block.entries)
        self.measures = list(map(self._with_heading, block.measures))
        facts = [entry.facts for entry in self.entries]
        self._usual = _usual(facts)
        names = headings(
            [{k: v for k, v in f.items() if k == "label" or self._usual.get(k) != v} for f in facts]
        )
        self._headings = {e.series: name for e, name in zip(self.entries, names, strict=True)}
        if any(name.detail for name in names):  # The report's names are shorter than such lists.
            homed = ((entry, self._home(entry)) for entry in self.entries)
            self._headings |= {entry.series: Cell(home.name) for entry, home in homed if home}

    def _with_heading(self, measure: Measure) -> Measure:
        """A study's record says `worst-case` for any list of attacks, as a result's does."""
        conditions = filter(None, (self.condition(entry, measure) for entry in self.entries))
        heading = next((condition.first.heading for condition in conditions), measure.attack)
        return measure.model_copy(update={"attack": heading})

    def _with_sweeps_in_order(self, entries: Sequence[StudyEntry]) -> list[StudyEntry]:
        """Ensembles of one label all carry a setting that one of them has, and go by its value."""
        ordered = []
        for sweep in grouped(entries, lambda e: tuple(map(e.facts.get, NO_SETTING))).values():
            keys = sorted({key for entry in sweep for key in entry.facts} - set(NO_SETTING))
            filled = [self._with_settings(entry, keys) for entry in sweep]
            ordered += sorted(filled, key=lambda e: [natural(e.facts.get(k, "")) for k in keys])
        return ordered

    def _with_settings(self, entry: StudyEntry, keys: Sequence[str]) -> StudyEntry:
        series = self.series(entry)
        defaults = {key: series and setting_fact(series.first, key) for key in keys}
        own = {key: fact for key, fact in entry.facts.items() if key not in keys}
        own |= {key: fact for key in keys if (fact := entry.facts.get(key) or defaults[key])}
        if home := self._home(entry):
            own = {key: titled(fact) for key, fact in own.items()}
            if home.is_renamed and home.first.label == home.first.defense:
                own["label"] = home.name.partition(", ")[0]
        return entry.model_copy(update={"facts": own})

    def _home(self, entry: StudyEntry) -> Series | None:
        """The same ensemble elsewhere in the report, if that has given it a title."""
        return next(filter(None, map(self._homes.get, entry.models)), None)

    @property
    def footnotes(self) -> tuple[Footnote, ...]:
        return data_footnotes(self.models[0].data) if self.models else ()

    @property
    def shared(self) -> str:
        """The facts that its ensembles' names leave out."""
        common = [*self._usual.values(), *(counted(count, "seed") for count in self._seed_count)]
        if not all(self._usual.items() <= entry.facts.items() for entry in self.entries):
            common.append("unless a name says otherwise")
        return ", ".join(common)

    @property
    def _seed_count(self) -> set[int]:
        counts = {len(e.models) for e in self.entries if e.written.defense != "external"}
        return counts if len(counts) == 1 else set()

    def progress(self) -> tuple[int, int]:
        """How many records are there, and how many were asked for."""
        ids = [id_ for entry in self.entries for ids in entry.records for id_ in ids]
        return sum(id_ in self._conditions or id_ in self._profiles for id_ in ids), len(ids)

    def series(self, entry: StudyEntry) -> Series | None:
        return self._series.get(entry.series)

    def heading(self, entry: StudyEntry) -> Cell:
        series = self.series(entry)
        about = About(defense=(series.key if series else entry.series,))
        style = series.style if series else None
        home = self._home(entry)
        name = Cell(home.name) if home and home.is_renamed else self._headings[entry.series]
        return replace(name, style=style, about=about)

    def condition(self, entry: StudyEntry, measure: Measure) -> Condition | None:
        found = map(self._conditions.get, self._ids(entry, measure))
        return next(filter(None, found), None)

    def is_curve(self, measure: Measure) -> bool:
        conditions = (self.condition(entry, measure) for entry in self.entries)
        return any(condition.first.distances for condition in conditions if condition)

    def is_profile(self, measure: Measure) -> bool:
        return any(profile.method == measure.method for profile in self._profiles.values())

    def matrices(self, entry: StudyEntry, measure: Measure) -> list[TransferMatrix]:
        found = map(self._profiles.get, self._ids(entry, measure))
        return profiles_of(TransferMatrix, filter(None, found))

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
        return clean_cell(condition, series, self.conditions) if series and condition else Cell()

    def seconds_per_epoch(self, entry: StudyEntry) -> Cell:
        def seconds(model: Model) -> float | None:
            return model.training.total_seconds / model.training.epochs if model.training else None

        return model_cell(series, seconds, 2) if (series := self.series(entry)) else Cell()

    def _ids(self, entry: StudyEntry, measure: Measure) -> list[str]:
        return entry.records[self.measures.index(measure)]


def _usual(facts: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """The facts that all entries share, and the commonest architecture if labels are unique."""
    named_apart = len({each["label"] for each in facts}) == len(facts)
    counts = Counter(item for each in facts for item in each.items())
    return {
        key: fact
        for (key, fact), count in counts.items()
        if count == len(facts)
        or (named_apart and key in ("arch", "members") and 2 * count > len(facts))
    }


def headings(facts: Sequence[Mapping[str, str]]) -> list[Cell]:
    """Names made of what differs: the label first if that does, or else the rest alone."""
    one_label = len({each["label"] for each in facts}) == 1
    rest = differing([{k: v for k, v in each.items() if k != "label"} for each in facts])
    return [
        Cell(", ".join(own))
        if one_label and own
        else Cell(each["label"], ", ".join(fact for fact in own if fact != each["label"]))
        for each, own in zip(facts, rest, strict=True)
    ]


def about_measure(measure: Measure) -> About:
    return about_attack(measure.method, _suite(measure), measure.eps)


def _suite(measure: Measure) -> str | None:
    return measure.detail if measure.method == WORST_CASE else None


def threat(measure: Measure) -> str:
    """As in `0.01` or `0.5 L2`; empty without a budget."""
    if measure.eps is None:
        return ""
    return budget_in(measure.norm, measure.eps)


def attack_name(measure: Measure) -> str:
    return f"{measure.attack} ({measure.detail})" if measure.detail else measure.attack
