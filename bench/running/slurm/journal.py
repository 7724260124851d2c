"""A job appends its events to a file in the store, and the command reads them there."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from pydantic import ValidationError

from bench.running.errand import Errand, Event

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
class Task:
    """What a job runs."""

    errand: Errand
    journal: Path
    threads: int

    def __call__(self) -> None:
        torch.set_num_threads(self.threads)
        self.errand.run(Journal(self.journal).append)

    def checkpoint(self) -> "DelayedSubmission":
        """submitit requeues a task that has this. The units keep their own checkpoints."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
