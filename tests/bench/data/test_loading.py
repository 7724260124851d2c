import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from bench.data import DataSource, catalogue, choose_images, describe, load
from bench.errors import InputError
from tests.bench.data.samples import assert_holds, make_arrays, save_npz

PERCENTILES = {"fdt.tau1": "30%", "fdt.tau2": "70%"}


def like_cifar10():
    return make_arrays((3, 32, 32), classes=10, train=20, test=10)


def test_digits_are_scikit_learns_split_in_two(read):
    dataset, reference = read("digits"), load_digits()
    assert replace(dataset.facts, fingerprint=None) == catalogue()["digits"]
    pixels = np.concatenate([dataset.x_train, dataset.x_test]).reshape(-1, 64)
    rows = np.column_stack([np.rint(pixels / 255 * 16), [*dataset.y_train, *dataset.y_test]])
    expected = np.column_stack([reference.data, reference.target])
    assert sorted(rows.tolist()) == sorted(expected.tolist())
    assert choose_images(dataset.y_test, 10)[1] == "first"


def test_splits_and_fingerprints_never_change(read):
    """Stored results and users' baselines are addressed by them."""
    assert read("digits").facts.fingerprint == "da05e301fc78057a"
    assert read("digits", split="val").facts.fingerprint == "252ff099813a509e"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "9ee09b262e3f0c2b"),
        ({"image_size": (4, 5)}, "61d116951792a82d"),
        ({"resize": 5}, "4f69bf0e4b171c5c"),
    ],
)
def test_fingerprints_of_resized_test_images_never_change(options, expected, read, tmp_path):
    arrays = make_arrays()
    np.savez(tmp_path / "a.npz", x=arrays["x_test"], y=arrays["y_test"])
    assert read(tmp_path / "a.npz", **options).facts.fingerprint == expected


@pytest.mark.parametrize("key", ["x_train", "y_train", "x_test", "y_test"])
def test_one_changed_value_changes_the_fingerprint(key, read, tmp_path):
    arrays = make_arrays()
    before = read(save_npz(tmp_path / "a.npz", arrays)).facts.fingerprint
    arrays[key].flat[0] ^= 1
    assert read(save_npz(tmp_path / "b.npz", arrays)).facts.fingerprint != before


def test_mean_and_std(read, tmp_path):
    arrays = make_arrays((3, 64, 64), train=1100)
    arrays["x_train"][:, 1] //= 2
    arrays["x_train"][:, 2] = 51
    dataset = read(save_npz(tmp_path / "a.npz", arrays))
    channels = [arrays["x_train"][:, channel] / 255 for channel in range(2)]
    assert dataset.mean == pytest.approx([*(channel.mean() for channel in channels), 0.2])
    assert dataset.std == pytest.approx([*(channel.std() for channel in channels), 1])


@pytest.mark.parametrize("typed", ["cifar10", "CIFAR-10", "Cifar_10"])
@pytest.mark.parametrize("file", ["cifar10.npz", "CIFAR-10.npz"])
def test_npz_in_the_data_folder_is_taken_first(typed, file, read, data_dir, server):
    arrays = like_cifar10()
    save_npz(data_dir / file, arrays)
    dataset = read(typed)
    assert_holds(dataset, arrays)
    partial = {"official": False, "train_images": 20, "test_images": 10}
    assert replace(dataset.facts, fingerprint=None) == replace(catalogue()["cifar10"], **partial)
    assert server.requests == []


def test_named_defaults_need_the_name_the_shape_and_the_classes(read, tmp_path):
    assert read(save_npz(tmp_path / "cifar10.npz", like_cifar10())).facts.flip
    for path, arrays in {
        "mine.npz": like_cifar10(),
        "small/cifar10.npz": make_arrays((3, 16, 24), classes=10),
        "few/cifar10.npz": make_arrays((3, 32, 32), classes=2),
    }.items():
        facts = read(save_npz(tmp_path / path, arrays)).facts
        assert (facts.flip, facts.official, facts.settings) == (False, False, PERCENTILES)
        assert facts.crop_padding == {16: 2, 32: 4}[facts.shape[1]]


