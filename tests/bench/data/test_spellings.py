"""Two spellings of one name are never taken for two classes."""

import re
import unicodedata

import numpy as np
import pytest

from bench.data import DataSource, load
from bench.errors import InputError
from tests.bench.data.samples import make_arrays, save_folders, save_npz

ARRAYS = make_arrays()
DECOMPOSED = unicodedata.normalize("NFD", "zèbre")


def as_csv(root, classes):
    files = [file.relative_to(root) for file in sorted(save_folders(root, ARRAYS).glob("*/*/*"))]
    rows = [f"{file},{classes['abc'.index(file.parts[1])]},{file.parts[0]}\n" for file in files]
    (root / "list.csv").write_text("".join(["path,label,split\n", *rows]), encoding="utf-8")
    return str(root / "list.csv")


FORMS = {
    "CSV": as_csv,
    "folders": lambda root, classes: str(save_folders(root, ARRAYS, classes)),
    "npz": lambda root, classes: str(save_npz(root / "a.npz", ARRAYS, labels=classes.take)),
    "Python": lambda _, classes: (ARRAYS["x_test"], classes[ARRAYS["y_test"]]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "pair",
    [
        ("One", "one"),
        ("red fox", "red_fox"),
        ("T-shirt", "tshirt"),
        ("cat", "cat."),
        ("cat", "cat\u200b"),
        ("cat", "\uff43at"),
    ],
)
def test_the_message_names_both(form, pair, tmp_path):
    dataset = FORMS[form](tmp_path, np.array([*pair, "x"]))
    if form == "folders" and len(list((tmp_path / "train").iterdir())) < 3:
        pytest.skip("this file system ignores case")
    with pytest.raises(InputError, match="both the classes") as refusal:
        load(DataSource(dataset))
    assert all(repr(name) in str(refusal.value) for name in pair)


def test_across_the_splits(read, tmp_path):
    arrays = ARRAYS | {"y_train": np.array(["a", "b"] * 6), "y_test": np.array(["a", "B"] * 3)}
    with pytest.raises(InputError, match="both the classes 'b' and 'B'"):
        read(save_npz(tmp_path / "a.npz", arrays))


def test_an_accent_is_the_same_however_it_is_encoded(tmp_path):
    classes = np.array(["zèbre", DECOMPOSED, "x"])
    assert load(DataSource(as_csv(tmp_path, classes))).facts.class_names == ("x", "zèbre")
    with pytest.raises(InputError, match=re.escape(ascii(DECOMPOSED))):
        load(DataSource(FORMS["Python"](tmp_path, classes)))


@pytest.mark.parametrize("classes", [("A", "A+", "A-"), ("1-2", "1.2", "12")])
def test_signs_and_digits_tell_classes_apart(classes, tmp_path):
    dataset = load(DataSource(FORMS["npz"](tmp_path, np.array(classes))))
    assert dataset.facts.class_names == classes


def test_folders_of_one_number(read, tmp_path):
    with pytest.raises(InputError, match="both the classes '01' and '1'"):
        read(save_folders(tmp_path, ARRAYS, ["01", "1", "2"]))
