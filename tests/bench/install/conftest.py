import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[3]


@pytest.fixture(scope="session")
def wheel(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    offline = ["--no-isolation"] if find_spec("hatchling") else []
    build = [sys.executable, "-m", "build", "--wheel", *offline, "--outdir", folder, checkout]
    subprocess.run(build, check=True, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture
def project(tmp_path):
    """A researcher's folder, whose files have the names of our internal packages."""
    folder = tmp_path / "my project"
    (folder / "defenses").mkdir(parents=True)
    (folder / "reports").mkdir()
    for name in ("attacks.py", "defenses/__init__.py"):
        (folder / name).write_text("raise SystemExit('the wrong module was imported')")
    return folder
