"""A launcher does units in an order that their needs allow. The simplest does them here."""

import traceback
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import torch

from bench.devices.provenance import describe_device
from bench.errors import FULL_DISK, BenchError, exits_as_errors
from bench.running.progress import Reporter, UnitProgress
from bench.store.cache import Store
from bench.store.units import Context, Unit
from reports.analysis.grouping import grouped


class Backlog:
    """Hands out units in batches, each after its needs. `group` names a unit's batch."""

    def __init__(
        self, units: Sequence[Unit], group: Callable[[Unit], str] = lambda unit: unit.key
    ) -> None:
        self._waiting = list(grouped(units, group).values())
        self._unfinished = {unit.key for unit in units}
        self._dependents: dict[str, list[Unit]] = defaultdict(list)
        for unit in units:
            for need in unit.needs:
                self._dependents[need.key].append(unit)

    def take(self) -> list[Unit]:
        """Return the first batch that is ready, or an empty one if none is at present."""
        for place, batch in enumerate(map(self.unfinished, self._waiting)):
            needs = {need.key for unit in batch for need in unit.needs}
            if batch and self._unfinished.isdisjoint(needs - {unit.key for unit in batch}):
                del self._waiting[place]
                return batch
        return []

    def put_back(self, batch: list[Unit]) -> None:
        self._waiting.insert(0, batch)

    def unfinished(self, units: Iterable[Unit]) -> list[Unit]:
        return [unit for unit in units if unit.key in self._unfinished]

    def end(self, unit: Unit, *, failed: bool) -> None:
        """A failure also ends all that needs the unit."""
        self._unfinished.discard(unit.key)
        for dependent in self.unfinished(self._dependents[unit.key]) if failed else ():
            self.end(dependent, failed=True)


@dataclass(frozen=True)
class UnitEnd:
    unit: Unit
    failure: str | None = None


Ends = Generator[UnitEnd, None, None]


class Launcher(Protocol):
    @property
    def at_once(self) -> int:
        """The most units that run side by side."""

    @property
    def device(self) -> torch.device:
        """The device that units run on, or the first of several."""

    def describe(self) -> str: ...

    def launch(self, units: Sequence[Unit], store: Store, reporter: Reporter) -> Ends:
        """Yield each unit as it ends; leave out those that need a failed one.

        Closing the generator stops all work that is under way.
        """


@dataclass(frozen=True)
class InProcess:
    at_once: ClassVar[int] = 1

    device: torch.device
    compile: bool | None = None

    def describe(self) -> str:
        return f"{self.device}: {describe_device(self.device)}"

    def launch(self, units: Sequence[Unit], store: Store, reporter: Reporter) -> Ends:
        return self.run(units, store, reporter)

    def run(self, units: Sequence[Unit], store: Store, reporter: UnitProgress) -> Ends:
        backlog = Backlog(units)
        while batch := backlog.take():
            (unit,) = batch
            reporter.start(unit)
            advance, remark = partial(reporter.advance, unit), partial(reporter.remark, unit)
            failure = _attempt(unit, Context(store, self.device, advance, self.compile, remark))
            backlog.end(unit, failed=failure is not None)
            yield UnitEnd(unit, failure)


def _attempt(unit: Unit, context: Context) -> str | None:
    """Complete a unit, or say why not. Only a full disk, which fails them all, is raised."""
    try:
        with exits_as_errors():
            unit.complete(context)
    except BenchError as error:
        return str(error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in FULL_DISK:
            raise
        log = context.store.layout.logs / f"{unit.key}.txt"
        log.parent.mkdir(exist_ok=True)
        log.write_text(traceback.format_exc(), "utf-8")
        return f"{type(error).__name__}: {error} (details in {log})"
    return None
