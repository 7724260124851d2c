"""A unit is the smallest piece of work that is cached, locked and scheduled."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import torch

from bench.plugins.registry import Origin
from bench.plugins.revisions import observe, refuse_other_inputs
from bench.store.cache import Store
from reports.records.sealed import digest

LONG_STEPS = 20_000
"""On a GPU, a unit of this many steps repays starting a process, or compiling."""


@dataclass(frozen=True)
class Context:
    """Where a unit runs. Nothing in it is part of a unit's key."""

    store: Store
    device: torch.device
    advance: Callable[[float], object] = lambda share: None
    """Receives the share of the unit that is done, a resumed part included."""
    compile: bool | None = None
    """Whether training uses `torch.compile` and CUDA graphs; None means where it pays."""
    remark: Callable[[str], object] = lambda text: None
    """Receives a line on progress, such as the last epoch's loss."""


class Unit(ABC):
    """Units are plain data, so that they can be sent to another process."""

    kind: ClassVar[str]
    """The folder of these units in the store."""

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def needs(self) -> Sequence["Unit"]: ...

    @property
    def plugins(self) -> Sequence[Origin]:
        """The defenses, attacks and architectures whose code it runs."""
        return ()

    @property
    def steps(self) -> int:
        """How many training steps it takes, each member's counted."""
        return 0

    @abstractmethod
    def identity(self) -> object:
        """Return all that decides the unit's output, as JSON data."""

    @property
    def versions(self) -> Mapping[str, int | str]:
        """The versions of the code that it runs. Results of different ones are never averaged."""
        return {}

    @abstractmethod
    def is_done(self, store: Store) -> bool: ...

    @abstractmethod
    def run(self, context: Context) -> None:
        """Do the work, from the checkpoint if there is one, and save it."""

    @cached_property
    def key(self) -> str:
        return digest([self.kind, self.identity()])

    def path(self, store: Store) -> Path:
        return store.path(self.kind, self.key)

    def checkpoint(self, store: Store) -> Path:
        return store.path("checkpoints", self.key)

    def complete(self, context: Context) -> None:
        """Run the unit, unless another process has done so by the time that it is free."""
        store = context.store

        def run(save_evidence: Callable[[], None]) -> None:
            store.before_saving = save_evidence
            try:
                self.run(context)
            finally:
                store.before_saving = lambda: None

        with store.lock(self.key, self.title):
            if self.is_done(store):
                refuse_other_inputs(self.plugins, store.layout.root)
            else:
                observe(run, self.plugins, store.layout.root)
            self.checkpoint(store).unlink(missing_ok=True)


def in_order(wanted: Iterable[Unit], skip: Callable[[Unit], bool] = lambda _: False) -> list[Unit]:
    """List each unit once, after its needs. The needs of a skipped unit are not followed."""
    ordered: list[Unit] = []
    seen: set[str] = set()

    def visit(unit: Unit) -> None:
        if unit.key not in seen:
            seen.add(unit.key)
            if not skip(unit):
                for need in unit.needs:
                    visit(need)
                ordered.append(unit)

    for unit in wanted:
        visit(unit)
    return ordered
