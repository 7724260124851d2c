"""The same pixels reach a model in the same way, whatever form they are given in."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from bench.data import DataSource, ModelInput, ModelTransform, load
from tests.bench.data.samples import as_image, make_arrays, save_folders, save_npz

SIZE = (6, 10)
CROP = transforms.Compose([transforms.Resize(12), transforms.CenterCrop(SIZE)])
MODEL = ModelInput(3, resizing=ModelTransform("crop", SIZE, CROP), channels=3)


def csv_file(root, arrays):
    files = sorted(save_folders(root, arrays).glob("test/*/*"))
    (root / "list.csv").write_text("".join(f"{file},{file.parent.name}\n" for file in files))
    return str(root / "list.csv")


def tensors(_, arrays):
    return torch.from_numpy(arrays["x_test"]) / 255, torch.from_numpy(arrays["y_test"])


FORMS = {
    "folders": lambda root, arrays: str(save_folders(root, arrays)),
    "BMP": lambda root, arrays: str(save_folders(root, arrays, suffix=".bmp") / "test"),
    "CSV": csv_file,
    "npz": lambda root, arrays: str(save_npz(root / "a.npz", arrays)),
    "ImageFolder": lambda root, arrays: ImageFolder(save_folders(root, arrays) / "test"),
    "pictures": lambda _, arrays: (list(map(as_image, arrays["x_test"])), arrays["y_test"]),
    "tensors": tensors,
    "TensorDataset": lambda root, arrays: TensorDataset(*tensors(root, arrays)),
}


def pixels(dataset, **options):
    x = load(DataSource(dataset, model=MODEL, **options)).x_test
    return x if x.dtype == np.uint8 else np.rint(x * 255)


def cropped(image):
    return np.asarray(CROP(as_image(image).convert("RGB"))).transpose(2, 0, 1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [SIZE, SIZE[::-1], (15, 20)])
def test_only_images_of_another_size_are_transformed(form, channels, size, tmp_path):
    arrays = make_arrays((channels, *size), train=3)
    x = arrays["x_test"]
    expected = x.repeat(3 // channels, axis=1) if size == SIZE else list(map(cropped, x))
    np.testing.assert_array_equal(pixels(FORMS[form](tmp_path, arrays)), expected)


def test_among_mixed_sizes_each_image_is_treated_alone(tmp_path):
    x = [make_arrays((3, *size))["x_test"][0] for size in (SIZE, (15, 20), SIZE)]
    folder = save_folders(tmp_path, {"x_test": x, "y_test": range(3), "y_train": []}) / "test"
    for given in str(folder), ImageFolder(folder), ImageFolder(folder, transforms.ToTensor()):
        np.testing.assert_array_equal(pixels(given), [x[0], cropped(x[1]), x[2]])


@pytest.mark.parametrize("form", ["folders", "npz", "pictures"])
def test_resize_flag_crops_them_all_the_same(form, tmp_path):
    arrays = make_arrays((3, *SIZE), train=3)
    found = pixels(FORMS[form](tmp_path, arrays), resize=12, image_size=SIZE)
    np.testing.assert_array_equal(found, list(map(cropped, arrays["x_test"])))
