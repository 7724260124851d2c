"""Units sent to another process, and the events by which that process reports back."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import cloudpickle
import torch
from pydantic import BaseModel

from bench.devices.choice import try_kernel
from bench.errors import InputError, exits_as_errors
from bench.plugins.files import MODULE_PREFIX
from bench.plugins.registry import load_module
from bench.running.launcher import InProcess, UnitEnd
from bench.running.progress import Reporter
from bench.store.cache import Store
from bench.store.units import Unit, in_order


@dataclass(frozen=True)
class PickledUnits:
    keys: list[str]
    pickled: bytes
    import_path: list[str]
    plugin_files: dict[str, Path]
    """By the name of their module."""

    @classmethod
    def pack(cls, units: Sequence[Unit]) -> "PickledUnits":
        try:
            pickled = _dumps(units)
        except (pickle.PickleError, TypeError, RuntimeError) as error:
            raise InputError(
                f"A class or model that you gave cannot be sent to another process ({error}). "
                "Put it in a file of its own, or use one worker."
            ) from error
        files = {
            name: Path(str(module.__file__))
            for name, module in list(sys.modules.items())
            if name.startswith(MODULE_PREFIX)
        }
        return cls([unit.key for unit in units], pickled, list(sys.path), files)

    def open(self) -> list[Unit]:
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        files = self.plugin_files

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if module in files:
                    load_module(files[module], module)
                return super().find_class(module, name)

        units: list[Unit] = Unpickler(BytesIO(self.pickled)).load()
        return units


def _dumps(units: Sequence[Unit]) -> bytes:
    """Unlike pickle, cloudpickle sends the classes of a script or a notebook whole.

    A given class's own modules go whole too, as the script may have changed their constants.
    """
    given = {name for unit in in_order(units) for each in unit.plugins for name in each.modules}
    with ExitStack() as registered, suppress(pickle.PicklingError, TypeError):
        for name in (given & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return bytes(cloudpickle.dumps(list(units)))
    return bytes(cloudpickle.dumps(list(units)))  # What cannot be sent may still be imported.


class Event(BaseModel):
    kind: Literal["started", "advanced", "remarked", "said", "ended", "disk-error", "interrupted"]
    key: str = ""
    text: str = ""
    failure: str | None = None
    share: float = 0.0
    errno: int = 0

    def line(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode() + b"\n"

    def relay(self, units: Mapping[str, Unit], reporter: Reporter) -> UnitEnd | None:
        """Act on it as if it had happened in this process."""
        match self.kind:
            case "started":
                reporter.start(units[self.key])
            case "advanced":
                reporter.advance(units[self.key], self.share)
            case "remarked":
                reporter.remark(units[self.key], self.text)
            case "said":
                reporter.say(self.text)
            case "ended":
                return UnitEnd(units[self.key], self.failure)
            case "disk-error":
                raise OSError(self.errno, os.strerror(self.errno), *filter(None, [self.text]))
        return None


@dataclass(frozen=True)
class RemoteBatch:
    units: PickledUnits
    root: Path
    """The store's folder, absolute."""
    device: torch.device
    compile: bool | None
    seconds_between_reports: float

    def run(self, send: Callable[[Event], None]) -> None:
        try:
            with exits_as_errors():
                units = self.units.open()
            store = Store(self.root, lambda text: send(Event(kind="said", text=text)))
            if self.device.type == "cuda":
                try_kernel(self.device)
                torch.cuda.set_device(self.device)
        except Exception as error:
            for key in self.units.keys:
                send(Event(kind="ended", key=key, failure=f"it could not be started: {error}"))
            return
        progress = _SentProgress(send, self.seconds_between_reports)
        try:
            for end in InProcess(self.device, self.compile).run(units, store, progress):
                send(Event(kind="ended", key=end.unit.key, failure=end.failure))
        except OSError as error:
            send(Event(kind="disk-error", errno=error.errno or 0, text=str(error.filename or "")))


@dataclass
class _SentProgress:
    send: Callable[[Event], None]
    seconds_between_reports: float
    due: float = 0.0

    def start(self, unit: Unit) -> None:
        self.due = 0.0
        self.send(Event(kind="started", key=unit.key))

    def advance(self, unit: Unit, share: float) -> None:
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + self.seconds_between_reports
            self.send(Event(kind="advanced", key=unit.key, share=share))

    def remark(self, unit: Unit, text: str) -> None:
        self.send(Event(kind="remarked", key=unit.key, text=text))
