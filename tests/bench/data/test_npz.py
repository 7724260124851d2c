import pickle
import tracemalloc

import numpy as np
import pytest

from bench.data import images
from bench.errors import InputError
from tests.bench.data.samples import assert_holds, make_arrays, save_npz


def last(x):
    return x.transpose(0, 2, 3, 1)


def with_one(value):
    def change(array):
        array = array / array.max()
        array.flat[-1] = value
        return array

    return change


class Trap:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mes données" / "été 2024.npz"


PIXEL_FORMS = {
    "channels first": np.asarray,
    "channels last": last,
    "Fortran order": np.asfortranarray,
    "float64": lambda x: x / 255,
    "float32 channels last": lambda x: last(x).astype(np.float32) / 255,
    "float16": lambda x: (x / 255).astype(np.float16),
    "floats a little past 1": lambda x: x / 255 + 1e-6,
    "bytes as floats": lambda x: x.astype(np.float32),
    "int64": lambda x: x.astype(np.int64),
    "big-endian": lambda x: x.astype(">i2"),
    "opaque RGBA": lambda x: last(np.insert(x, 3, 255, axis=1)),
}
LABEL_FORMS = {
    "column": (lambda y: y[:, None], "012"),
    "row": (lambda y: y[None], "012"),
    "from one": (lambda y: y + 1, "123"),
    "negative": (lambda y: y - 1, ["-1", "0", "1"]),
    "gaps": (lambda y: y * 5 + 2, ["2", "7", "12"]),
    "uint8": (lambda y: y.astype(np.uint8), "012"),
    "floats": (lambda y: y.astype(np.float32), "012"),
    "one-hot": (lambda y: np.eye(3)[y], "012"),
    "names": (lambda y: np.array(["a", "b", "é"])[y], "abé"),
    "encoded names": (lambda y: np.array([b"a", b"b", "é".encode()])[y], "abé"),
}
REFUSED = {
    "normalised": ("x_train", lambda x: (x / 255 - 0.5) / 0.25, "x_train runs from -2.*normalised"),
    "NaN": ("x_test", with_one(np.nan), "x_test contains NaN"),
    "infinity": ("x_train", with_one(np.inf), "infinity"),
    "floats to 16": ("x_train", lambda x: np.rint(x / 16), "0 to 16.*unclear"),
    "16 bits": ("x_train", lambda x: x.astype(np.uint16) * 257, "65535.*unclear"),
    "cast without scaling": ("x_train", lambda x: (x / 255).astype(np.uint8), "0 and 1"),
    "divided twice": ("x_test", lambda x: x / 255 / 255, "all but black"),
    "integers to 16": ("x_train", lambda x: x // 16, "all but black"),
    "complex": ("x_train", lambda x: x * 1j, "complex"),
    "flattened": ("x_train", lambda x: x.reshape(12, -1), "flattened"),
    "unclear axes": ("x_train", lambda x: x[..., :3], "first or last"),
    "mixed sizes": ("x_test", lambda x: x[..., :8], "mixed sizes.*--image-size"),
    "empty test split": ("x_test", lambda x: x[:0], "x_test is empty"),
    "empty training split": ("x_train", lambda x: x[:0], "x_train is empty"),
    "too few labels": ("y_train", lambda y: y[1:], "11 labels for 12 images"),
    "new test class": ("y_test", lambda y: y + 1, "absent from training: '3'"),
    "one class": ("y_train", lambda y: y * 0, "one class"),
    "NaN label": ("y_train", with_one(np.nan), "y_train contains NaN"),
    "fractional labels": ("y_train", lambda y: y / 2, "0.5.*whole numbers"),
    "soft labels": ("y_train", lambda y: np.eye(3)[y] * 0.7 + 0.1, "one class per image"),
    "names in one split": ("y_test", lambda y: y.astype(str), "numbers.*names"),
}


@pytest.mark.parametrize("form", PIXEL_FORMS)
def test_pixel_forms(form, read, path):
    arrays = make_arrays()
    dataset = read(save_npz(path, arrays, images=PIXEL_FORMS[form]))
    assert_holds(dataset, arrays)
    assert (dataset.facts.name, dataset.facts.shape) == ("été 2024", (3, 6, 10))


@pytest.mark.parametrize("form", [np.asarray, last, np.squeeze])
def test_grey_with_or_without_a_channel_axis(form, read, path):
    arrays = make_arrays((1, 6, 10))
    assert_holds(read(save_npz(path, arrays, images=form)), arrays)


@pytest.mark.parametrize("shape", [(1, 4, 4), (2, 5, 7), (4, 8, 8), (6, 8, 8), (3, 4, 9)])
@pytest.mark.parametrize("form", [np.asarray, last])
def test_channel_axis_is_found(shape, form, read, path):
    arrays = make_arrays(shape)
    assert_holds(read(save_npz(path, arrays, images=form)), arrays)


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_label_forms(form, read, path):
    arrays, (change, class_names) = make_arrays(), LABEL_FORMS[form]
    dataset = read(save_npz(path, arrays, labels=change))
    assert_holds(dataset, arrays)
    assert dataset.facts.class_names == tuple(class_names)


def test_black_and_white_images_of_two_classes(read, path):
    arrays = make_arrays(classes=2)
    dataset = read(save_npz(path, arrays, images=lambda x: x > 99, labels=lambda y: y == 1))
    np.testing.assert_array_equal(dataset.x_test, (arrays["x_test"] > 99) * 255)
    np.testing.assert_array_equal(dataset.y_test, arrays["y_test"])


def test_test_split_may_lack_classes(read, path):
    arrays = make_arrays() | {"y_test": np.full(6, 2)}
    assert_holds(read(save_npz(path, arrays, labels=lambda y: y + 1)), arrays)


def test_compressed_file_with_other_spellings(read, tmp_path):
    arrays = make_arrays()
    keys = ["X_train", "Y_train", "X_val", "y_val"]
    with (tmp_path / "PETS.NPZ").open("wb") as file:
        np.savez_compressed(file, notes=[{}], **dict(zip(keys, arrays.values(), strict=True)))
    assert_holds(read(tmp_path / "PETS.NPZ"), arrays)


@pytest.mark.parametrize("case", REFUSED)
def test_unusable_arrays_name_the_cause(case, read, path):
    arrays, (key, change, cause) = make_arrays(), REFUSED[case]
    arrays[key] = change(arrays[key])
    with pytest.raises(InputError, match=f"été 2024.npz.*{cause}"):
        read(save_npz(path, arrays))


def test_missing_key_lists_what_is_there(read, tmp_path):
    np.savez(tmp_path / "a.npz", photos=[1], tags=[1])
    with pytest.raises(InputError, match=r"no x_test.*holds: photos, tags"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "change",
    [
        lambda content: content[:-100],
        lambda content: content[:1000] + b"xxxx" + content[1004:],
        lambda content: content.replace(b"PK\1\2-\3-", b"PK\1\2-\3\xff"),
        lambda _: b"",
        lambda _: b"\n<!DOCTYPE html><p>Quota exceeded",
    ],
)
def test_unreadable_files_are_refused(change, read, path):
    path.write_bytes(change(save_npz(path, make_arrays()).read_bytes()))
    with pytest.raises(InputError, match=r"2024\.npz is damaged, or is not an \.npz"):
        read(path)


def test_pickles_are_never_loaded(read, path, tmp_path):
    trap = Trap(tmp_path / "sprung")
    with pytest.raises(InputError, match=r"Object arrays.*never loaded"):
        read(save_npz(path, make_arrays() | {"y_test": np.array([trap] * 6)}))
    path.write_bytes(pickle.dumps(trap))
    with pytest.raises(InputError, match="never loaded"):
        read(path)
    assert not trap.path.exists()


@pytest.mark.parametrize(("side", "size"), [(1000, None), (8, (1000, 1000))])
def test_data_past_the_limit_is_refused_before_allocating(side, size, read, path, monkeypatch):
    path.parent.mkdir()
    np.savez_compressed(path, **make_arrays() | {"x_train": np.zeros((12, 3, side, side), "u1")})
    monkeypatch.setattr(images, "MAX_BYTES", 10**7)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="once decoded, and the limit is"):
            read(path, image_size=size)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_too_many_classes(read, path):
    arrays = make_arrays((1, 5, 5), classes=10_001, train=10_001)
    with pytest.raises(InputError, match="10,001 classes, and the limit is 10,000"):
        read(save_npz(path, arrays))
