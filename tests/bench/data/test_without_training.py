"""Data that has no training split: folders, .npz and CSV files, tensors and torch datasets."""

import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from bench.data import DataSource, ModelInput, images, load, pin
from bench.errors import BenchError, InputError
from tests.bench.data.samples import as_image, make_arrays, save_folders, save_npz

ARRAYS = make_arrays()
X, Y = ARRAYS["x_test"], ARRAYS["y_test"]
ROWS = [(f"test/{'abc'[label]}/{index:03}.png", "abc"[label]) for index, label in enumerate(Y)]


@pytest.fixture
def root(tmp_path):
    return save_folders(tmp_path / "pets", ARRAYS)


def assert_holds_test_images(dataset, pixels=X, names="abc"):
    np.testing.assert_array_equal(dataset.x_test, pixels, strict=True)
    np.testing.assert_array_equal(dataset.y_test, Y, strict=True)
    assert (dataset.facts.train_images, dataset.facts.class_names) == (0, tuple(names))


def test_folder_of_class_folders_with_or_without_a_test_folder(read, root):
    assert_holds_test_images(read(root / "test"))
    shutil.rmtree(root / "train")
    assert_holds_test_images(read(root))


def test_a_class_may_be_called_train(read, root):
    (root / "test/c").rename(root / "test/train")
    assert_holds_test_images(read(root / "test"), names=["a", "b", "train"])


@pytest.mark.parametrize("keys", ["x_test y_test", "X_val y_val", "images labels", "x y"])
def test_npz(keys, read, tmp_path):
    np.savez(tmp_path / "a.npz", **dict(zip(keys.split(), (X, Y), strict=True)))
    assert_holds_test_images(read(tmp_path / "a.npz"), names="012")


def test_images_never_take_another_splits_labels(read, tmp_path):
    arrays = ARRAYS | {"x_val": X[::-1], "y_val": Y[::-1]}
    del arrays["y_test"]
    with pytest.raises(InputError, match="has x_test and no y_test"):
        read(save_npz(tmp_path / "a.npz", arrays))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{path},{label}\n"),
        ("path,label\n", "{path},{label}\n"),
        ("\ufeffBild;Tier;;\r\n", "{windows};{label};;\r\n"),
        ("My photos\n\nLabel\tFile\n", " {label}\t./{path}\n\n"),
        (",file,class\n", '7,"{path}", "{label}"\n'),
        ("id,path,width,Label,split\n", "7,{root}/{path},10,{label},Test\n"),
        ("", "{path} {label}\n"),
        ("file|animal|part\n", "{path}|{label}|Test\n"),
        ("", "{path},{label},test\n"),
        ("path,label,tags\n", "{path},{label},old;blurred;x\n"),
        ("# Exported today, by me\npath,label\n", "{path},{label}\n# checked, twice\n"),
    ],
)
def test_csv_forms(header, row, read, root):
    lines = [
        row.format(path=path, windows=path.replace("/", "\\"), label=label, root=root)
        for path, label in ROWS
    ]
    (root / "list.csv").write_text(header + "".join(lines), newline="")
    assert_holds_test_images(read(root / "list.csv"))


def test_csv_labels_that_are_numbers_are_sorted_as_numbers(read, root):
    numbers = {"a": "2", "b": "10.0", "c": "011"}
    (root / "list.csv").write_text("".join(f"{path},{numbers[name]}\n" for path, name in ROWS))
    assert_holds_test_images(read(root / "list.csv"), names=["2", "10", "11"])


def test_csv_with_splits_is_the_same_data_as_its_folders(read, root):
    files = [file.relative_to(root) for file in sorted(root.glob("*/*/*"))]
    rows = [f"{file},{file.parts[1]},{file.parts[0]}" for file in files]
    rows[0] += "ing"  # which is the same split as train
    (root / "list.csv").write_text("\n".join(["path,label,split", *rows]))
    assert read(root / "list.csv").facts.fingerprint == read(root).facts.fingerprint


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no row of an image's path"),
        ("id,label\n000,a\n", "needs its suffix"),
        ("{0},a\ntest/a/gone.png,a\n", "line 2: there is no .*gone.png"),
        ("{0},a\n{1},\n", "line 2: .* has no label"),
        ("{0},a\n,b\n", "line 2: '' is not the path"),
        ("{0},a\n{0},b\n", "line 2: .* is also on line 1"),
        ("{0},a\n{1},tabby, cat\n", "line 2 has over 2 cells"),
        ("{0},1\n{1},2\n{2},?\n", "'\\?' is not a whole number"),
        ("{0},a\n{1},b\n{2},#N/A\n", "line 3: .* has no label"),
        ("path,label,split\n{0},a,dev\n{1},a,test\n", "line 2: the split is 'dev'"),
        ("path,label,fold\n{0},a,dev\n{1},a,test\n", "line 2: the split is 'dev'"),
        ("path,kind,breed\n{0},a,b\n", "which column holds the labels"),
        ("path,label,split\n{0},a,test\n{1},a,dev\n", "line 3: the split is 'dev'"),
        ('path,label,note\n{0},a,"blurred\n{1},b,\n', "check the quotes after line 1"),
        ('{0},"a\n{1},b"\n', "control character"),
        ("{0},caf\xe9\n", "not UTF-8"),
    ],
)
def test_unusable_csv_names_the_cause(text, cause, read, root):
    (root / "list.csv").write_text(text.format(*dict(ROWS)), encoding="latin-1")
    with pytest.raises(InputError, match=f"list.csv.*{cause}"):
        read(root / "list.csv")


