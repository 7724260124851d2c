import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.data import choose_images
from bench.errors import InputError
from tests.bench.data.samples import make_arrays, save_npz

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@quick
@given(st.lists(st.integers(0, 4), min_size=1, max_size=40), st.booleans(), st.integers(1, 50))
def test_smaller_choice_is_a_prefix_of_a_larger_one(labels, sort, count):
    labels = np.array(sorted(labels) if sort else labels)
    everything, rule = choose_images(labels, 1000)
    assert sorted(everything) == list(range(len(labels)))
    chosen, same_rule = choose_images(labels, count)
    assert (chosen.tolist(), same_rule) == (everything[:count].tolist(), rule)


@quick
@given(st.lists(st.integers(1, 80), min_size=2, max_size=6), st.integers(1, 200))
def test_sorted_labels_are_sampled_in_proportion(sizes, count):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    chosen, rule = choose_images(labels, count)
    shares = np.array(sizes) / len(labels)
    error = np.bincount(labels[chosen], minlength=len(sizes)) - len(chosen) * shares
    assert rule == "stratified"
    assert (abs(error) < 1 + len(sizes) * shares).all()


@pytest.mark.parametrize(
    "labels",
    [
        np.repeat([7, 2, 5], 40),
        np.tile(np.repeat(np.arange(10), 50), 2),
        np.append(np.repeat([0, 1], 100), [0, 1, 0]),
        np.repeat(np.arange(200), 2),
    ],
    ids=["blocks in any order", "two sorted files joined", "a few appended", "two per class"],
)
def test_sorted_in_other_ways(labels):
    assert choose_images(labels, 10)[1] == "stratified"


@pytest.mark.parametrize("sizes", [[20] * 100, [2] * 200, [900, 100], [20, 20], [190, 150, 60, 60]])
def test_shuffled_labels_are_taken_from_the_start(sizes):
    for seed in range(20):
        labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
        chosen, rule = choose_images(labels, 24)
        assert (chosen.tolist(), rule) == (list(range(24)), "first")


def test_sample_is_balanced_and_comes_from_all_through_each_class():
    chosen, _ = choose_images(np.repeat(np.arange(10), 100), 200)
    assert np.bincount(chosen // 100).tolist() == [20] * 10
    assert np.mean(chosen % 100) == pytest.approx(50, abs=6)


@pytest.mark.parametrize(("train", "held"), [(40, 10), (3000, 500), (8000, 800)])
def test_validation_split_partitions_the_training_images(train, held, read, tmp_path):
    path = save_npz(tmp_path / "a.npz", make_arrays((1, 5, 5), classes=5, train=train))
    whole, val = read(path), read(path, split="val")

    def examples(x, y):
        return [(image.tobytes(), label) for image, label in zip(x, y, strict=True)]

    parts = examples(val.x_train, val.y_train) + examples(val.x_test, val.y_test)
    assert sorted(parts) == sorted(examples(whole.x_train, whole.y_train))
    assert np.bincount(val.y_test).tolist() == [held // 5] * 5
    assert (val.facts.train_images, val.facts.test_images) == (train - held, held)
    assert val.mean == pytest.approx([val.x_train.mean() / 255])


def test_validation_split_leaves_every_class_in_training(read, tmp_path):
    path = save_npz(tmp_path / "a.npz", make_arrays(classes=10, train=12))
    assert sorted(read(path, split="val").y_train) == list(range(10))
    with pytest.raises(InputError, match="nothing to hold out"):
        read(save_npz(tmp_path / "b.npz", make_arrays(train=3)), split="val")
