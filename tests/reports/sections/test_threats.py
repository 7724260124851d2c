"""The other threats of a trained defense, from the command line to the report and the gate."""

import csv
import json

import pytest

import bench
from bench.cli import main
from reports.records import profiles_of
from reports.records.collection import Collection
from reports.sections.fourier import FourierMap
from tests.bench.support import row


def command(*words):
    with pytest.raises(SystemExit) as left:
        main(list(map(str, words)))
    return left.value.code


def first_numbers(path):
    _, *lines = csv.reader(path.read_text("utf-8").splitlines())
    return {name.partition(" (")[0]: float(value) for name, value, *_ in lines}


def test_they_are_estimated_shown_beside_the_worst_cases_and_gated(tmp_path, capsys):
    pytest.importorskip("imagecorruptions")
    words = ["run", "--preset", "smoke", "--defense", "vanilla", "--members", 2, "--images", 4]
    words += ["--set", "fourier.strength=0.5", "--out", tmp_path, "--attack"]
    assert command(*words, "corruptions,fourier,certify", "--dry-run") == 0
    assert "not estimated" not in capsys.readouterr().out
    assert command(*words, "corruptions,fourier,certify,fgsm") == 0

    frame, report = bench.results(tmp_path), tmp_path / "report"
    threats = first_numbers(report / "threats-digits.csv")
    for name in ("clean", "corruptions", "fourier"):
        assert threats[name] == pytest.approx(100 * row(frame, name).accuracy)
    assert "listed attacks L∞ ε = 0.1" in threats
    by_corruption = first_numbers(report / "corruptions-digits.csv")
    assert by_corruption.pop("mean") == pytest.approx(threats["corruptions"])
    assert sum(by_corruption.values()) / 15 == pytest.approx(threats["corruptions"])
    (waves,) = profiles_of(FourierMap, Collection.load([tmp_path]).profiles)
    bands = first_numbers(report / "fourier-bands-digits.csv")
    assert bands["all frequencies"] == pytest.approx(100 - threats["fourier"])
    assert bands["member 2, all"] == pytest.approx(25 * sum(map(sum, waves.members_wrong[1])) / 64)
    certified = 100 * row(frame, "certify (smoothed)", eps=0.25).accuracy
    assert first_numbers(report / "certificates-digits.csv")["radius 0.25"] == certified
    for name in ("severity-curve", "fourier", "certified-curve"):
        assert f"{name}-digits" in (report / f"{name}-digits.tex").read_text("utf-8")
        assert (report / f"{name}-digits.pdf").stat().st_size

    baseline = tmp_path / "baseline.json"
    assert command("check", baseline, "--update", "--out", tmp_path) == 0
    assert command("check", baseline, "--out", tmp_path) == 0
    kept = baseline.read_bytes()
    for name in ("corruptions", "fourier", "certify (smoothed)"):
        gated = json.loads(kept)
        [s for s in gated["models"][0]["results"] if s["attack"] == name][-1]["percent"] = 100
        baseline.write_text(json.dumps(gated))
        assert command("check", baseline, "--out", tmp_path) == 1
