"""A launcher does units in an order that their needs allow. The simplest does them here."""

import heapq
import traceback
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import torch

from bench.devices.provenance import describe_device
from bench.errors import FULL_DISK, BenchError, exits_as_errors
from bench.running.progress import Reporter
from bench.store.cache import Store
from bench.store.units import Context, Unit


class Backlog:
    """Hands out batches: the units to which `group` gives one name. Each comes after its needs."""

    def __init__(
        self, units: Sequence[Unit], group: Callable[[Unit], str] = lambda unit: unit.key
    ) -> None:
        groups: dict[str, list[Unit]] = defaultdict(list)
        for unit in units:
            groups[group(unit)].append(unit)
        self._batches = list(groups.values())
        self._place = {unit.key: at for at, batch in enumerate(self._batches) for unit in batch}
        self._awaited: list[set[str]] = [set() for _ in self._batches]
        self._dependents: dict[str, list[Unit]] = defaultdict(list)
        for unit in units:
            place = self._place[unit.key]
            for need in unit.needs:
                self._dependents[need.key].append(unit)
                if self._place.get(need.key, place) != place:
                    self._awaited[place].add(need.key)
        self._ready = [at for at, awaited in enumerate(self._awaited) if not awaited]
        self._ended: set[str] = set()

    def take(self) -> list[Unit]:
        """The first batch that is ready; empty if there is none at present."""
        while self._ready:
            if batch := self.unfinished(self._batches[heapq.heappop(self._ready)]):
                return batch
        return []

    def put_back(self, batch: Sequence[Unit]) -> None:
        heapq.heappush(self._ready, self._place[batch[0].key])

    def unfinished(self, units: Iterable[Unit]) -> list[Unit]:
        return [unit for unit in units if unit.key not in self._ended]

    def end(self, unit: Unit, *, failed: bool) -> None:
        """A failure also ends all that needs the unit."""
        if unit.key in self._ended:
            return
        self._ended.add(unit.key)
        for dependent in self._dependents[unit.key]:
            place = self._place[dependent.key]
            if unit.key in self._awaited[place]:
                self._awaited[place].remove(unit.key)
                if not self._awaited[place]:
                    heapq.heappush(self._ready, place)
            if failed:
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
        """The one that units run on, or the first of several."""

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
        backlog = Backlog(units)
        while batch := backlog.take():
            (unit,) = batch
            reporter.start(unit)
            advance, remark = partial(reporter.advance, unit), partial(reporter.remark, unit)
            failure = attempt(unit, Context(store, self.device, advance, self.compile, remark))
            backlog.end(unit, failed=failure is not None)
            yield UnitEnd(unit, failure)


def attempt(unit: Unit, context: Context) -> str | None:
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
