import errno
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass

import psutil
import pytest
import torch
from filelock import FileLock

import bench
from bench.running.remote import PickledUnits, RemoteBatch
from bench.running.workers import Workers
from bench.store.cache import Store
from tests.bench.running.toys import Toy, contents, failures, recording_reporter
from tests.bench.support import CPU, TINY, run, train_units

PLUGIN = """
from dataclasses import dataclass
import bench

@dataclass(frozen=True)
class _Confidence(bench.Precomputed):
    def compute(self, surrogate, x, per_image):
        return surrogate(x).softmax(-1).amax(-1)

class Dimmed(bench.Defense):
    def precomputed(self, task, epoch):
        return _Confidence("same", 1)

    def transform(self, batch):
        return batch.x * batch.state["precomputed"][batch.index].view(-1, 1, 1, 1)
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "dimmed.py").write_text(PLUGIN)
    return tmp_path / "dimmed.py"


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_two_workers_give_the_weights_and_outcomes_of_one(tmp_path, plugin, one_thread):
    @dataclass(frozen=True)
    class Noisy(bench.Defense):  # No import can find it, as with a notebook's.
        sigma: float = 0.1

        def transform(self, batch):
            return batch.x + self.sigma * torch.randn_like(batch.x)

    def narrow(shape, classes):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, classes))

    defenses = ["adp", f"{plugin}:Dimmed", Noisy(sigma=0.2)]
    attacks = ["fgsm", "mora", "art:FastGradientMethod"]
    options = {"arch": narrow, "attack": attacks, "members": 2, "settings": TINY}
    one = run(tmp_path / "one", defenses, **options)
    two = run(tmp_path / "two", defenses, workers=2, **options)

    assert {path.parent.name for path in contents(tmp_path / "one")} == {
        *("members", "precomputed", "outcomes")
    }
    assert contents(tmp_path / "two") == contents(tmp_path / "one")
    columns = ["defense", "attack", "accuracy"]
    assert two[columns].equals(one[columns])


def test_each_way_that_a_unit_can_end_in_a_worker(tmp_path):
    """One launch for them all, since each process takes seconds to start."""
    store, (reporter, text) = Store(tmp_path), recording_reporter()
    hangs, killed, fails = (
        Toy("hangs", fate="hangs"),
        Toy("a", fate="killed"),
        Toy("b", (), "fails"),
    )
    talks = Toy("c", fate="talks")
    lost = [Toy("lost", (killed,)), Toy("also lost", (fails,))]
    units = [hangs, killed, fails, *lost, talks, Toy("last", (talks,), "full disk")]
    before, ends = set(psutil.Process().children()), []

    with pytest.raises(OSError, match=r"No space left.*some file") as raised:
        ends.extend(Workers((CPU, CPU), threads=2).launch(units, store, reporter))

    assert raised.value.errno == errno.ENOSPC
    assert "memory runs out" in failures(ends)["a"]
    assert failures(ends) | {"a": ""} == {"a": "", "b": "as asked", "c": None}
    assert talks.path(store).read_text() == "2 threads"
    assert "a word from the unit" in text.getvalue()
    assert reporter.bars.tasks[-1].completed == 0.5
    assert set(psutil.Process().children()) <= before
    FileLock(store.layout.locks / f"{hangs.key}.lock").acquire(blocking=False)


def test_a_plugin_edited_since_the_plan_fails_its_unit(tmp_path, plugin, monkeypatch):
    unit = train_units(f"{plugin}:Dimmed")[0]
    remote = RemoteBatch(PickledUnits.pack([unit]), tmp_path, CPU, None, 0)
    plugin.write_text(PLUGIN.replace("amax", "amin"))
    monkeypatch.delitem(sys.modules, type(unit.defense.build()).__module__)  # As in a new process.
    events = []
    remote.run(events.append)
    assert [event.kind for event in events] == ["ended"]
    assert "changed while the run was under way" in events[0].failure


def test_a_class_that_cannot_be_sent_is_refused_before_any_work(tmp_path):
    class Locked(bench.Defense):
        lock = threading.Lock()

    with pytest.raises(bench.InputError, match="cannot be sent to another process"):
        run(tmp_path, ["vanilla", Locked], workers=2)
    assert not (tmp_path / "units").exists()


STUCK = """
import os, time
import bench

class Stuck(bench.Defense):
    def transform(self, batch):
        if len(batch.x) > 8:  # The trial that precedes a plug-in's work has 8 images.
            print("stuck in", os.getpid())
            time.sleep(600)
        return batch.x
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(tmp_path, number):
    (tmp_path / "stuck.py").write_text(STUCK)
    flags = "--preset smoke --attack fgsm --defense stuck.py:Stuck --members 1 --workers 2"
    with subprocess.Popen(
        [sys.executable, "-m", "bench", "run", "--device", "cpu", *flags.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as command:
        assert command.stderr.readline().startswith("stuck in")
        # A terminal sends Ctrl-C to the workers too.
        (os.killpg if number == signal.SIGINT else os.kill)(command.pid, number)
        rest = command.communicate(timeout=30)[1]  # It ends when no process has the pipe.
    assert "Traceback" not in rest
    assert command.returncode == (-number if number == signal.SIGKILL else 128 + number)
    for path in (tmp_path / "runs" / "locks").glob("*.lock"):
        FileLock(path).acquire(timeout=5)


@pytest.mark.slow
def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import bench\n"
        "class Mine(bench.Defense):\n"
        "    def transform(self, batch): return batch.x / 2\n"
        "print('started')\n"
        "frame = bench.run(Mine, preset='smoke', attack='clean', members=1, workers=2)\n"
        "print(frame.defense[0])\n"
    )
    ended = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert ended.stdout.split() == [b"started", b"Mine"], ended.stderr
