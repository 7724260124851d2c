"""A launcher does units in an order that their needs allow. This one does them here."""

import errno
import traceback
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import torch

from bench.errors import BenchError
from bench.running.backlog import Backlog
from bench.running.devices import describe_device
from bench.running.progress import Reporter
from bench.store.cache import Store
from bench.store.units import Context, Unit

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Finished:
    unit: Unit
    failure: str | None = None


Ends = Generator[Finished, None, None]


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
            advance = partial(reporter.advance, unit)
            failure = attempt(unit, Context(store, self.device, advance, self.compile))
            backlog.end(unit, failed=failure is not None)
            yield Finished(unit, failure)


def attempt(unit: Unit, context: Context) -> str | None:
    """Complete a unit, or say why not. Only a full disk, which fails them all, is raised."""
    try:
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
