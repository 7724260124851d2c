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
        ("a.csv", "Output,note,Class\n3,x,dog\n1,,cat\n"),
        ("a.csv", "index,name\n3,dog\n1,cat\n"),
        ("a.json", json.dumps(["bird", "cat", "fox", "dog"])),
        ("a.json", json.dumps({"dog": 3, "cat": "1"})),
        ("a.json", json.dumps({"3": ["n02084071", "dog"], "1": ["n02121620", "cat"]})),
    ],
)
def test_map_files(name, text, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    assert outputs(["dog", "cat"], ModelInput(4), tmp_path / name) == [3, 1]


def numbered_folders(root, numbers):
    classes = len(numbers)
    arrays = make_arrays(classes=classes, train=classes, test=classes)
    return save_folders(root, arrays, list(map(str, numbers)))


@pytest.mark.parametrize("part", ["", "test"])
@pytest.mark.parametrize(
    ("numbers", "model", "expected"),
    [
        ([1, 2, 3], ModelInput(3), [0, 1, 2]),
        ([1, 2, 3], ModelInput(3, (("a",), ("b",), ("c",))), [0, 1, 2]),
        ([f"{n:02}" for n in range(1, 11)], ModelInput(10), list(range(10))),
        ([3, 8], ModelInput(2), [0, 1]),
        ([3, 8], ModelInput(10), [3, 8]),
        (range(11), ModelInput(11, tuple((str(n),) for n in range(11))), [0, 1, 10, *range(2, 10)]),
    ],
)
def test_folders_named_by_number(part, numbers, model, expected, read, tmp_path):
    assert read(numbered_folders(tmp_path, numbers) / part, model=model).y_test.tolist() == expected


@pytest.mark.parametrize("part", ["", "test"])
@pytest.mark.parametrize("numbers", [range(11), range(1, 11), [3, 12]])
def test_folders_that_sort_differently_as_text_need_a_map(part, numbers, read, tmp_path):
    folder, model = numbered_folders(tmp_path / "data", numbers) / part, ModelInput(len(numbers))
    with pytest.raises(InputError, match=r"numeric order.*sorted as text.*--class-map"):
        read(folder, model=model)
    (tmp_path / "order.txt").write_text("".join(f"{n}\n" for n in numbers))
    class_map = read_class_map(tmp_path / "order.txt", model.outputs)
    expected = [list(numbers).index(n) for n in sorted(numbers, key=str)]
    assert read(folder, model=model, class_map=class_map).y_test.tolist() == expected


def test_a_whole_dataset_is_not_taken_for_a_larger_models_first_outputs(read):
    with pytest.raises(InputError, match="1,000 outputs and no names"):
        read("digits", model=ModelInput(1000))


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


def test_titles_say_which_column_of_numbers_is_the_output(tmp_path):
    (tmp_path / "a.csv").write_text("output,class\n1,0\n2,1\n0,2\n")
    assert outputs([0, 1, 2], ModelInput(3), tmp_path / "a.csv") == [1, 2, 0]


@pytest.mark.parametrize("text", ["name,id,note\n0,0,x\n1,2,y\n", "model,data\n1,0\n0,1\n"])
def test_a_table_whose_columns_are_unclear_is_refused(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match="two columns titled 'class' and 'output'"):
        outputs([0, 1], ModelInput(3), tmp_path / "a.csv")
