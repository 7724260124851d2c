"""Spreading units over worker processes on this machine."""

import os
import pickle
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from subprocess import PIPE, Popen, TimeoutExpired
from threading import Thread
from typing import IO, cast

import torch

from bench.running.backlog import Backlog
from bench.running.devices import describe_device
from bench.running.errand import Errand, Event
from bench.running.launcher import Ends, Finished
from bench.running.parcel import Parcel
from bench.running.progress import Reporter
from bench.store.cache import Store
from bench.store.units import Unit
from reports.text import counted

SECONDS_BETWEEN_REPORTS = 0.2
SECONDS_TO_LEAVE = 2

# Not multiprocessing, which would run the user's script again in every worker.
# Ctrl-C reaches all processes of a terminal, and is the parent's to handle.
START = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
threads, sys.path[:] = int(sys.argv[1]), sys.argv[2:]
from bench.running.worker import serve
serve(threads)
"""

Inbox = SimpleQueue[tuple[int, bytes | None]]
"""Each worker's lines under its number, and None once it is gone."""


class Worker:
    def __init__(self, number: int, threads: int, inbox: Inbox) -> None:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        command = [sys.executable, "-P", "-u", "-c", START, str(threads), *sys.path]
        self.process = Popen(command, stdin=PIPE, stdout=PIPE, env=os.environ | limits)
        self.errands = cast(IO[bytes], self.process.stdin)
        Thread(target=self._listen, args=(number, inbox), daemon=True).start()

    def _listen(self, number: int, inbox: Inbox) -> None:
        with cast(IO[bytes], self.process.stdout) as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    inbox.put((number, line))
        inbox.put((number, None))

    def give(self, errand: Errand) -> None:
        with suppress(BrokenPipeError):  # The inbox will tell of its death.
            pickle.dump(errand, self.errands)
            self.errands.flush()

    def dismiss(self) -> None:
        with suppress(BrokenPipeError):
            self.errands.close()

    def wait(self) -> int:
        with suppress(TimeoutExpired):
            return self.process.wait(SECONDS_TO_LEAVE)
        self.process.kill()
        return self.process.wait()


@dataclass(frozen=True)
class Workers:
    devices: tuple[torch.device, ...]
    """One for each worker."""
    threads: int
    """Of each worker, however many are busy, since a CPU's results depend on it."""
    compile: bool | None = None

    @property
    def device(self) -> torch.device:
        return self.devices[0]

    @property
    def at_once(self) -> int:
        return len(self.devices)

    def describe(self) -> str:
        if self.device.type == "cpu":
            return f"cpu: {self.at_once} workers with {counted(self.threads, 'thread')} each"
        named = (f"{device}: {describe_device(device)}" for device in dict.fromkeys(self.devices))
        return f"{self.at_once} workers on {', '.join(named)}"

    def launch(self, units: Sequence[Unit], store: Store, reporter: Reporter) -> Ends:
        Parcel.pack(units)  # What cannot be sent is refused before any work.
        backlog, by_key = Backlog(units), {unit.key: unit for unit in units}
        inbox: Inbox = SimpleQueue()
        workers: dict[int, Worker] = {}
        busy: dict[int, Unit] = {}
        try:
            while True:
                for number in range(self.at_once):
                    if number not in busy and (batch := backlog.take()):
                        if number not in workers:
                            workers[number] = Worker(number, self.threads, inbox)
                        (busy[number],) = batch
                        workers[number].give(self._errand(batch, number, store))
                if not busy:
                    return
                number, line = inbox.get()
                if line is not None:
                    end = Event.model_validate_json(line).relay(by_key, reporter)
                else:
                    workers[number].dismiss()
                    cause = _cause_of_death(workers.pop(number).wait())
                    end = Finished(busy[number], cause) if number in busy else None
                if end:
                    backlog.end(busy.pop(number), failed=end.failure is not None)
                    yield end
        finally:
            for worker in workers.values():
                worker.dismiss()
            for worker in workers.values():
                worker.wait()

    def _errand(self, batch: Sequence[Unit], number: int, store: Store) -> Errand:
        root, device = store.layout.root.absolute(), self.devices[number]
        return Errand(Parcel.pack(batch), root, device, self.compile, SECONDS_BETWEEN_REPORTS)


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its worker exited with code {code}"
    if -code == signal.SIGKILL:
        return "its worker was killed, as happens when memory runs out; try fewer --workers"
    return f"its worker died ({signal.strsignal(-code)})"
