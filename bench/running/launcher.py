"""A launcher does units in an order that their needs allow. The simplest does them here."""

import os
import traceback
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from pydantic import BaseModel

from bench.devices.provenance import describe_device
from bench.errors import FULL_DISK, BenchError, exits_as_errors
from bench.running.progress import Reporter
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
        """Mark a unit as ended. If it failed, so do all units that need it."""
        self._unfinished.discard(unit.key)
        for dependent in self.unfinished(self._dependents[unit.key]) if failed else ():
            self.end(dependent, failed=True)


@dataclass(frozen=True)
class UnitEnd:
    unit: Unit
    failure: str | None = None


Ends = Generator[UnitEnd, None, None]
"""Yields each unit as it ends, but none that needs a failed one. Closing it stops all work."""


class Event(BaseModel):
    """A report from a running unit, which may be in another process."""

    kind: Literal["started", "advanced", "remarked", "said", "ended", "disk-error", "interrupted"]
    key: str = ""
    text: str = ""
    failure: str | None = None
    share: float = 0.0
    errno: int = 0

    def line(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode() + b"\n"

    def relay(self, units: Mapping[str, Unit], reporter: Reporter) -> UnitEnd | None:
        match self.kind:
            case "started":
                reporter.start(units[self.key])
            case "advanced":
                reporter.advance(units[self.key], self.share)
            case "remarked":
                reporter.remark(units[self.key], self.text)
            case "said":
                reporter.say(self.text)
            case "ended":
                return UnitEnd(units[self.key], self.failure)
            case "disk-error":
                raise OSError(self.errno, os.strerror(self.errno), *filter(None, [self.text]))
        return None


@dataclass(frozen=True)
class InProcess:
    at_once: ClassVar[int] = 1

    device: torch.device
    compile: bool | None = None

    def describe(self) -> str:
        return f"{self.device}: {describe_device(self.device)}"

    def launch(self, units: Sequence[Unit], store: Store, reporter: Reporter) -> Ends:
        by_key = {unit.key: unit for unit in units}
        return self.run(units, store, lambda event: event.relay(by_key, reporter))

    def run(self, units: Sequence[Unit], store: Store, send: Callable[[Event], object]) -> Ends:
        backlog = Backlog(units)
        while batch := backlog.take():
            (unit,) = batch
            failure = self._attempt(unit, store, send)
            backlog.end(unit, failed=failure is not None)
            yield UnitEnd(unit, failure)

    def _attempt(self, unit: Unit, store: Store, send: Callable[[Event], object]) -> str | None:
        """Complete a unit, or say why not. Only a full disk, which fails them all, is raised."""
        send(Event(kind="started", key=unit.key))
        context = Context(
            store,
            self.device,
            lambda share: send(Event(kind="advanced", key=unit.key, share=share)),
            self.compile,
            lambda text: send(Event(kind="remarked", key=unit.key, text=text)),
        )
        try:
            with exits_as_errors():
                unit.complete(context)
        except BenchError as error:
            return str(error)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in FULL_DISK:
                raise
            log = store.layout.logs / f"{unit.key}.txt"
            log.parent.mkdir(exist_ok=True)
            log.write_text(traceback.format_exc(), "utf-8")
            return f"{type(error).__name__}: {error} (details in {log})"
        return None
