import shutil

import pytest

from bench.errors import InputError
from tests.bench.data.publishers import tiny_imagenet_zip
from tests.bench.data.samples import assert_holds

NAME = "tiny-imagenet-200"


@pytest.fixture
def arrays(monkeypatch, tmp_path, data_dir):
    """The zip lies outside the data folder, and is unpacked inside it."""
    arrays, files = tiny_imagenet_zip(monkeypatch)
    (tmp_path / f"{NAME}.zip").write_bytes(files[f"{NAME}.zip"])
    shutil.unpack_archive(tmp_path / f"{NAME}.zip", data_dir)
    return arrays


def test_name_folder_and_zip_give_the_same_data(arrays, read, tmp_path, data_dir):
    named = read(NAME)
    assert_holds(named, arrays)
    assert named.facts.class_names[:2] == ("n00000000", "n00000001")
    assert read(data_dir / NAME).facts == read(tmp_path / f"{NAME}.zip").facts == named.facts


def test_validation_images_sorted_into_class_folders(arrays, read, data_dir):
    val = data_dir / NAME / "val"
    for index, label in enumerate(arrays["y_test"]):
        (val / f"n{label:08}").mkdir()
        shutil.move(val / f"images/val_{index}.JPEG", val / f"n{label:08}")
    assert_holds(read(NAME), arrays)


def test_annotations_saved_on_windows(arrays, read, data_dir):
    path = data_dir / NAME / "val/val_annotations.txt"
    path.write_text(path.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert_holds(read(NAME), arrays)


def test_cut_annotations_are_refused(arrays, read, data_dir):
    path = data_dir / NAME / "val/val_annotations.txt"
    path.write_text(path.read_text().partition("val_11")[0])
    with pytest.raises(InputError, match=r"no line for val_11\.JPEG"):
        read(NAME)


def test_zip_is_preferred_to_a_half_unpacked_folder(arrays, read, tmp_path, data_dir):
    shutil.rmtree(data_dir / NAME / "train/n00000199")
    shutil.move(tmp_path / f"{NAME}.zip", data_dir)
    assert_holds(read(NAME), arrays)


def test_other_zips_are_refused(arrays, read, tmp_path, data_dir):
    with pytest.raises(InputError, match="Unpack it"):
        read(shutil.make_archive(tmp_path / "pets", "zip", data_dir / NAME / "val"))
    (tmp_path / "cut.zip").write_bytes((tmp_path / f"{NAME}.zip").read_bytes()[:5000])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "cut.zip")
