"""The records of one store, or of several merged."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from reports.records import MeasurementRecord, Model, Profile, Result, TransferMatrix, profiles_of
from reports.records.layout import Layout
from reports.records.sealed import Content, DamagedFileError, StoreError, read_sealed

Record = TypeVar("Record", bound=MeasurementRecord)


@dataclass
class Collection:
    stores: list[Layout] = field(default_factory=list)
    models: dict[str, Model] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)
    """Files that were left out; whoever shows the collection names them."""
    whole: bool = False
    """True if it holds all of its stores' records, and not just those of one command."""

    @classmethod
    def load(cls, roots: Sequence[Path]) -> "Collection":
        """Read stores. Where two hold the same model, the first one's weights count."""
        found = cls([Layout(root) for root in roots], whole=True)
        for store in found.stores:
            if not store.check_format():
                found.damaged.append(store.marker)
            if not store.marker.is_file() and not store.models.is_dir():
                raise StoreError(f"{store.root} is not a store. `bench run --out` makes one.")
        models = found.read([store.models for store in found.stores], Model)
        found.models = {model.id: model for model in reversed(models)}
        found.results = found._current(Result)
        found.profiles = [*found._current(TransferMatrix), *found._current(Profile)]
        return found

    @property
    def measured(self) -> list[Result | Profile]:
        return [*self.results, *self.profiles]

    @property
    def matrices(self) -> list[TransferMatrix]:
        return profiles_of(TransferMatrix, self.profiles)

    def add(self, record: Model | MeasurementRecord) -> None:
        match record:
            case Model():
                self.models[record.id] = record
            case Result():
                self.results.append(record)
            case Profile():
                self.profiles.append(record)

    def stored_results(self) -> list[Result]:
        """Return its results, and all others that its stores hold for its models."""
        if self.whole:
            return self.results
        stored = self._current(Result)
        return list({result.id: result for result in (*stored, *self.results)}.values())

    def read(self, folders: Sequence[Path], kind: type[Content]) -> list[Content]:
        records = []
        for path in (path for folder in folders for path in sorted(folder.glob("[!.]*.json"))):
            try:
                records.append(read_sealed(path, kind))
            except DamagedFileError:
                self.damaged.append(path)
        return records

    def _current(self, kind: type[Record]) -> list[Record]:
        current: dict[str, Record] = {}
        for record in self.read([store.records / kind.folder for store in self.stores], kind):
            model = self.models.get(record.model)
            if model is not None and model.weights == record.weights:
                current.setdefault(record.id, record)
        return list(current.values())
