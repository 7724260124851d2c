from dataclasses import dataclass

import pytest

from bench.running import workers
from bench.running.launcher import UnitEnd
from bench.store import units
from bench.store.cache import Store
from tests.bench.running.toys import Toy, failures, recording_reporter
from tests.bench.support import CPU, complete


@dataclass(frozen=True, eq=False)
class Long(Toy):
    steps = units.LONG_STEPS


@pytest.mark.parametrize(("kind", "shared"), [(Long, True), (Toy, False)])
def test_long_units_share_a_gpu_and_what_fails_there_is_done_alone(
    kind, shared, tmp_path, monkeypatch
):
    def launch(self, given, store, reporter):
        assert self.at_once == 2
        complete(given[:1], store)
        yield from (UnitEnd(given[0]), UnitEnd(given[1], "out of memory"))

    monkeypatch.setattr(workers.SharedGpu, "room", lambda self: 4)
    monkeypatch.setattr(workers.Workers, "launch", launch)
    given, (reporter, text) = [kind("a"), b := kind("b"), Toy("c", (b,))], recording_reporter()
    ends = list(workers.SharedGpu(CPU).launch(given, Store(tmp_path), reporter))
    assert (len(ends), failures(ends)) == (3, dict.fromkeys("abc"))
    assert ("b will be tried alone: out of memory" in text.getvalue()) == shared
