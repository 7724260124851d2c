"""The labels that a torch dataset yields are the labels, as in a plain loop."""

import pytest
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

from bench.data import DataSource, ModelInput, load, read_class_map
from bench.errors import InputError
from tests.bench.data.samples import make_arrays, save_folders


def image_folder(root, names, labels=None, **options):
    """An ImageFolder, with its own numbering unless `labels` gives each name's."""
    names = list(map(str, names))
    arrays = make_arrays(classes=len(names), train=0, test=2 * len(names))

    class Renumbered(ImageFolder):
        def find_classes(self, _):
            return sorted(names), dict(zip(names, labels, strict=True))

    kind = Renumbered if labels else ImageFolder
    return kind(save_folders(root, arrays, names) / "test", **options)


def named(*names):
    return ModelInput(len(names), tuple((name,) for name in names))


def scored_labels(dataset, model, class_map=None):
    pairs = read_class_map(class_map, model.outputs) if class_map else ()
    return load(DataSource(dataset, model=model, class_map=pairs)).y_test.tolist()


def yielded(dataset):
    return [dataset[index][1] for index in range(len(dataset))]


@pytest.mark.parametrize(
    ("names", "labels", "model"),
    [
        (range(1, 11), None, ModelInput(10)),
        (range(12), None, ModelInput(12)),
        (range(1, 4), None, named("a", "b", "c")),
        (range(3), None, ModelInput(10)),
        ([3, 8], None, ModelInput(2)),
        ([3, 8], [3, 8], ModelInput(10)),
        ([3, 8], [8, 3], ModelInput(10)),
        (range(12), range(12), ModelInput(1000)),
        ("abc", [2, 0, 1], ModelInput(3)),
        ("abc", [2, 0, 1], ModelInput(5)),
        ("abc", [1, 2, 3], ModelInput(4)),
        ("abc", [0, 1, 0], ModelInput(2)),
        ("ab", [2, 0], named("x", "y", "z")),
        (["tiger", "lion"], [7, 500], ModelInput(1000)),
    ],
)
def test_image_folders_however_numbered(names, labels, model, tmp_path):
    dataset = image_folder(tmp_path, names, labels)
    assert scored_labels(dataset, model) == yielded(dataset)


def reversed_by_transform(dataset):
    dataset.target_transform = lambda label: 2 - label
    return dataset


def reversed_in_samples(dataset):
    dataset.samples = [(path, 2 - label) for path, label in dataset.samples]
    return dataset


@pytest.mark.parametrize("model", [ModelInput(3), named("a", "b", "c")])
@pytest.mark.parametrize(
    "change",
    [
        reversed_by_transform,
        reversed_in_samples,
        lambda dataset: Subset(reversed_in_samples(dataset), [5, 0, 1]),
        lambda dataset: ConcatDataset([dataset, dataset]),
    ],
)
def test_labels_that_were_changed_after_listing(change, model, tmp_path):
    dataset = change(image_folder(tmp_path, "abc"))
    assert scored_labels(dataset, model) == yielded(dataset)


def test_a_subset_may_leave_out_classes_that_the_model_lacks(tmp_path):
    dataset = Subset(image_folder(tmp_path, "abc"), range(4))
    assert scored_labels(dataset, ModelInput(2)) == [0, 0, 1, 1]


def test_names_follow_class_to_idx_to_a_model_that_has_them(tmp_path):
    dataset = image_folder(tmp_path, ["cat", "dog"], [1, 0])  # It lists the cats first.
    assert scored_labels(dataset, named("fox", "dog", "cat")) == [2, 2, 1, 1]
    assert scored_labels(dataset, ModelInput(9), "cat=7,dog=4") == [7, 7, 4, 4]


@pytest.mark.parametrize(
    ("names", "labels", "model", "cause"),
    [
        ([3, 8], None, ModelInput(10), "numbers its 2 classes from 0 in sorted order"),
        (["cats", "dogs"], None, named("dog", "cat"), "classes are 'dog', 'cat'"),
        ("abc", [1, 2, 3], ModelInput(3), "has the label 3"),
    ],
)
def test_labels_that_may_not_be_the_models_need_a_map(names, labels, model, cause, tmp_path):
    with pytest.raises(InputError, match=f"{cause}.*--class-map"):
        scored_labels(image_folder(tmp_path, names, labels), model)


def test_bare_labels_for_a_model_whose_names_are_numbers():
    model, x = named("1", "2", "3"), make_arrays()["x_test"]
    assert scored_labels(list(zip(x, [0, 1, 2], strict=False)), model) == [0, 1, 2]
    assert scored_labels(list(zip(x, [1, 2, 3], strict=False)), model) == [0, 1, 2]
    with pytest.raises(InputError, match="may be the model's outputs, or the names"):
        scored_labels(list(zip(x, [1, 2, 1], strict=False)), model)
