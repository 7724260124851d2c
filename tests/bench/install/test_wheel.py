"""The wheel with this environment's libraries; test_clean_install.py starts from nothing."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.bench.gate.commands import command
from tests.reports.factory import make_benchmark, make_model, make_result, write_store

PACKAGES = ("bench", "defenses", "attacks", "reports")


@pytest.fixture(scope="module")
def unpacked(wheel):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(wheel.parent / "site")
    return wheel.parent / "site"


@pytest.fixture
def python(unpacked, project):
    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(unpacked)}
        return subprocess.run(
            [sys.executable, *words], cwd=project, env=environment, capture_output=True, text=True
        )

    return run


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel, checkout):
    files = (path for package in PACKAGES for path in (checkout / package).rglob("*"))
    expected = {
        path.relative_to(checkout).as_posix()
        for path in files
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == expected
    assert {
        "bench/config/presets.toml",
        "bench/data/datasets.toml",
        "reports/templates/page.html",
    } <= held


def test_it_runs_from_a_folder_with_the_users_own_attacks_py(python, project):
    words = "run --preset smoke --defense vanilla --members 1 --attack fgsm"
    ended = python("-m", "bench", *words.split())
    assert ended.returncode == 0, ended.stderr
    assert "fgsm" in (project / "runs/report/index.html").read_text("utf-8")


def test_the_api_names_a_file_that_hides_one_of_ours(python, project):
    ended = python("-c", "import bench; bench.run")
    assert f"{project / 'attacks.py'} and a package of fdt-bench" in ended.stderr


@pytest.mark.parametrize(
    ("module", "words", "extra"),
    [
        ("submitit", "run --launcher slurm", "[slurm]"),
        ("robustbench", "eval robustbench:Standard --dataset digits", "[robustbench]"),
    ],
)
def test_an_absent_extra_says_what_to_install(module, words, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    ended = command(*words.split(), "--preset", "smoke", "--out", tmp_path)
    assert (ended.code, "pip install" in ended.text, extra in ended.text) == (2, True, True)


def imported_by(commands, folder):
    script = (
        "import sys\nfrom bench.cli import main\n"
        "for words in sys.argv[1:]:\n"
        "    try: main(words.split())\n"
        "    except SystemExit as left: assert not left.code, words\n"
        "print(*sys.modules)"
    )
    words = [sys.executable, "-c", script, *commands]
    return set(subprocess.check_output(words, cwd=folder).decode().splitlines()[-1].split())


def test_help_loads_no_heavy_library(tmp_path):
    loaded = imported_by(["--help", "run --help"], tmp_path)
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "pandas", "matplotlib"}


def test_the_commands_that_read_records_load_no_torch(tmp_path):
    model = make_model()
    write_store(tmp_path / "runs", model, make_result(model))
    commands = ["results", "report", "check b.json --update", "check b.json", "store", "clean"]
    loaded = imported_by(commands, tmp_path)
    assert "reports.build" in loaded
    assert "torch" not in loaded


@pytest.mark.parametrize(
    ("command", "defenses"),
    [("results", []), ("results", ["vanilla", "adp", "gal"]), ("store", ["vanilla"])],
    ids=["short", "long", "table"],
)
def test_a_reader_that_leaves_early_causes_no_complaint(tmp_path, command, defenses):
    write_store(tmp_path / "runs", *make_benchmark(defenses, seeds=range(3)))
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "bench", command]
    ended = subprocess.run(words, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert ended.stderr == b""
