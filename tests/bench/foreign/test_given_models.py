"""`bench eval` and `--init` on files as people save them."""

import os

import pytest
import safetensors.torch
import torch

import bench
from bench.data import DataSource, load
from tests.bench.support import row, run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    frame = run(out, images=200)
    return out, frame, bench.load_ensemble("vanilla", out=out)


def evaluate(model, out, **options):
    defaults = {"dataset": "digits", "preset": "smoke", "attack": "fgsm", "images": 200}
    return bench.evaluate(model, out=out, quiet=True, **defaults | options)


def scores(frame):
    return list(frame.correct), list(frame.member_accuracies)


def saved(path, content):
    if path.suffix == ".safetensors":
        safetensors.torch.save_file({k: v.contiguous() for k, v in content.items()}, path)
    else:
        torch.save(content, path)
    return path


def test_every_usual_form_scores_as_the_run_did(trained, tmp_path):
    _, frame, ensemble = trained
    states = [member.state_dict() for member in ensemble.members]
    parallel = [{f"module.{key}": value for key, value in state.items()} for state in states]
    forms = [
        saved(tmp_path / "dverge.pth", {f"model{i}": state for i, state in enumerate(parallel)}),
        saved(tmp_path / "whole é.safetensors", ensemble.state_dict()),
        [
            saved(tmp_path / f"{i}.pt", {"state_dict": s, "epoch": 9})
            for i, s in enumerate(parallel)
        ],
    ]
    for form in forms:
        found = evaluate(form, tmp_path)
        assert scores(found) == scores(frame)
        assert (set(found.arch), set(found.members)) == ({"small-cnn"}, {3})


def test_normalisation_can_be_given_and_is_asked_for(trained, tmp_path):
    _, frame, ensemble = trained
    files = [
        saved(tmp_path / f"{i}.pt", m.model.state_dict()) for i, m in enumerate(ensemble.members)
    ]
    data = load(DataSource("digits"))
    given = evaluate(files, tmp_path, mean=data.mean, std=data.std)
    assert (scores(given), set(given.warnings)) == (scores(frame), {""})
    for stated in ({}, {"mean": 0, "std": 1}, {}):  # These share their cached results.
        warnings = row(evaluate(files, tmp_path, **stated), "clean").warnings
        assert ("no-normalisation" in warnings) == (not stated)


def test_given_weights_on_held_out_training_images_give_a_warning(trained, tmp_path):
    file = saved(tmp_path / "model.pt", trained[2].state_dict())
    assert row(evaluate(file, tmp_path, split="val"), "clean").warnings == "seen-in-training"


def test_labels_in_another_order_give_a_warning(trained, tmp_path):
    state = trained[2].members[0].state_dict()
    state["model.13.weight"] = state["model.13.weight"].roll(1, 0)
    frame = evaluate(saved(tmp_path / "shifted.pt", state), tmp_path)
    assert "near-chance" in row(frame, "clean").warnings


def test_a_colon_in_a_files_name_stays_in_its_label(trained, tmp_path):
    file = saved(tmp_path / "2024-01-01T10:30.pth", trained[2].state_dict())
    assert set(evaluate(file, tmp_path, attack="clean").label) == {"2024-01-01T10:30"}


def test_one_of_our_runs_is_found_by_label_or_id(trained):
    out, frame, _ = trained
    for name in ("Vanilla", frame.model[0], frame.id[1][:8]):
        assert list(evaluate(name, out).id) == list(frame.id)
    for name, label in [("vanilla", None), ("vanilla", "tau0.9"), ("tau0.9", None)]:
        voted = evaluate(name, out, rule="vote", name=label)
    assert (set(voted.rule), set(voted.defense)) == ({"vote"}, {"vanilla"})
    with pytest.raises(bench.InputError, match="Did you mean 'vanilla'"):
        evaluate("vanila", out)
    with pytest.raises(bench.InputError, match="trained on the images"):
        evaluate("vanilla", out, split="val")
    with pytest.raises(bench.InputError, match="--dataset must be given"):
        evaluate("vanilla", out, dataset=None)


