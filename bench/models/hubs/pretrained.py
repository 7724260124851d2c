"""A folder that timm or transformers saved: `config.json` and the weights."""

import hashlib
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import nn

from bench.data import ModelInput, ModelTransform
from bench.errors import InputError, first_line
from bench.models.layouts import Normalisation
from reports.records.sealed import digest

WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")
OWN_FACTORY = "Load it in a file.py:factory, and size the images with --resize and --image-size."


def require(extra: str, *modules: str) -> None:
    """Refuse to go on without the libraries of one of the project's extras."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"This model needs {' and '.join(missing)}, from the `{extra}` extra: in fdt-bench's "
            f"folder, run pip install '.[{extra}]'"
        )


@dataclass(frozen=True)
class Pretrained(ABC):
    name: str
    """The reference as the user typed it."""
    folder: Path
    allow_code: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cached properties, which may hold the model's own classes."""
        return type(self), (self.name, self.folder, self.allow_code)

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_config(self.folder)

    @property
    def digest(self) -> str:
        """A hash of the configuration and the weights."""
        patterns = ("*config.json", *WEIGHT_FILES)
        files = (file for pattern in patterns for file in self.folder.glob(pattern))
        return digest({file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files})

    def network(self, classes: int | None = None) -> nn.Module:
        """Load the network. A number of `classes` other than its own gives it a new head."""
        try:
            return self._network(classes)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self.name} could not be loaded: {first_line(error)}") from error

    @abstractmethod
    def _network(self, classes: int | None) -> nn.Module: ...

    @property
    @abstractmethod
    def expects(self) -> ModelInput: ...

    @property
    @abstractmethod
    def transform(self) -> ModelTransform: ...

    @property
    @abstractmethod
    def normalisation(self) -> Normalisation: ...

    @property
    @abstractmethod
    def fixed_size(self) -> tuple[int, int] | None:
        """The only size of image that it takes, as a transformer does; else None."""


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_text("utf-8-sig")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{folder} has no usable config.json, as transformers and timm save it: {error}"
        ) from error
