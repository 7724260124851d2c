"""Units that cost nothing, and end in chosen ways."""

import errno
import os
import signal
import sys
import time
from dataclasses import dataclass
from io import StringIO

import cloudpickle
import torch
from rich.console import Console
from safetensors.numpy import load_file

from bench.errors import BenchError
from bench.running.progress import Reporter
from bench.store.units import Unit

# A worker could not import this module: some library installs a package named `tests`.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@dataclass(frozen=True, eq=False)
class Toy(Unit):
    kind = "toys"

    name: str
    after: tuple = ()
    fate: str = "done"

    @property
    def title(self):
        return self.name

    @property
    def needs(self):
        return self.after

    def identity(self):
        return self.name

    def is_done(self, store):
        return self.path(store).exists()

    def run(self, context):
        store = context.store
        assert all(need.is_done(store) for need in self.needs)
        context.advance(0.5)
        match self.fate:
            case "fails":
                raise BenchError("as asked")
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "full disk":
                raise OSError(errno.ENOSPC, "No space left on device", "some file")
            case "talks":
                print("not an event")
                store.log("a word from the unit")
            case "hangs":
                store.log(f"hanging in {os.getpid()}")
                time.sleep(600)
        self.path(store).parent.mkdir(parents=True, exist_ok=True)
        self.path(store).write_text(f"{torch.get_num_threads()} threads")


def recording_reporter():
    text = StringIO()
    return Reporter(Console(file=text, width=200)), text


def failures(ends):
    return {end.unit.title: end.failure for end in ends}


def contents(root):
    """Every unit's tensors, by its file."""
    return {
        path.relative_to(root): {name: array.tobytes() for name, array in load_file(path).items()}
        for path in (root / "units").rglob("*.safetensors")
    }
