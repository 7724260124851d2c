"""The claims of the README and the manual, at full size. They take about an hour on two cores."""

import json
import socket

import pytest

import bench
from docs.tables.pages import ROOT
from tests.bench.support import row

pytestmark = pytest.mark.slow


def test_the_bare_command_runs_every_attack_with_no_network(cli, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", None)
    cli("run --device cpu")
    frame = bench.results()
    attacks = {
        "clean",
        "worst-case",
        "fgsm",
        "bim",
        "mim",
        "pgd",
        "mora",
        "autoattack",
        "cw",
        "spsa",
    }
    assert set(zip(frame.defense, frame.attack, strict=True)) == {
        (defense, attack) for defense in ("vanilla", "fdt-hybrid") for attack in attacks
    }
    assert set(frame.warnings) == {""}


def test_each_method_does_what_it_is_for_on_svhn(cli, real_data):
    real_data("svhn.npz")
    defenses = "vanilla,fdt-hybrid,adp,gal,trs,dverge,pgd-at"
    cli(
        f"run --defense {defenses} --dataset svhn --preset quick "
        "--attack pgd,transfer-matrix --eps 0.01"
    )
    frame, cells = bench.results(), json.loads(cli("results --matrices --format json").out)
    pgd = {name: row(frame, "pgd", defense=name) for name in defenses.split(",")}

    def transfer(name):
        rates = [
            c["fooling_rate"] for c in cells if c["defense"] == name and c["source"] != c["target"]
        ]
        return sum(rates) / len(rates)

    assert row(frame, "clean", defense="fdt-hybrid").accuracy >= 0.75
    assert pgd["fdt-hybrid"].accuracy >= pgd["vanilla"].accuracy + 0.2
    assert pgd["pgd-at"].accuracy >= pgd["vanilla"].accuracy + 0.2
    assert 0.4 < pgd["adp"].confidence < 0.62 < pgd["vanilla"].confidence
    assert pgd["gal"].gradient_cosine < pgd["vanilla"].gradient_cosine / 2
    assert pgd["trs"].gradient_cosine_abs < pgd["vanilla"].gradient_cosine_abs / 2
    assert transfer("dverge") < transfer("vanilla") / 2


def test_dverges_released_weights(cli, real_data):
    weights = real_data("checkpoints/dverge-3xresnet20.pth")
    cli(
        f"eval {weights} --dataset cifar10 --images 200 "
        "--attack fgsm,pgd,mora --eps 0.01 --preset paper"
    )
    frame = bench.results()
    assert row(frame, "clean").correct == pytest.approx(186, abs=1)
    assert row(frame, "fgsm").correct == pytest.approx(146, abs=1)
    assert row(frame, "pgd").correct <= 89
    assert row(frame, "worst-case").correct <= 52
    assert set(frame.warnings) == {""}


def test_our_fdt_hybrid_weights_give_their_recorded_worst_case(cli, real_data):
    real_data("cifar10.npz")
    weights = ROOT / "results/weights/fdt-hybrid.safetensors"
    cli(f"eval '{weights}' --dataset cifar10 --attack triage --device cpu")
    frames = bench.results(), bench.results(out=ROOT / "results")
    for eps in (0.01, 0.02):
        measured = row(frames[0], "worst-case", eps=eps)
        ours = {"label": "FDT-hybrid, our weights", "images": measured.images}
        recorded = row(frames[1], "worst-case", eps=eps, **ours)
        assert measured.correct == pytest.approx(recorded.correct, abs=2)
