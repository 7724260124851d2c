"""Installs as a user would. The two ways share one environment, since torch takes gigabytes."""

import os
import shutil
import subprocess
import venv
from importlib.metadata import version

import pytest

pytestmark = pytest.mark.slow

ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True)
    yield folder / "bin"
    shutil.rmtree(folder)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_a_clean_install_works(way, wheel, checkout, programs, project):
    def run(program, *words, code=0):
        ended = subprocess.run(
            [programs / program, *words], cwd=project, env=ENVIRONMENT, capture_output=True
        )
        output = (ended.stdout + ended.stderr).decode()
        assert ended.returncode == code, output
        return " ".join(output.split())

    source = wheel if way == "wheel" else f"git+{checkout.as_uri()}"
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision")]
    run("pip", "uninstall", "--yes", "fdt-bench")
    run("pip", "install", "--no-compile", source, *pins)
    run("pip", "check")

    assert "autoattack" in run("bench", "run", "--preset", "smoke")
    assert "fdt-hybrid" in (project / "runs/report/index.html").read_text("utf-8")
    run("bench", "check", "baseline.json", "--update")
    assert "Passed" in run("bench", "check", "baseline.json")
    assert "table10" in run("bench", "reproduce", "all", "--preset", "smoke", "--dry-run")
    assert "[slurm]" in run("bench", "run", "--launcher", "slurm", code=2)
    zoo = ("eval", "robustbench:Standard", "--dataset", "digits")
    assert "[robustbench]" in run("bench", *zoo, code=2)
