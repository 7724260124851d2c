"""What commands have asked of a store, and when.

Records cannot tell this: a cached one keeps its date, and failed work leaves the old in place.
"""

import errno
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from bench.store.reading import refusing_unusable
from reports.records import Frozen, MeasurementRecord, Model
from reports.records.collection import Collection
from reports.records.layout import Layout
from reports.records.sealed import digest, write_sealed


class Asked(Frozen):
    """The records that a command promises for one model."""

    label: str
    keys: dict[str, str]
    """Those of the model and of its measurements, by their ids."""


class Command(Frozen):
    started: datetime
    about: str
    """The label that it was given, or else its models or defenses as they were typed."""
    asked: list[Asked]
    """Empty if it failed before it had a plan."""


def note_command(layout: Layout, about: str, asked: Sequence[Asked]) -> None:
    """Repeating a command moves its date, and repeating the last one changes nothing."""
    command = Command(started=datetime.now(UTC), about=about, asked=list(asked))
    name = digest(command.model_dump(mode="json", exclude={"started"}))
    earlier = _commands(Collection([layout]))
    if not earlier or (earlier[-1].about, earlier[-1].asked) != (about, command.asked):
        try:
            write_sealed(layout.commands / f"{name}.json", command)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS):  # Such a store can still be read.
                raise


@dataclass
class History:
    keys: dict[str, str] = field(default_factory=dict)
    """The key that each record was last asked to have, by its id."""
    last: dict[str, Command] = field(default_factory=dict)
    """The last command that asked for each record, by its id."""
    failed: set[str] = field(default_factory=set)
    """The labels, or what else a command was about, whose last command did not finish."""

    @classmethod
    def of(cls, collection: Collection) -> "History":
        """Damaged files join `collection.damaged`."""
        history = cls()
        records: list[Model | MeasurementRecord] = [
            *collection.models.values(),
            *collection.measured,
        ]
        stored = {record.id: record.key for record in records}
        for command in _commands(collection):
            history.failed -= {command.about, *(asked.label for asked in command.asked)}
            if not command.asked:
                history.failed.add(command.about)
            for asked in command.asked:
                history.keys |= asked.keys
                history.last |= dict.fromkeys(asked.keys, command)
                if not asked.keys.items() <= stored.items():
                    history.failed.add(asked.label)
        return history

    def is_current(self, record: Model | MeasurementRecord) -> bool:
        """False if a command set out to replace it, and did not."""
        return self.keys.get(record.id, record.key) == record.key

    def last_measured(self, record: Model | MeasurementRecord) -> datetime:
        """When a command last asked for it, whether or not it was cached by then."""
        command = self.last.get(record.id)
        return command.started if command else record.provenance.created

    def last_command_failed(self, model: Model) -> bool:
        command = self.last.get(model.id)
        return model.label in self.failed or bool(command and command.about in self.failed)


def _commands(collection: Collection) -> list[Command]:
    with refusing_unusable():
        found = collection.read([store.commands for store in collection.stores], Command)
    return sorted(found, key=lambda command: command.started)
