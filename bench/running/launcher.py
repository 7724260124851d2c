"""A launcher does units in an order that their needs allow. This one does them here."""

import errno
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch

from bench.errors import BenchError
from bench.running.progress import Reporter
from bench.store import Store
from bench.units import Context, Unit

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Finished:
    unit: Unit
    failure: str | None = None


class Launcher(Protocol):
    def launch(self, units: Sequence[Unit], store: Store, reporter: Reporter) -> Iterator[Finished]:
        """Yield each unit as it ends; leave out those that need a failed one."""


@dataclass(frozen=True)
class InProcess:
    device: torch.device
    compile: bool | None = None

    def launch(self, units: Sequence[Unit], store: Store, reporter: Reporter) -> Iterator[Finished]:
        lost: set[str] = set()
        for unit in units:
            if any(need.key in lost for need in unit.needs):
                lost.add(unit.key)
                continue
            reporter.start(unit)
            advance = partial(reporter.advance, unit)
            if failure := attempt(unit, Context(store, self.device, advance, self.compile)):
                lost.add(unit.key)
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
