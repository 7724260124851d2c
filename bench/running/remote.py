"""Units sent to another process, and the events by which that process reports back."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import cloudpickle
import torch
from pydantic import BaseModel

from bench.devices.choice import try_kernel
from bench.errors import InputError, exits_as_errors
from bench.plugins.files import MODULE_PREFIX, load_module
from bench.running.launcher import UnitEnd, attempt
from bench.running.progress import Reporter
from bench.store.cache import Store
from bench.store.units import Context, Unit, in_order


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
    kind: Literal[
        "started", "advanced", "remarked", "said", "done", "failed", "disk-error", "interrupted"
    ]
    key: str = ""
    text: str = ""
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
            case "done":
                return UnitEnd(units[self.key])
            case "failed":
                return UnitEnd(units[self.key], self.text)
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
                send(Event(kind="failed", key=key, text=f"it could not be started: {error}"))
            return
        try:
            self._run_units(units, store, send)
        except OSError as error:
            send(Event(kind="disk-error", errno=error.errno or 0, text=str(error.filename or "")))

    def _run_units(self, units: list[Unit], store: Store, send: Callable[[Event], None]) -> None:
        lost: set[str] = set()
        for unit in units:
            if any(need.key in lost for need in unit.needs):
                lost.add(unit.key)
                continue
            send(Event(kind="started", key=unit.key))
            context = Context(
                store,
                self.device,
                self._advancer(unit, send),
                self.compile,
                partial(_remark, unit, send),
            )
            if (failure := attempt(unit, context)) is not None:
                lost.add(unit.key)
            kind: Literal["done", "failed"] = "done" if failure is None else "failed"
            send(Event(kind=kind, key=unit.key, text=failure or ""))

    def _advancer(self, unit: Unit, send: Callable[[Event], None]) -> Callable[[float], None]:
        due = 0.0

        def advance(share: float) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + self.seconds_between_reports
                send(Event(kind="advanced", key=unit.key, share=share))

        return advance


def _remark(unit: Unit, send: Callable[[Event], None], text: str) -> None:
    send(Event(kind="remarked", key=unit.key, text=text))
