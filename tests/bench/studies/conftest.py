import io
from pathlib import Path

import pytest
from rich.console import Console

from bench.config.placement import Placement
from bench.config.presets import find_preset
from bench.config.request import TrainRequest
from bench.pipeline import Job
from bench.studies.planning import Planner
from bench.studies.study import read_study


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Plan study files, or a study's text, from a folder that has no data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BENCH_DATA_DIR", str(tmp_path / "no-data"))

    def plan(*studies, preset="quick", **flags):
        job = Job(Placement(device="cpu"), Console(file=io.StringIO()))
        planner = Planner(job, find_preset(preset), TrainRequest.of(**flags), need_data=False)
        for study in studies:
            path = study if isinstance(study, Path) else Path("study.toml")
            if path is not study:
                path.write_bytes(study if isinstance(study, bytes) else study.encode())
            planner.add(path.stem, read_study(path), path.parent)
        return planner.records, planner.plan()

    return plan
