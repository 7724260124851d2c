"""Progress and time left: a live bar on a terminal, plain lines when piped."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from bench.store.units import Unit

SECONDS_BETWEEN_LINES = 30


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    if (hours := seconds / 3600) < 1.5:
        return f"{seconds / 60:.0f} min"
    return f"{hours:.1f} h" if hours < 10 else f"{hours:,.0f} h"


class UnitClock:
    """The clock of one unit; a resumed one is timed from the share at which it came back."""

    def __init__(self, task: TaskID) -> None:
        self.task = task
        self.started = self.last_line = time.monotonic()
        self.remark = ""
        self.first: tuple[float, float] | None = None

    def time_left(self, share: float) -> str:
        now = time.monotonic()
        self.first = self.first or (now, share)
        elapsed, gained = now - self.first[0], share - self.first[1]
        return f"{duration(elapsed * (1 - share) / gained)} left" if gained > 0 else ""


class Reporter:
    def __init__(self, console: Console) -> None:
        self.console = console
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=console,
            transient=True,
        )
        self.running: dict[str, UnitClock] = {}
        self.total = self.finished = 0

    def say(self, text: str) -> None:
        self.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    @contextmanager
    def counting(self, total: int) -> Iterator[None]:
        self.total, self.finished = total, 0
        with self.bars if self.console.is_terminal else nullcontext():
            yield

    def start(self, unit: Unit) -> None:
        if earlier := self.running.get(unit.key):  # Its job was requeued.
            self.bars.remove_task(earlier.task)
        self.running[unit.key] = UnitClock(self.bars.add_task(unit.title, total=1, left=""))

    def advance(self, unit: Unit, share: float) -> None:
        running = self.running[unit.key]
        left = ", ".join(filter(None, [running.remark, running.time_left(share)]))
        self.bars.update(running.task, completed=share, left=left)
        due = time.monotonic() - running.last_line > SECONDS_BETWEEN_LINES
        if due and not self.console.is_terminal:
            running.last_line = time.monotonic()
            self.say(f"    {unit.title}: {share:.0%}" + (f", {left}" if left else ""))

    def remark(self, unit: Unit, text: str) -> None:
        self.running[unit.key].remark = text

    def finish(self, unit: Unit, failure: str | None = None) -> None:
        self.finished += 1
        outcome = "FAILED" if failure else "done"
        if running := self.running.pop(unit.key, None):
            self.bars.remove_task(running.task)
            outcome = "FAILED" if failure else duration(time.monotonic() - running.started)
            outcome = ", ".join(filter(None, [running.remark, outcome]))
        self.say(f"[{self.finished}/{self.total}] {unit.title}: {outcome}")
