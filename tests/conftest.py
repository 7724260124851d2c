import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """Give the path of a file under BENCH_DATA_DIR, or skip the test where it is absent."""

    def locate(name):
        folder = os.environ.get("BENCH_DATA_DIR")
        if not folder or not (Path(folder) / name).exists():
            pytest.skip(f"needs {name} under BENCH_DATA_DIR")
        return Path(folder) / name

    return locate


@dataclass
class Ended:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a `bench` command line in this process, from an empty folder."""
    from bench.cli import main

    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        ended = Ended(stop.value.code, *capsys.readouterr())
        assert ended.code == code, ended
        return ended

    return run


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the figures takes longer than a smoke run."""
    monkeypatch.setattr("bench.cli.work.write_report", lambda *_: None)
