"""Where things lie in a store's folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from reports.records.sealed import FORMAT, PARTIAL_SUFFIX, StoreError, refuse_newer, write_bytes


class _Place:
    """A path under a store's root."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __get__(self, layout: "Layout", owner: type) -> Path:
        return layout.root / self.path


@dataclass(frozen=True)
class Layout:
    root: Path

    marker = _Place("store.json")
    records = _Place("records")
    models = _Place("records/models")
    results = _Place("records/results")
    studies = _Place("records/studies")
    commands = _Place("records/commands")
    observed = _Place("records/observed")
    """The evidence for each revision of a plug-in or a given model."""
    samples = _Place("samples")
    """Optional pictures, `<result id>.npz`: a few broken images as float32 N×C×H×W
    `clean` and `adversarial`, with their `indices`."""
    adversarial = _Place("adversarial")
    units = _Place("units")
    """The cache of weights and outcomes, in a folder for each kind."""
    locks = _Place("locks")
    logs = _Place("logs")
    tensorboard = _Place("tensorboard")
    report = _Place("report")

    def partial_files(self) -> list[Path]:
        """Files that are being written, or that a killed process left half written."""
        pattern = f".*.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"
        folders = (self.records, self.units, self.samples, self.adversarial, self.report)
        return [*self.root.glob(pattern), *(p for each in folders for p in each.rglob(pattern))]

    def check_format(self) -> bool:
        """Refuse a place that this release must not write to; say if the marker is undamaged."""
        try:
            marker = json.loads(self.marker.read_bytes())
        except FileNotFoundError:
            return True
        except NotADirectoryError as error:
            raise StoreError(
                f"{self.root} is a file, or lies in one. --out takes a folder."
            ) from error
        except ValueError:
            return False  # Every record carries its own format too.
        if not isinstance(marker, dict) or not isinstance(marker.get("format"), int):
            raise StoreError(
                f"{self.marker} is damaged, or is not fdt-bench's. "
                "Delete it, or use another --out folder."
            )
        refuse_newer(marker["format"], self.marker)
        return True

    def create(self) -> None:
        if not self.check_format() or not self.marker.exists():
            write_bytes(self.marker, json.dumps({"format": FORMAT}).encode() + b"\n")