def test_a_weights_file_is_not_taken_for_a_missing_run(trained, tmp_path):
    *_, ensemble = trained
    file = saved(tmp_path / "weights.pt", ensemble.state_dict())
    with pytest.raises(bench.InputError, match="is a file, and not a stored run"):
        bench.load_ensemble(str(file), out=tmp_path / "runs")


def test_fine_tuning_starts_from_the_given_weights_and_needs_no_warm_start(trained, tmp_path):
    *_, ensemble = trained
    file = saved(tmp_path / "start.pt", ensemble.state_dict())
    tuned = run(tmp_path, "dverge", init=file, settings={"dverge.lr": 1e-12}, epochs=1)
    found = bench.load_ensemble("dverge", out=tmp_path)
    torch.testing.assert_close(list(found.parameters()), list(ensemble.parameters()))
    assert set(tuned.prerequisite_seconds) == {0}
    with pytest.raises(bench.InputError, match="holds 3 members"):
        run(tmp_path, init=file, members=4)


def test_weights_may_know_more_classes_than_the_data(trained, tmp_path):
    member, data = trained[2].members[0], load(DataSource("digits"))
    x, y = (torch.tensor(array[data.y_test > 6][:50]) for array in (data.x_test, data.y_test))
    file = saved(tmp_path / "member.pt", member.state_dict())
    frame = evaluate(file, tmp_path, dataset=(x, y), attack="clean")
    assert list(frame.correct) == [(member(x / 255).argmax(1) == y).sum()]


def test_a_mismatch_names_the_keys(trained, tmp_path):
    state = trained[2].members[0].state_dict()
    state["model.extra"] = state.pop("model.1.bias")
    state["model.13.bias"] = torch.zeros(7)
    with pytest.raises(bench.InputError) as refusal:
        evaluate(saved(tmp_path / "odd.pt", state), tmp_path)
    for named in ("missing (1): 1.bias", "unexpected (1): extra", "13.bias is (7,) and not (10,)"):
        assert named in str(refusal.value)


def test_a_pickle_with_code_is_refused_and_never_run(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(bench.InputError, match="pickle with code"):
        evaluate(saved(tmp_path / "model.pt", {"state_dict": Planted()}), tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], "truncated"),
        (lambda whole: b"", "truncated"),
        (lambda whole: b"\n<!DOCTYPE html><title>Quota exceeded</title>", "web page"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_spoilt_download_is_named_as_such(trained, tmp_path, suffix, spoil, cause):
    file = saved(tmp_path / f"model{suffix}", trained[2].state_dict())
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(bench.InputError, match=cause):
        evaluate(file, tmp_path)


def test_the_released_dverge_weights_fall_further_to_the_worst_case(real_data, tmp_path):
    frame = evaluate(
        real_data("checkpoints/dverge-3xresnet20.pth"),
        tmp_path,
        dataset=real_data("cifar10.npz"),
        attack="fgsm,pgd,mora",
        images=20,
        preset="paper",
        eps=0.01,
        settings={"pgd.restarts": 1, "pgd.steps": 20, "mora.steps": 30, "mora.betas": "0.5,0.25"},
    )
    ladder = [row(frame, name).correct for name in ("clean", "fgsm", "pgd-short", "worst-case")]
    assert ladder[0] >= 17
    assert ladder[0] > ladder[1] > ladder[2] > ladder[3]
    assert row(frame, "clean").warnings == ""


@pytest.mark.parametrize(
    ("images", "fewest", "most"),
    [(300, 265, 285), pytest.param(10_000, 9172, 9174, marks=pytest.mark.slow)],
)
def test_akamasters_resnet20_scores_as_published(real_data, tmp_path, images, fewest, most):
    frame = evaluate(
        real_data("checkpoints/akamaster-resnet20.th"),
        tmp_path,
        dataset=real_data("cifar10.npz"),
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
        attack="clean",
        images=images,
    )
    clean = row(frame, "clean")
    assert (clean.arch, clean.warnings) == ("resnet20-pad", "")
    assert fewest <= clean.correct <= most
