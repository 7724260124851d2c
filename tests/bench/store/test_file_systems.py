import errno
import os
import sys
import time
from unittest.mock import Mock

import pytest
from filelock import Timeout

from bench.store import locks
from bench.store.cache import Store
from bench.train.train_unit import Trained
from tests.bench.support import complete, train_units


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_loaded_file_is_not_kept_mapped(tmp_path):
    (unit,), store = train_units(members=1), Store(tmp_path)
    complete([unit], store)
    loaded = store.load(unit.path(store), Trained)
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        assert loaded[1]
        assert unit.key not in maps.read()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fcntl")
def test_without_flock_the_lock_of_a_dead_job_on_another_node_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOSYS, "no flock")))
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    with locks.file_lock(path := tmp_path / "unit.lock"):
        with pytest.raises(Timeout):
            locks.file_lock(path).acquire(timeout=1.5)
        marker = path.read_text()
    assert os.uname().nodename in marker
    path.write_text(marker.replace(os.uname().nodename, "another-node"))
    started = time.monotonic()
    locks.file_lock(path).acquire(timeout=20)
    assert time.monotonic() - started >= 1
