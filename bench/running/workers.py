"""Spreading units over worker processes on this machine."""

import os
import pickle
import signal
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from subprocess import PIPE, Popen, TimeoutExpired
from threading import Thread
from typing import IO, BinaryIO, NoReturn, cast

import psutil
import torch

from bench.devices.provenance import describe_device
from bench.errors import InputError
from bench.running.launcher import Backlog, Ends, Event, InProcess, UnitEnd
from bench.running.progress import Reporter
from bench.running.remote import PickledUnits, RemoteBatch
from bench.store.cache import Store
from bench.store.units import LONG_STEPS, Unit
from reports.text import counted

SECONDS_BETWEEN_REPORTS = 0.2
SECONDS_TO_LEAVE = 2
MOST_SHARING = 4
BYTES_FOR_A_WORKER = 6 * 10**9

# Not multiprocessing, which would run the user's script again in every worker.
# Ctrl-C reaches all processes of a terminal, and is the parent's to handle.
START = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
threads, sys.path[:] = int(sys.argv[1]), sys.argv[2:]
from bench.running.workers import serve
serve(threads)
"""

Inbox = SimpleQueue[tuple[int, bytes | None]]
"""Each worker's lines under its number, and None once it is gone."""


class Worker:
    def __init__(self, number: int, threads: int, inbox: Inbox) -> None:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        command = [sys.executable, "-P", "-u", "-c", START, str(threads), *sys.path]
        self.process = Popen(command, stdin=PIPE, stdout=PIPE, env=os.environ | limits)
        self.batches = cast(IO[bytes], self.process.stdin)
        Thread(target=self._listen, args=(number, inbox), daemon=True).start()

    def _listen(self, number: int, inbox: Inbox) -> None:
        with cast(IO[bytes], self.process.stdout) as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    inbox.put((number, line))
        inbox.put((number, None))

    def give(self, remote: RemoteBatch) -> None:
        with suppress(BrokenPipeError):  # The inbox will tell of its death.
            pickle.dump(remote, self.batches)
            self.batches.flush()

    def dismiss(self) -> None:
        with suppress(BrokenPipeError):
            self.batches.close()

    def wait(self) -> int:
        with suppress(TimeoutExpired):
            return self.process.wait(SECONDS_TO_LEAVE)
        self.process.kill()
        return self.process.wait()


@dataclass(frozen=True)
class Workers:
    devices: tuple[torch.device, ...]
    """A device for each worker."""
    threads: int
    """Threads for each worker. The number is fixed, since a CPU's results depend on it."""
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
        PickledUnits.pack(units)  # What cannot be sent is refused before any work.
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
                        workers[number].give(self._remote(batch, number, store))
                if not busy:
                    return
                number, line = inbox.get()
                if line is not None:
                    end = Event.model_validate_json(line).relay(by_key, reporter)
                else:
                    workers[number].dismiss()
                    cause = _cause_of_death(workers.pop(number).wait())
                    end = UnitEnd(busy[number], cause) if number in busy else None
                if end:
                    backlog.end(busy.pop(number), failed=end.failure is not None)
                    yield end
        finally:
            for worker in workers.values():
                worker.dismiss()
            for worker in workers.values():
                worker.wait()

    def _remote(self, batch: Sequence[Unit], number: int, store: Store) -> RemoteBatch:
        root, device = store.layout.root.absolute(), self.devices[number]
        return RemoteBatch(
            PickledUnits.pack(batch), root, device, self.compile, SECONDS_BETWEEN_REPORTS
        )


@dataclass(frozen=True)
class SharedGpu(InProcess):
    """A small network leaves a GPU waiting for the host, so long runs share it among workers.

    Whatever fails in a worker, for want of memory or any other reason, is then done alone.
    """

    def launch(self, units: Sequence[Unit], store: Store, reporter: Reporter) -> Ends:
        long = sum(unit.steps >= LONG_STEPS for unit in units)
        left = {unit.key: unit for unit in units}
        if long > 1 and (count := min(long, self.room())) > 1:
            reporter.say(
                f"{count} workers share {self.device}, so each unit's seconds include waiting. "
                "For costs that can be compared, use --workers 1."
            )
            threads = max(1, torch.get_num_threads() // count)
            workers = Workers((self.device,) * count, threads, self.compile)
            try:
                with closing(workers.launch(units, store, reporter)) as ends:
                    for end in ends:
                        if end.failure is None:
                            yield UnitEnd(left.pop(end.unit.key))
                        else:
                            reporter.say(f"{end.unit.title} will be tried alone: {end.failure}")
            except InputError as error:
                reporter.say(f"{error} Going on with one unit at a time.")
        yield from super().launch(list(left.values()), store, reporter)

    def room(self) -> int:
        """How many workers the cores, the host's memory and the card's can take."""
        free = min(torch.cuda.mem_get_info(self.device)[0], psutil.virtual_memory().available)
        return min(MOST_SHARING, torch.get_num_threads(), free // BYTES_FOR_A_WORKER)


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its worker exited with code {code}"
    if -code == signal.SIGKILL:
        return "its worker was killed, as happens when memory runs out; try fewer --workers"
    return f"its worker died ({signal.strsignal(-code)})"


def serve(threads: int) -> NoReturn:
    torch.set_num_threads(threads)
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # The pipes are now out of the reach of a plug-in's `input` and `print`.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)

    def send(event: Event) -> None:
        try:
            outgoing.write(event.line())
            outgoing.flush()
        except BrokenPipeError:
            os._exit(0)

    batches: SimpleQueue[RemoteBatch] = SimpleQueue()
    Thread(target=_listen, args=(incoming, batches), daemon=True).start()
    while True:
        batches.get().run(send)


def _listen(incoming: BinaryIO, batches: SimpleQueue[RemoteBatch]) -> NoReturn:
    """Read batches, and exit when the pipe closes, so that a worker never outlives its parent."""
    try:
        while True:
            batches.put(pickle.load(incoming))
    finally:
        os._exit(0)
