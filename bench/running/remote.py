"""Sending units to another process, and running them there."""

import pickle
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from bench.devices.choice import try_kernel
from bench.errors import InputError, exits_as_errors
from bench.plugins.files import MODULE_PREFIX
from bench.plugins.registry import load_module
from bench.running.launcher import Event, InProcess
from bench.store.cache import Store
from bench.store.units import Unit, in_order


@dataclass(frozen=True)
class PickledUnits:
    keys: list[str]
    pickled: bytes
    import_path: list[str]
    plugin_files: dict[str, Path]
    """The plug-ins' files, by the names of their modules."""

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
    """Pickle with cloudpickle, which sends the classes of a script or a notebook whole.

    A given class's own modules go whole too, as the script may have changed their constants.
    """
    given = {name for unit in in_order(units) for each in unit.plugins for name in each.modules}
    with ExitStack() as registered, suppress(pickle.PicklingError, TypeError):
        for name in (given & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return bytes(cloudpickle.dumps(list(units)))
    return bytes(cloudpickle.dumps(list(units)))  # What cannot be sent may still be imported.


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
        due = 0.0

        def progress(event: Event) -> None:
            nonlocal due
            if event.kind == "advanced":
                if time.monotonic() < due:
                    return
                due = time.monotonic() + self.seconds_between_reports
            send(event)

        try:
            for end in InProcess(self.device, self.compile).run(units, store, progress):
                send(Event(kind="ended", key=end.unit.key, failure=end.failure))
        except OSError as error:
            send(Event(kind="disk-error", errno=error.errno or 0, text=str(error.filename or "")))