def test_official_needs_the_name_the_counts_and_the_test_split(read, tmp_path):
    arrays = make_arrays((1, 8, 8), classes=10, train=1297, test=500)
    assert read(save_npz(tmp_path / "digits.npz", arrays)).facts.official
    assert not read(tmp_path / "digits.npz", split="val").facts.official
    assert not read(save_npz(tmp_path / "mine.npz", arrays)).facts.official
    fewer = make_arrays((1, 8, 8), classes=10, train=1297, test=499)
    assert not read(save_npz(tmp_path / "fewer/digits.npz", fewer)).facts.official


def test_svhn_npz_with_ten_for_zero(read, data_dir):
    arrays = like_cifar10()
    save_npz(data_dir / "svhn.npz", arrays, labels=lambda y: np.where(y == 0, 10, y))
    assert_holds(read("svhn"), arrays)


def test_data_folder_is_the_option_then_the_variable_then_the_cache(tmp_path, monkeypatch):
    for train, folder in enumerate(["option", "variable", "cache"], start=10):
        save_npz(tmp_path / folder / "pets.npz", make_arrays(train=train))
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: tmp_path / "cache")
    monkeypatch.setenv("BENCH_DATA_DIR", str(tmp_path / "variable"))
    assert describe(DataSource("pets", tmp_path / "option")).train_images == 10
    assert describe(DataSource("pets")).train_images == 11
    monkeypatch.delenv("BENCH_DATA_DIR")
    assert describe(DataSource("pets")).train_images == 12


def test_name_comes_before_a_folder_spelt_the_same(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("digits").mkdir()
    assert read("digits").facts.official
    with pytest.raises(InputError, match="test split is empty"):
        read("./digits")


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ("cifra10", {}, "Did you mean 'cifar10'"),
        ("tiny-imagenet", {}, "Did you mean 'tiny-imagenet-200'"),
        ("", {}, "Unknown dataset"),
        ("pets.npz", {}, "pets.npz does not exist"),
        ("photos/pets", {}, "pets does not exist"),
        ("digits", {"image_size": (32, 32)}, "digits is 8×8"),
        ("digits", {"image_size": (0, 8)}, "at least 1×1"),
    ],
)
@pytest.mark.parametrize("function", [load, describe])
def test_bad_sources(function, dataset, options, message, data_dir):
    with pytest.raises(InputError, match=message):
        function(DataSource(dataset, data_dir, **options))


def test_data_folder_that_is_a_file(tmp_path):
    with pytest.raises(InputError, match="is a file"):
        load(DataSource("cifar10", save_npz(tmp_path / "cifar10.npz", make_arrays())))


def test_describing_the_validation_split_of_absent_data(data_dir):
    facts = describe(DataSource("cifar10", data_dir, "val"))
    assert (facts.train_images, facts.test_images, facts.official) == (45_000, 5_000, False)


def test_last_dataset_is_remembered_until_its_file_changes(tmp_path):
    source = DataSource(str(save_npz(tmp_path / "a.npz", make_arrays())), tmp_path)
    assert load(pickle.loads(pickle.dumps(source))) is load(source)
    save_npz(tmp_path / "a.npz", make_arrays(train=15))
    assert describe(source).train_images == len(load(source).y_train) == 15


def test_import_and_catalogue_load_no_slow_library():
    code = "import sys, bench.data; bench.data.catalogue(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "torchvision", "sklearn", "scipy"} & set(modules)


def test_real_cifar10_has_the_published_statistics(real_data):
    dataset = load(DataSource("cifar10", real_data("cifar10.npz").parent))
    assert dataset.facts.official
    assert dataset.mean == pytest.approx((0.4914, 0.4822, 0.4465), abs=1e-4)
    assert dataset.std == pytest.approx((0.2470, 0.2435, 0.2616), abs=1e-4)


@pytest.mark.parametrize("file", ["cifar100.npz", "svhn.npz", "tiny-imagenet-200"])
def test_real_data_gets_its_defaults_and_is_attacked_from_the_start(file, real_data):
    official = catalogue()[Path(file).stem]
    dataset = load(DataSource(official.name, real_data(file).parent))
    facts = dataset.facts
    assert (facts.shape, facts.flip, facts.settings) == (
        official.shape,
        official.flip,
        official.settings,
    )
    assert facts.official == (len(dataset.y_train) == official.train_images)
    assert choose_images(dataset.y_test, 24)[1] == "first"
