"""The command stays on the login node, and submits each job once its needs are in the store."""

import os
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import torch
from pydantic import ValidationError

from bench.config.request import Placement
from bench.errors import InputError
from bench.measure.chunked import ChunkedUnit
from bench.running.launcher import Backlog, Ends, Event, UnitEnd
from bench.running.progress import Reporter
from bench.running.remote import PickledUnits, RemoteBatch
from bench.running.sbatch import Cluster, JobStatus, RefusedError, job_options
from bench.store.cache import Store
from bench.store.units import Unit

if TYPE_CHECKING:
    from submitit.helpers import DelayedSubmission


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._read = 0

    def append(self, event: Event) -> None:
        with self.path.open("ab") as file:
            file.write(event.line())

    def news(self) -> list[Event]:
        with self.path.open("rb") as file:
            file.seek(self._read)
            *lines, unfinished = file.read().split(b"\n")
            self._read = file.tell() - len(unfinished)
        events = []
        for line in lines:
            with suppress(ValidationError):  # A job was killed in the middle of it.
                events.append(Event.model_validate_json(line))
        return events


@dataclass(frozen=True)
class JobTask:
    """The callable that submitit runs in a job."""

    remote: RemoteBatch
    journal: Path
    threads: int

    def __call__(self) -> None:
        torch.set_num_threads(self.threads)
        number = signal.Signals["SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")]
        if callable(requeue := signal.getsignal(number)):
            signal.signal(number, partial(self._interrupt, requeue))
        self.remote.run(Journal(self.journal).append)

    def _interrupt(self, requeue: Callable[..., object], *signalled: object) -> NoReturn:
        """Requeue and exit here, or the unit would take submitit's exception for its own."""
        try:
            requeue(*signalled)
        except Exception as error:
            Journal(self.journal).append(Event(kind="interrupted", text=str(error)))
        finally:
            os._exit(1)

    def checkpoint(self) -> "DelayedSubmission":
        """submitit requeues a task that has this. The units keep their own checkpoints."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


JOBS_AT_ONCE = 16
MAX_RESUBMISSIONS = 3
SECONDS_BETWEEN_REPORTS = 20

FORGOTTEN = "GONE"
INTERRUPTED = ("PREEMPTED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL")
OVER = (*INTERRUPTED, "COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "DEADLINE", FORGOTTEN)
ORDINARY_WAITS = ("None", "Priority", "Resources", "BeginTime")


@dataclass(frozen=True)
class Polling:
    """Waiting times, in seconds."""

    read_journals: float = 1
    ask_slurm: float = 20
    shared_disk_lag: float = 60
    """How long a file that a job wrote may take to show here."""


@dataclass(frozen=True)
class Slurm:
    cluster: Cluster
    device: torch.device
    at_once: int
    compile: bool | None = None
    polling: Polling = field(default_factory=Polling)

    @classmethod
    def of(cls, placement: Placement) -> "Slurm":
        options, device = job_options(placement.slurm, placement.device)
        root = str(placement.out.expanduser().resolve())
        if not root.isprintable() or set(root) & set("%\\"):
            raise InputError(f"Slurm cannot write logs under {root!r}: choose a plainer --out.")
        cluster = Cluster(options)
        cluster.check()
        return cls(cluster, device, placement.workers or JOBS_AT_ONCE, placement.compile)

    def describe(self) -> str:
        options = " ".join(f"{key}={value}" for key, value in self.cluster.options.items())
        return f"{self.device.type} on Slurm, up to {self.at_once} jobs at once: {options}"

    def launch(self, units: Sequence[Unit], store: Store, reporter: Reporter) -> Ends:
        PickledUnits.pack(units)  # What cannot be sent is refused before any work.
        run = SlurmRun(self, units, store, reporter)
        try:
            yield from run.run()
        finally:
            run.cancel()


def job_of(unit: Unit) -> str:
    """All measurements of an ensemble share a job, since many of them take only seconds."""
    return unit.spec.key if isinstance(unit, ChunkedUnit) else unit.key


@dataclass
class SlurmJob:
    id: str
    units: dict[str, Unit]
    journal: Journal
    status: JobStatus = field(default_factory=lambda: JobStatus("PENDING"))
    since: float = 0.0
    """When it was first seen in this status."""
    under_way: str | None = None
    interrupted: bool = False
    """Slurm told it to stop, and it could not requeue itself."""
    unseen: dict[str, UnitEnd] = field(default_factory=dict)
    """Units that it has ended, until their files show here."""


class SlurmRun:
    def __init__(
        self, slurm: Slurm, units: Sequence[Unit], store: Store, reporter: Reporter
    ) -> None:
        self.slurm, self.store, self.reporter = slurm, store, reporter
        self.backlog = Backlog(units, job_of)
        self.jobs: list[SlurmJob] = []
        self.resubmissions: Counter[str] = Counter()
        self.room = slurm.at_once

    def run(self) -> Iterator[UnitEnd]:
        asked = time.monotonic()
        self._submit_ready()
        while self.jobs:
            time.sleep(self.slurm.polling.read_journals)
            if time.monotonic() - asked >= self.slurm.polling.ask_slurm:
                self._update_statuses()
                asked = time.monotonic()
            for job in list(self.jobs):
                yield from self._follow(job)
            self._submit_ready()

    def cancel(self) -> None:
        if ids := [job.id for job in self.jobs if self.backlog.unfinished(job.units.values())]:
            if self.slurm.cluster.cancel(ids):
                self.reporter.say(f"Cancelled the Slurm jobs {', '.join(ids)}.")
            else:
                self.reporter.say(f"Slurm does not answer. Stop the jobs: scancel {' '.join(ids)}")

    def _submit_ready(self) -> None:
        while len(self.jobs) < self.room and (batch := self.backlog.take()):
            try:
                self.jobs.append(job := self._submit(batch))
            except RefusedError as error:
                if not self.jobs:
                    raise
                # Most likely a limit on a user's jobs.
                self.reporter.say(f"{error}\nGoing on with {len(self.jobs)} at once.")
                self.backlog.put_back(batch)
                self.room = len(self.jobs)
            else:
                more = f", and {len(batch) - 1} more" if len(batch) > 1 else ""
                self.reporter.say(f"Slurm job {job.id}: {batch[0].title}{more}")

    def _submit(self, batch: Sequence[Unit]) -> SlurmJob:
        slurm, layout = self.slurm, self.store.layout
        (logs := layout.logs.absolute() / "slurm").mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=logs))
        (journal := folder / "events.jsonl").touch()
        pickled, root = PickledUnits.pack(batch), layout.root.absolute()
        remote = RemoteBatch(pickled, root, slurm.device, slurm.compile, SECONDS_BETWEEN_REPORTS)
        task = JobTask(remote, journal, slurm.cluster.threads)
        units = {unit.key: unit for unit in batch}
        return SlurmJob(slurm.cluster.submit(task, folder), units, Journal(journal))

    def _update_statuses(self) -> None:
        if (statuses := self.slurm.cluster.statuses()) is None:
            return
        for job in self.jobs:
            status = statuses.get(job.id, JobStatus(FORGOTTEN))
            if status == job.status or (status.state == FORGOTTEN and job.status.state in OVER):
                continue
            job.status, job.since = status, time.monotonic()
            if status.state == "PENDING" and status.reason not in ORDINARY_WAITS:
                self.reporter.say(f"Slurm job {job.id} is waiting: {status.reason}")

    def _follow(self, job: SlurmJob) -> Iterator[UnitEnd]:
        for event in job.journal.news():
            # A requeued job goes through the units that it has ended once more.
            if event.key and not self.backlog.unfinished([job.units[event.key]]):
                continue
            if event.kind == "interrupted":
                job.interrupted = True
                self.reporter.say(f"Slurm job {job.id} could not be requeued: {event.text}")
            if event.kind == "started":
                if job.under_way == event.key:
                    self.reporter.say(f"Slurm job {job.id} was requeued, and goes on.")
                job.under_way = event.key
            if end := event.relay(job.units, self.reporter):
                job.under_way, job.unseen[event.key] = None, end
        for end in list(job.unseen.values()):
            if end.failure is not None or end.unit.is_done(self.store):
                del job.unseen[end.unit.key]
                yield self._ended(end)
        left = self.backlog.unfinished(job.units.values())
        waited = time.monotonic() - job.since >= self.slurm.polling.shared_disk_lag
        if not left or (job.status.state in OVER and waited):
            self.jobs.remove(job)
            if left:
                yield from self._settle(job, left)

    def _settle(self, job: SlurmJob, left: list[Unit]) -> Iterator[UnitEnd]:
        """Resubmit or fail the units that a job left unfinished."""
        state = job.status.state
        interrupted = job.interrupted or state in INTERRUPTED
        if interrupted and self.resubmissions[left[0].key] < MAX_RESUBMISSIONS:
            self.resubmissions[left[0].key] += 1
            self.reporter.say(f"Slurm job {job.id} ended as {state}, and is submitted again.")
            blamed = []
        elif job.under_way and state != "CANCELLED":
            blamed = [job.units[job.under_way]]
        else:
            blamed = left
        folder = job.journal.path.parent
        why = f"its Slurm job {job.id} ended as {state} (details in {folder})"
        if not any(folder.glob("*.out")):
            why = f"its Slurm job {job.id} ended as {state} with no log; can nodes see {folder}?"
        for unit in blamed:
            if self.backlog.unfinished([unit]):
                yield self._ended(UnitEnd(unit, why))
        self.backlog.put_back(left)

    def _ended(self, end: UnitEnd) -> UnitEnd:
        self.backlog.end(end.unit, failed=end.failure is not None)
        return end
