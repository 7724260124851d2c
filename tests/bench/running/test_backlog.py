import random

import pytest

from bench.running.launcher import Backlog
from tests.bench.running.toys import Toy


@pytest.mark.parametrize("seed", range(30))
def test_the_first_ready_unit_comes_next_and_a_failure_costs_only_its_dependents(seed):
    rng, units = random.Random(seed), []
    for number in range(25):
        units.append(Toy(str(number), tuple(rng.sample(units, min(number, rng.randrange(3))))))
    backlog, done, taken, busy = Backlog(units), set(), set(), []
    while True:
        while len(busy) < 3:
            ready = [u for u in units if u not in taken and done.issuperset(u.needs)]
            assert backlog.take() == ready[:1]
            if not ready:
                break
            busy.append(ready[0])
            taken.add(ready[0])
        if not busy:
            break
        unit, failed = busy.pop(rng.randrange(len(busy))), rng.random() < 0.15
        backlog.end(unit, failed=failed)
        if not failed:
            done.add(unit)
    assert backlog.unfinished(units) == []


def test_a_batch_waits_for_all_its_needs_and_goes_without_the_units_that_lost_one():
    good, bad = Toy("good"), Toy("bad")
    first = Toy("batch 1", (good,))
    units = [good, bad, first, Toy("batch 2", (first, bad)), last := Toy("batch 3", (first,))]
    backlog = Backlog(units, lambda unit: unit.name.split()[0])
    assert [backlog.take(), backlog.take()] == [[good], [bad]]
    backlog.end(good, failed=False)
    assert backlog.take() == []
    backlog.end(bad, failed=True)
    assert backlog.take() == [first, last]
