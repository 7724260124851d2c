"""Where things lie in a store's folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from reports.files import FORMAT, refuse_newer, write_bytes


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def marker(self) -> Path:
        return self.root / "store.json"

    @property
    def models(self) -> Path:
        return self.root / "records" / "models"

    @property
    def results(self) -> Path:
        return self.root / "records" / "results"

    @property
    def matrices(self) -> Path:
        return self.root / "records" / "matrices"

    @property
    def studies(self) -> Path:
        return self.root / "records" / "studies"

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
    def report(self) -> Path:
        return self.root / "report"

    def check_format(self) -> None:
        """Refuse a store from a newer release."""
        try:
            refuse_newer(json.loads(self.marker.read_bytes())["format"], self.marker)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return  # Every record carries its own format too.

    def create(self) -> None:
        self.check_format()
        write_bytes(self.marker, json.dumps({"format": FORMAT}).encode() + b"\n")
