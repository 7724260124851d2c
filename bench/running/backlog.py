"""The one queue of a run: units whose needs have ended, in the plan's order."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from bench.store.units import Unit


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
