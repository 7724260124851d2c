import io
from pathlib import Path

import pytest
from rich.console import Console

from bench.config.request import Placement, TrainRequest
from bench.pipeline import Pipeline
from bench.studies.planning import Planner


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Plan study files, or a study's text, from a folder that has no data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BENCH_DATA_DIR", str(tmp_path / "no-data"))

    def plan(*studies, preset="quick", **flags):
        paths = [study if isinstance(study, Path) else Path("study.toml") for study in studies]
        for path, study in zip(paths, studies, strict=True):
            if path is not study:
                path.write_bytes(study if isinstance(study, bytes) else study.encode())
        pipeline = Pipeline(Placement(device="cpu", dry_run=True), Console(file=io.StringIO()))
        planner = Planner(pipeline, paths, TrainRequest.of(preset=preset, **flags))
        return planner.records, planner.plan

    return plan
