"""Where things lie in a store's folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from reports.records.sealed import FORMAT, PARTIAL_SUFFIX, StoreError, refuse_newer, write_bytes


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def marker(self) -> Path:
        return self.root / "store.json"

    @property
    def records(self) -> Path:
        return self.root / "records"

    @property
    def models(self) -> Path:
        return self.records / "models"

    @property
    def results(self) -> Path:
        return self.records / "results"

    @property
    def studies(self) -> Path:
        return self.records / "studies"

    @property
    def commands(self) -> Path:
        return self.records / "commands"

    @property
    def observed(self) -> Path:
        """The evidence for each revision of a plug-in or a given model."""
        return self.records / "observed"

    @property
    def samples(self) -> Path:
        """Optional pictures, `<result id>.npz`: a few broken images as float32 N×C×H×W
        `clean` and `adversarial`, with their `indices`."""
        return self.root / "samples"

    @property
    def adversarial(self) -> Path:
        return self.root / "adversarial"

    @property
    def units(self) -> Path:
        """The cache of weights and outcomes, in a folder for each kind."""
        return self.root / "units"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def tensorboard(self) -> Path:
        return self.root / "tensorboard"

    @property
    def report(self) -> Path:
        return self.root / "report"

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
