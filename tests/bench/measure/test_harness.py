"""What the harness guarantees, whatever an attack does."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import bench
from bench.measure import chunked
from bench.store.reading import read_stores
from tests.bench.support import row, run

seen = []


@dataclass(frozen=True)
class Misbehaving(bench.Attack):
    how: str = "crash"

    def run(self, problem):
        match self.how:
            case "budget":
                return (problem.x + 1.01 * problem.eps).clamp(0, 1)
            case "in place":
                return problem.x.zero_()
            case "range":
                return problem.x - problem.eps
            case "nan":
                return problem.x * torch.nan
            case "shape":
                return problem.x[1:]
        raise RuntimeError("out of ideas")


@dataclass(frozen=True)
class Watched(bench.Attack):
    """Changes nothing, and notes how many images it is given."""

    room_for: int = 1000
    stop_after: int = 1000

    def run(self, problem):
        if problem.seeds == [0, 1]:  # The trial before any reuse.
            return problem.x
        if len(problem.x) > self.room_for:
            raise torch.OutOfMemoryError
        if len(seen) == self.stop_after and not hasattr(bench.Attack, "carry_on"):
            raise KeyboardInterrupt
        seen.append(len(problem.x))
        return problem.x


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("budget", "past its budget"),
        ("in place", "past its budget"),
        ("range", r"outside \[0, 1\]"),
        ("nan", "NaN"),
        ("shape", "shape"),
        ("crash", "out of ideas"),
    ],
)
def test_a_misbehaving_attack_is_an_error_and_gives_no_row(out, how, message):
    with pytest.raises(bench.BenchError, match=message):
        run(out, attack=[Misbehaving(how), "fgsm"])
    results = bench.results(out)
    assert "fgsm" in set(results.attack)
    assert not results.attack.str.contains("Misbehaving").any()
    assert not results.suite.str.contains("Misbehaving").any()


def test_out_of_memory_halves_the_batch_and_goes_on(out):
    seen.clear()
    frame = run(out, attack=Watched(room_for=7))
    assert 3 < max(seen) <= 7
    assert sum(seen) == row(frame, "Watched").correct == row(frame, "clean").correct


def test_finished_chunks_are_not_done_again(out, monkeypatch):
    monkeypatch.setattr(chunked, "chunk_size", lambda *_: 5)
    seen.clear()
    with pytest.raises(KeyboardInterrupt):
        run(out, attack=Watched(stop_after=2))
    before = seen.copy()
    seen.clear()  # The attack reaches this list, so it is the same attack only with the same list.
    monkeypatch.setattr(bench.Attack, "carry_on", True, raising=False)  # No snapshot has this.
    frame = run(out, attack=Watched(stop_after=2))
    assert before == [5, 5]
    assert sum(before + seen) == row(frame, "clean").correct


def outcomes(out, frame):
    by_id = {result.id: result for result in read_stores(out).results}
    return {(r.attack, r.suite): by_id[r.id].outcomes for r in map(by_id.get, frame.id)}


def test_random_starts_do_not_depend_on_the_chunks(out, tmp_path, monkeypatch):
    options = {"attack": "pgd", "eps": 0.3, "images": 60, "settings": {"pgd.steps": 1}}
    whole = outcomes(out, run(out, **options))
    monkeypatch.setattr(chunked, "chunk_size", lambda *_: 7)
    assert outcomes(tmp_path, run(tmp_path, **options)) == whole
    assert {"s", "b"} <= set(whole["pgd-short", None])


def test_the_worst_case_counts_the_images_that_survive_every_bounded_attack(out):
    found = outcomes(out, run(out, attack="spsa,cw,fgsm,mim", images=100))
    bounded = [found[name, None] for name in ("fgsm", "mim", "spsa-short")]
    survivors = [set(marks) == {"s"} for marks in zip(*bounded, strict=True)]
    assert [mark == "s" for mark in found["worst-case", "fgsm+mim+spsa-short"]] == survivors
    assert 0 < sum(survivors) < 100


def test_a_cascade_gives_the_same_row_as_full_runs_and_spares_the_broken(out, tmp_path, capsys):
    cascade = run(out, attack="standard", images=60, quiet=False)
    assert "autoattack at 0.1 on vanilla, seed 0 (survivors)" in capsys.readouterr().err
    full = run(tmp_path, attack="autoattack,mora-mt,mora,pgd", images=60)
    assert set(cascade.attack) == {"clean", "worst-case"}
    columns = ["id", "suite", "correct", "broken_by"]
    assert list(row(cascade, "worst-case")[columns]) == list(row(full, "worst-case")[columns])
    assert row(cascade, "worst-case").suite == "standard-v1-short"


@dataclass(frozen=True)
class Shifting(bench.Attack):
    share: float = 1.0

    def run(self, problem):
        return (problem.x + self.share * problem.eps).clamp(0, 1)


def test_an_attack_that_is_listed_with_two_settings_is_credited_with_both(out):
    frame = run(out, attack=[Shifting(1.0), Shifting(0.0)], eps=0.9, images=32)
    worst = row(frame, "worst-case")
    (record,) = (each for each in read_stores(out).results if each.id == worst.id)
    assert record.broken_by["Shifting"] == row(frame, "clean").correct - worst.correct > 0


def test_a_row_does_not_change_as_the_store_grows(out):
    before = row(run(out, attack="fgsm", eps=0.12), "worst-case")
    stronger = row(run(out, attack="fgsm,pgd", eps=0.12), "worst-case")
    after = row(bench.results(out), "worst-case", id=before.id)
    assert stronger.correct < before.correct == after.correct


@pytest.mark.parametrize(("rule", "norm", "order"), [("vote", "linf", np.inf), ("logits", "l2", 2)])
def test_saved_images_let_someone_else_verify_the_number(tmp_path, rule, norm, order):
    frame = run(tmp_path, "gal", attack="fast", rule=rule, norm=norm, save_adversarial=True)
    worst = row(frame, "worst-case")
    saved = np.load(tmp_path / "adversarial" / f"{worst.id}.npz")
    model = bench.load_ensemble("gal", out=tmp_path)
    predicted = model(torch.from_numpy(saved["adversarial"])).argmax(1).numpy()
    offsets = (saved["adversarial"] - saved["clean"]).reshape(worst.images, -1)
    assert (predicted == saved["labels"]).sum() == worst.correct < row(frame, "clean").correct
    assert (predicted == saved["predicted"]).all()
    assert np.linalg.norm(offsets, order, axis=1).max() <= worst.eps + 1e-5
    (tmp_path / "records" / "results" / f"{worst.id}.json").unlink()
    run(tmp_path, "gal", attack="fast", rule=rule, norm=norm)
    assert not (tmp_path / "adversarial" / f"{worst.id}.npz").exists()  # It could be stale.


def test_black_box_attacks_get_held_out_ensembles(out):
    frame = run(out, attack="transfer,spsa-surrogate", eps=0.25)
    assert row(frame, "transfer-short").black_box
    assert row(frame, "transfer-short").correct < row(frame, "clean").correct
    options = {"dataset": "digits", "preset": "smoke", "attack": "transfer", "eps": 0.25}
    weaker = bench.evaluate("vanilla", settings={"train.epochs": 1}, out=out, **options)
    assert row(weaker, "transfer-short").id != row(frame, "transfer-short").id


def test_any_art_attack_runs_by_name_with_its_settings(out):
    frame = run(out, attack="art:deepfool", settings={"art:DeepFool.max_iter": "3"}, images=8)
    assert "art:DeepFool.max_iter=3" in frame[frame.attack.str.startswith("art:")].changed.item()
    with pytest.raises(bench.InputError, match="cannot be used"):
        run(out, attack="art:AutoAttack")


def test_the_callers_modes_and_random_state_do_not_matter(tmp_path):
    before = torch.get_rng_state()
    with torch.inference_mode():
        run(tmp_path, attack="autoattack", members=1)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_suite_takes_the_full_run_of_autoattack_and_its_replay_says_so(out, capsys):
    frame = run(out, attack="autoattack,standard", eps=0.07, images=12, quiet=False)
    assert capsys.readouterr().err.count("autoattack at 0.07") == 1
    assert "--attack autoattack,standard" in row(frame, "worst-case").command


def test_saving_images_says_when_it_repeats_an_attack(out, capsys):
    run(out, eps=0.03)
    run(out, eps=[0.03, 0.04], save_adversarial=True, quiet=False)
    told = capsys.readouterr().err
    assert "Repeating fgsm at 0.03" in told
    assert "Repeating fgsm at 0.04" not in told


@pytest.mark.parametrize(("norm", "order", "eps"), [("linf", np.inf, 0.1), ("l2", 2, 0.5)])
def test_a_curve_holds_the_distances_of_its_images_and_rows_count_passes(out, norm, order, eps):
    options = {"norm": norm, "eps": eps, "images": 40, "settings": {"curve.effort": 0.5}}
    frame = run(out, attack="curve,triage,fgsm", save_adversarial=True, **options)
    stored = {result.id: result for result in read_stores([out], print).results}
    curve, triage, fgsm, worst = (
        stored[row(frame, name).id] for name in ("curve-short", "triage", "fgsm", "worst-case")
    )
    saved = np.load(out / "adversarial" / f"{curve.id}.npz")
    offsets = (saved["adversarial"] - saved["clean"]).reshape(40, -1)
    assert (curve.eps, curve.norm) == (None, norm)
    assert curve.distances == pytest.approx(np.linalg.norm(offsets, order, axis=1), abs=1e-5)
    assert abs(curve.correct_at(eps) - triage.correct) <= 1
    assert fgsm.passes == curve.correct_at(0) == row(frame, "clean").correct
    assert worst.passes == fgsm.passes + triage.passes == row(frame, "worst-case").passes
