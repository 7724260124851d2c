"""Which of a model's outputs each class of the data is."""

import json

import numpy as np
import pytest

from bench.data import DataSource, ModelInput, load, read_class_map
from bench.errors import InputError
from tests.bench.data.samples import make_arrays, save_folders, save_npz

PIXELS = make_arrays()["x_test"]
NAMES = ("bird", "Tabby cat, tabby", "crane", "dog", "crane")
NAMED = ModelInput(5, tuple((name,) for name in NAMES))


def outputs(labels, model, class_map=None):
    pairs = read_class_map(class_map, model.outputs) if class_map else ()
    dataset = load(DataSource((PIXELS[: len(labels)], labels), model=model, class_map=pairs))
    assert len(dataset.facts.class_names) == model.outputs
    return dataset.y_test.tolist()


@pytest.mark.parametrize(
    ("labels", "model", "expected"),
    [
        (["dog", "tabby_cat", "TABBY", "Bird"], NAMED, [3, 1, 1, 0]),
        ([4, 1], NAMED, [4, 1]),
        ([7, 7], ModelInput(10), [7, 7]),
        (["dog", "cat"], ModelInput(2), [1, 0]),
        (["dog", "cat"], ModelInput(2, (("dog",), ("cat",))), [0, 1]),
        (["dog", "cat"], ModelInput(2, (("LABEL_0",), ("LABEL_1",))), [1, 0]),
    ],
)
def test_classes_are_matched(labels, model, expected):
    assert outputs(labels, model) == expected


def test_imagenets_classes_are_known_by_wordnet_id_and_name():
    pytest.importorskip("timm")
    labels = ["n01440764", "n15075141 toilet tissue", "golden_retriever", "Egyptian cat"]
    assert outputs(labels, ModelInput(1000)) == [0, 999, 207, 285]


@pytest.mark.parametrize(
    ("labels", "model", "class_map", "cause"),
    [
        (["bird", "dogs"], NAMED, None, "no class 'dogs'; the nearest name is 'dog'"),
        (["bird", "crane"], NAMED, None, "'crane' names several"),
        (["a", "b"], ModelInput(5), None, "5 outputs and no names.*--class-map"),
        ([1, 5], ModelInput(5), None, "label 5.*from 0 to 4"),
        (["a", "b"], ModelInput(5), "a=1", "does not say.*'b'"),
        (["a", "b"], ModelInput(5), "a=1,b=5", "the output 5"),
        (["a", "b"], ModelInput(5), "a=1,b=2,a=3", "gives 'a' '1', '3'"),
        (["a", "b"], ModelInput(5), "a=1,b", "a class and an output in each pair"),
        (["a", "b"], ModelInput(5), ["a", "b"], "lists 2 classes, and the model has 5"),
        (["a", "b"], ModelInput(5), {"a": 1.5}, "neither pairs nor a list"),
        (["a", "b"], ModelInput(5), "gone.txt", "gone.txt does not exist"),
    ],
)
def test_doubt_is_refused(labels, model, class_map, cause):
    with pytest.raises(InputError, match=cause):
        outputs(labels, model, class_map)


@pytest.mark.parametrize(
    "class_map",
    ["chat=1, chien = 3", "chat=tabby,chien=dog", {"chat": np.int64(1), "chien": "dog"}],
)
def test_a_map_gives_outputs_or_their_names(class_map):
    assert outputs(["chien", "chat"], NAMED, class_map) == [3, 1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffbird\r\ncat\r\nfox\r\ndog\r\n\r\n"),
        ("a.txt", "0 bird\n1 cat\n2 fox\n3 dog\n"),
        ("a.txt", "n01503061 bird\nn02121620 cat, true cat\nn02118333 fox\nn02084071 dog\n"),
        ("a.txt", "dog = 3\ncat = 1\n"),
        ("a.txt", "3: dog\n1: cat\n"),
        ("a.csv", "Classes\nclass;output\ndog;3\ncat;1\n"),
        ("a.csv", "index,name\n3,dog\n1,cat\n"),
        ("a.json", json.dumps(["bird", "cat", "fox", "dog"])),
        ("a.json", json.dumps({"dog": 3, "cat": "1"})),
        ("a.json", json.dumps({"3": ["n02084071", "dog"], "1": ["n02121620", "cat"]})),
    ],
)
def test_map_files(name, text, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    assert outputs(["dog", "cat"], ModelInput(4), tmp_path / name) == [3, 1]


def test_folders_named_by_number_that_two_conventions_order_differently(read, tmp_path):
    save_folders(tmp_path, make_arrays(classes=11, test=11), [str(n) for n in range(11)])
    with pytest.raises(InputError, match="sorted as text"):
        read(tmp_path / "test", model=ModelInput(11))


def test_fingerprint_follows_the_outputs_and_is_the_datas_own_when_they_agree(read, tmp_path):
    path = save_npz(tmp_path / "a.npz", make_arrays())
    swapped = read_class_map("0=1,1=0,2=2", 3)
    own, same, *others = (
        read(path, **options).facts.fingerprint
        for options in (
            {},
            {"model": ModelInput(3)},
            {"model": ModelInput(3), "class_map": swapped},
            {"model": ModelInput(4), "class_map": swapped},
        )
    )
    assert own == same
    assert len({own, *others}) == 3


def test_a_table_of_three_columns_is_not_taken_for_a_list(tmp_path):
    (tmp_path / "a.csv").write_text("class,output,note\ncat,0,x\ndog,2,y\n")
    with pytest.raises(InputError, match="two columns"):
        outputs(["dog", "cat"], ModelInput(3), tmp_path / "a.csv")
