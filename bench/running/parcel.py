"""Units packed for another process, with what it takes to find their classes there."""

import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import cloudpickle

from bench.errors import InputError
from bench.plugins.files import MODULE_PREFIX, load_module
from bench.store.units import Unit


@dataclass(frozen=True)
class Parcel:
    keys: list[str]
    pickled: bytes
    import_path: list[str]
    plugin_files: dict[str, Path]
    """By the name of their module."""

    @classmethod
    def pack(cls, units: Sequence[Unit]) -> "Parcel":
        try:
            # Unlike pickle, it sends the classes of a script or a notebook whole.
            pickled = cloudpickle.dumps(list(units))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"A class or function that you gave cannot be sent to another process ({error}). "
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