class Stream(IterableDataset):
    def __iter__(self):
        return zip(torch.from_numpy(X), Y.tolist(), strict=True)


def tensors():
    return torch.from_numpy(X), torch.from_numpy(Y)


IN_PYTHON = {
    "tensors": tensors,
    "channels last and a list": lambda: [X.transpose(0, 2, 3, 1), Y.tolist()],
    "one-hot": lambda: (X, torch.eye(3)[Y]),
    "pictures": lambda: ([as_image(x) for x in X], Y),
    "TensorDataset": lambda: TensorDataset(*tensors()),
    "shuffling DataLoader": lambda: DataLoader(TensorDataset(*tensors()), 4, shuffle=True),
    "IterableDataset": Stream,
    "dicts": lambda: [{"image": as_image(x), "label": y} for x, y in zip(X, Y, strict=True)],
}


@pytest.mark.parametrize("form", IN_PYTHON)
def test_data_given_in_python(form):
    source = pin(DataSource(IN_PYTHON[form]()))
    assert_holds_test_images(load(pickle.loads(pickle.dumps(source))), names="012")


def test_floats_are_not_rounded_and_later_writes_do_not_reach_them():
    pixels = torch.rand(X.shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    expected, source = pixels.detach().numpy().copy(), pin(DataSource((pixels, Y)))
    pixels.detach().zero_()
    assert_holds_test_images(load(source), expected, "012")


def test_image_folder_dataset_keeps_its_class_names(root):
    folder = ImageFolder(root / "test", transforms.PILToTensor())
    assert_holds_test_images(load(DataSource(Subset(folder, range(6)))))
    folder.target_transform = lambda label: label + 5
    assert_holds_test_images(load(DataSource(folder)), names="567")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((X, Y[1:]), "5 labels for 6 images"),
        (((X / 255 - 0.5) / 0.2, Y), "normalised"),
        ((X / 255 / 255, Y), "all but black"),
        ((X[:0], Y[:0]), "empty"),
        (TensorDataset(torch.from_numpy(X)), "not \\(image, label\\)"),
        ([(X[0], 0), (X[1, :, :5], 1), (X[2], 1)], "mixed sizes"),
        ((["a.png", "b.png"], [0, 1]), "is \\(str, str\\), not"),
        (iter([(X, Y)]), "ndarray of shape \\(6, 3, 6, 10\\)"),
        (DataLoader(TensorDataset(*tensors()), collate_fn=list), "collate_fn"),
        ({"x": X, "y": Y}, "cannot be a dict"),
        (DataLoader(TensorDataset(*tensors()), sampler=[0, 1]), "Give a Subset"),
    ],
)
def test_unusable_objects_name_the_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        load(DataSource(given))


def test_few_items_of_a_long_sorted_dataset_are_read_and_they_cover_its_classes():
    asked = []

    class Sorted:
        def __len__(self):
            return 50_000

        def __getitem__(self, index):
            asked.append(index)
            return X[0], index // 5000

    attacked = load(DataSource(Sorted(), images=100)).attacked(100)
    assert len(asked) < 200
    np.testing.assert_array_equal(attacked.labels, attacked.indices // 5000)
    assert np.bincount(attacked.labels, minlength=10).min() >= 5


def test_only_attacked_files_are_decoded_and_fewer_are_the_same_data(read, tmp_path, monkeypatch):
    arrays = make_arrays(test=300)
    folder = save_folders(tmp_path, arrays) / "test"
    decoded, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *args: decoded.append(args) or decode(*args))
    few = read(folder, images=70)
    assert (len(decoded), few.facts.test_images) == (70, 300)
    attacked = few.attacked(30)
    np.testing.assert_array_equal(attacked.pixels, arrays["x_test"][attacked.indices])
    np.testing.assert_array_equal(attacked.labels, arrays["y_test"][attacked.indices])
    many = read(folder, images=200)
    assert many.facts.fingerprint == few.facts.fingerprint
    np.testing.assert_array_equal(many.attacked(30).indices, attacked.indices)


@pytest.mark.parametrize("size", [(37, 50), (51, 36), (20, 20)])
def test_resize_then_crop_is_torchvisions(size, read, tmp_path):
    arrays = make_arrays((3, *size))
    reference = transforms.Compose(
        [
            transforms.Resize(29),
            transforms.CenterCrop(24),
            transforms.PILToTensor(),
        ]
    )
    expected = np.stack([reference(as_image(x)) for x in arrays["x_test"]])
    options = {"resize": 29, "image_size": (24, 24)}
    for path in save_folders(tmp_path / "a", arrays), save_npz(tmp_path / "a.npz", arrays):
        np.testing.assert_array_equal(read(path, **options).x_test, expected)


def test_grey_images_are_repeated_for_a_colour_model():
    dataset = load(DataSource((X[:, :1], Y), model=ModelInput(3, channels=3)))
    assert_holds_test_images(dataset, X[:, [0, 0, 0]], "012")


@pytest.mark.parametrize("part", ["", "test"])
def test_pinned_data_is_walked_once_and_is_never_other_data(part, read, root, monkeypatch):
    source = pin(DataSource(str(root / part)))
    Image.new("RGB", (10, 6), "white").save(root / "test/a/000.png")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", None)
        np.testing.assert_array_equal(load(source).x_test, X)
    read("digits")  # which takes its place in memory
    with pytest.raises(BenchError, match="changed while the run was under way"):
        load(source)
