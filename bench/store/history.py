"""The commands that a store has been given, and whether each of them finished.

Records cannot tell this: a cached one keeps its date, and failed work leaves the old in place.
So a command notes itself as unfinished before it reads its flags, and as finished last of all.
Every way of failing, from a mistyped flag to `kill -9`, then leaves the same trace.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar
from unicodedata import normalize

from platformdirs import user_state_path

from bench.config.request import DEFAULT_STORE
from bench.errors import FULL_DISK, InputError
from bench.store.reading import refusing_unusable
from reports.records import Frozen, MeasurementRecord, Model
from reports.records.collection import Collection
from reports.records.layout import Layout
from reports.records.sealed import digest, write_sealed

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class Asked(Frozen):
    """The records that a command plans to make for one model."""

    label: str
    keys: dict[str, str]
    """The keys of the model and of its measurements, by their ids."""


class Command(Frozen):
    started: datetime
    about: str
    """The `--name`, if any. Without one, release 0.1.0 wrote the models as they were typed."""
    asked: list[Asked]
    """Empty until it has a plan."""
    finished: bool = True


class CommandNote:
    """The file that stands for a running command."""

    def __init__(self, root: Path, name: object = None) -> None:
        self.layout = Layout(root.expanduser().absolute())
        self.path: Path | None = None
        self.earlier = _commands(Collection([self.layout]))[-1:]
        # The last command may have run on a machine whose clock is ahead.
        after = [command.started + timedelta(microseconds=1) for command in self.earlier]
        about = name if isinstance(name, str) and name.isprintable() else ""
        started = max([datetime.now(UTC), *after])
        self.command = Command(started=started, about=about, asked=[], finished=False)

    def write(self, **changes: object) -> None:
        """Save the note. A command that is repeated, or resumed, replaces its earlier file."""
        command = self.command = self.command.model_copy(update=changes)
        ids = [list(asked.keys) for asked in command.asked] or [[str(command.started)]]
        name = f"{digest(ids)}{'' if command.finished else '.unfinished'}.json"
        try:
            write_sealed(self.layout.commands / name, command)
        except OSError as error:
            if self.path is None:
                self._leave_trace()
            if error.errno in FULL_DISK:
                raise
            raise InputError(
                f"Cannot write to the store {self.layout.root}: {error.strerror}. A command must "
                "note there what it measures, even if all of that is cached."
            ) from error
        if self.path != self.layout.commands / name:
            self.remove()
        self.path = self.layout.commands / name

    def _leave_trace(self) -> None:
        """Leave an empty file, which fits on a full disk, in the store or the user's folder."""
        for folder in _trace_folders(self.layout):
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{self.command.started:%Y%m%dT%H%M%S.%f}Z.unfinished").touch()
                return

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Mark the command as finished. If it only repeated the last one, remove its note."""
        asked = self.command.asked
        if not asked or any(last.finished and last.asked == asked for last in self.earlier):
            self.remove()
        else:
            self.write(finished=True)


_running: ContextVar[CommandNote] = ContextVar("running")


@contextmanager
def noting(out: str | Path, name: object) -> Iterator[None]:
    """Surround the whole of a command that measures models."""
    note = CommandNote(Path(out), name)
    if note.layout.models.is_dir():  # A store without records cannot mislead the gate.
        with refusing_unusable():
            note.layout.check_format()
        note.write()
    token = _running.set(note)
    try:
        yield
    finally:
        _running.reset(token)
    note.finish()


def noted(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Note each call of an API function, even one whose arguments Python refuses."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        with noting(str(options.get("out") or DEFAULT_STORE), options.get("name")):
            return function(*arguments, **options)

    return call


def note_plan(layout: Layout, asked: Sequence[Asked]) -> None:
    """Narrow the running command down to these records. A study may add a second plan."""
    note = _running.get(None) or CommandNote(layout.root)
    note.layout = Layout(layout.root.absolute())
    note.write(asked=[*note.command.asked, *asked])


class History:
    """Applies the rule: a record counts if the last command that may have asked for it finished."""

    def __init__(self, collection: Collection) -> None:
        """Damaged files join `collection.damaged`."""
        self._keys: dict[str, str] = {}
        self._last: dict[str, Command] = {}
        self._unfinished: dict[str, Command] = {}
        for command in _commands(collection):
            if not command.asked:
                self._unfinished[normalize("NFC", command.about)] = command
            for asked in command.asked:
                self._keys |= asked.keys
                self._last |= dict.fromkeys(asked.keys, command)
                # A model's record may have been lost since.
                if not command.finished or collection.models.keys().isdisjoint(asked.keys):
                    self._unfinished[normalize("NFC", asked.label)] = command

    def last_measured(self, record: Model | MeasurementRecord) -> datetime:
        """Return when a command last asked for the record, even if it was cached by then."""
        command = self._last.get(record.id)
        return command.started if command else record.provenance.created

    def is_current(self, record: Model | MeasurementRecord) -> bool:
        """False if a command set out to replace it, and did not finish."""
        command = self._last.get(record.id)
        return command is None or (command.finished and self._keys[record.id] == record.key)

    def unfinished(self, model: Model) -> Command | None:
        """Find a command that did not finish, and may have been the last to ask for this model."""
        last = self._last.get(model.id)
        if not self.is_current(model):
            return last
        names = ("", model.label, last.about if last else "")
        found = filter(None, (self._unfinished.get(normalize("NFC", name)) for name in names))
        return next((each for each in found if each.started >= self.last_measured(model)), None)


def _trace_folders(layout: Layout) -> list[Path]:
    return [layout.commands, user_state_path("fdt-bench") / digest(str(layout.root.resolve()))]


def _commands(collection: Collection) -> list[Command]:
    with refusing_unusable():
        found = collection.read([store.commands for store in collection.stores], Command)
    for folder in (each for store in collection.stores for each in _trace_folders(store)):
        starts = (datetime.fromisoformat(path.stem) for path in folder.glob("2*Z.unfinished"))
        found += [Command(started=start, about="", asked=[], finished=False) for start in starts]
    return sorted(found, key=lambda command: command.started)
