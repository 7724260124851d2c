import os
import shutil
import struct
import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from torchvision.datasets import ImageFolder

from bench.data import choose_images
from bench.errors import InputError
from tests.bench.data.samples import as_image, assert_holds, make_arrays, save_folders, save_npz


@pytest.fixture
def root(tmp_path):
    return tmp_path / "mes photos d'été v1.2"


@pytest.fixture
def arrays(root):
    arrays = make_arrays()
    save_folders(root, arrays)
    return arrays


def translucent(image):
    image.putalpha(128)
    return image


def palette(image):
    colours = np.asarray(image).reshape(-1, 3)
    image = Image.frombytes("P", image.size, bytes(range(len(colours))))
    image.putpalette(colours.tobytes())
    image.info["transparency"] = bytes([0, 128])
    return image


def sixteen_bits(image):
    return Image.fromarray(np.asarray(image).astype(np.uint16) * 257)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("channels", "form"),
    [
        (3, {}),
        (3, {"test": "val"}),
        (3, {"test": "Test"}),
        (3, {"suffix": ".PNG"}),
        (3, {"suffix": ".bmp"}),
        (3, {"suffix": ".TIFF"}),
        (3, {"classes": ["chat noir", "zèbre", "élan"]}),
        (3, {"change": translucent}),
        (3, {"change": palette}),
        (1, {}),
        (1, {"change": translucent}),
        (1, {"change": sixteen_bits}),
        (1, {"change": sixteen_bits, "suffix": ".pgm"}),
        (1, {"change": sixteen_bits, "suffix": ".tif"}),
    ],
)
def test_ordinary_forms_match_the_npz(channels, form, read, root, tmp_path):
    arrays = make_arrays((channels, 6, 10))
    dataset = read(save_folders(root, arrays, **form))
    assert_holds(dataset, arrays)
    assert dataset.facts.name == root.name
    assert dataset.facts.class_names == tuple(form.get("classes", "abc"))
    assert dataset.facts.fingerprint == read(save_npz(tmp_path / "a.npz", arrays)).facts.fingerprint


def test_jpegs_and_class_order_agree_with_torchvision(read, root):
    save_folders(root, make_arrays(classes=4), classes=["9", "10", "a", "B"], suffix=".JPG")
    Image.new("L", (10, 6), 7).save(root / "train/10/000 grey.jpeg")
    dataset, reference = read(root), ImageFolder(root / "train")
    assert list(dataset.facts.class_names) == reference.classes
    assert dataset.y_train.tolist() == reference.targets
    expected = [np.asarray(image).transpose(2, 0, 1) for image, _ in reference]
    np.testing.assert_array_equal(dataset.x_train, expected)


def test_clutter_is_passed_over(arrays, read, root):
    for name in (
        *(".DS_Store", "train/.DS_Store", "train/a/.DS_Store", "train/a/._000.png"),
        *("test/b/Thumbs.db", "train/notes.txt", "train/__MACOSX/a/x.png"),
        *("train/.ipynb_checkpoints/x.png", "train/a/.ipynb_checkpoints/x.png"),
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"\0\0\0\1Bud1")
    assert_holds(read(root), arrays)


def test_class_spelt_differently_in_the_two_splits(arrays, read, root):
    (root / "train/c").rename(root / "train/zèbre")
    (root / "test/c").rename(root / "test" / unicodedata.normalize("NFD", "zèbre"))
    (root / "test/a").rename(root / "test/A")
    assert_holds(read(root), arrays)


def test_names_that_are_not_utf8_can_be_saved(arrays, read, root):
    for split in ("train", "test"):
        (root / split / "c").rename(root / split / os.fsdecode(b"caf\xe9"))
    dataset = read(root.rename(root.with_name(os.fsdecode(b"\xe9t\xe9"))))
    assert_holds(dataset, arrays)
    assert (dataset.facts.name, dataset.facts.class_names[2]) == (r"\xe9t\xe9", r"caf\xe9")


def test_links_that_make_no_loop_among_the_images_are_followed(arrays, read, root, tmp_path):
    (root / "test/c").symlink_to((root / "test/c").rename(tmp_path / "elsewhere"))
    (root / "latest").symlink_to(".")
    assert_holds(read(root), arrays)


def test_unlabelled_test_folder_gives_way_to_val(arrays, read, root):
    (root / "test").rename(root / "val")
    shutil.copytree(root / "val/a", root / "test")
    assert_holds(read(root), arrays)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp"])
def test_photos_are_turned_upright_as_pillow_does_it(suffix, read, root):
    (root / "a").mkdir(parents=True)
    exif, expected = Image.Exif(), []
    for orientation in range(1, 9):
        exif[ExifTags.Base.Orientation] = orientation
        path = root / f"a/{orientation}{suffix}"
        as_image(make_arrays((3, 8, 8))["x_test"][0]).save(path, exif=exif)
        with Image.open(path) as image:
            expected.append(np.asarray(ImageOps.exif_transpose(image)).transpose(2, 0, 1))
    np.testing.assert_array_equal(read(root).x_test, expected)


def sideways_exif(tag, kind, value):
    entries = sorted([(ExifTags.Base.Orientation, 3, 1, b"\6"), (tag, kind, len(value), value)])
    packed = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0\2\0" + packed + bytes(4)


@pytest.mark.parametrize(
    ("exif", "sideways"),
    [
        (sideways_exif(ExifTags.Base.XResolution, 2, b"72\0"), True),
        (sideways_exif(ExifTags.Base.ResolutionUnit, 2, b"in\0"), True),
        (b"Exif\0\0not a TIFF header", False),
    ],
)
def test_mistyped_exif_does_not_stop_a_photo(exif, sideways, arrays, read, root):
    with Image.open(path := root / "train/a/000.png") as image:
        (image.transpose(Image.Transpose.ROTATE_90) if sideways else image).save(path, exif=exif)
    assert_holds(read(root), arrays)


def test_folders_are_attacked_on_a_stratified_sample(arrays, read, root):
    labels = read(root).y_test
    chosen, rule = choose_images(labels, 3)
    assert (sorted(labels[chosen]), rule) == ([0, 1, 2], "stratified")


def test_mixed_sizes_need_a_size(arrays, read, root):
    Image.new("RGB", (30, 20), (1, 2, 3)).save(root / "test/c/big.png")
    with pytest.raises(InputError, match=r"mixed sizes.* 6×10 .*big.png is 20×30.*--image-size"):
        read(root)
    dataset = read(root, image_size=(6, 10))
    np.testing.assert_array_equal(dataset.x_train, arrays["x_train"])
    assert (dataset.x_test[-1].T == (1, 2, 3)).all()


def test_resizing_is_the_same_for_folders_and_npz(arrays, read, root, tmp_path):
    folders = read(root, image_size=(9, 5)).facts
    npz = read(save_npz(tmp_path / "a.npz", arrays), image_size=(9, 5)).facts
    assert (folders.shape, folders.fingerprint) == ((3, 9, 5), npz.fingerprint)


def test_edited_image_is_read_again(arrays, read, root):
    assert read(root).x_train[0].any()
    Image.new("RGB", (10, 6)).save(root / "train/a/000.png")
    assert not read(root).x_train[0].any()


def cut(path):
    path.write_bytes(path.read_bytes()[:100])


REFUSED = {
    "absent from training: 'd'": lambda root: (root / "test/c").rename(root / "test/d"),
    "no test/ folder": lambda root: shutil.rmtree(root / "test"),
    "test split is empty": lambda root: [file.unlink() for file in root.glob("test/*/*")],
    "training split is empty": lambda root: [shutil.rmtree(c) for c in root.glob("train/*")],
    "class folder .*d is empty": lambda root: (root / "train/d").mkdir(),
    "000.png has no class": lambda root: shutil.move(root / "train/a/000.png", root / "train"),
    "001.png is truncated": lambda root: cut(root / "train/a/001.png"),
    "x.jpg is damaged": lambda root: (root / "test/a/x.jpg").write_text("<html>Not found"),
    "x.HEIC .* none of these": lambda root: (root / "test/a/x.HEIC").write_text("ftypheic"),
    "x.tif is a stack": lambda root: Image.new("L", (10, 6)).save(
        root / "test/a/x.tif", save_all=True, append_images=[Image.new("L", (10, 6))]
    ),
    "x.tif is unclear": lambda root: Image.new("F", (10, 6)).save(root / "test/a/x.tif"),
    "Cannot read.*x.png": lambda root: (root / "test/a/x.png").symlink_to(root / "gone"),
    "Cannot read.*d: it is a link": lambda root: (root / "test/d").symlink_to(root / "unmounted"),
    "again is a link back .* loop": lambda root: (root / "test/a/again").symlink_to(
        root / "test/a"
    ),
    "up is a link back .* loop": lambda root: (root / "train/a/up").symlink_to(root),
    "all but black": lambda root: [
        Image.new("L", (10, 6), 15).save(f) for f in root.glob("test/*/*")
    ],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_unusable_folders_name_the_cause(cause, arrays, read, root):
    REFUSED[cause](root)
    with pytest.raises(InputError, match=cause):
        read(root)


def test_size_limit_is_checked_before_decoding(read, root):
    save_folders(root, make_arrays(train=200))
    first = root / "train/a/000.png"
    first.write_bytes(b"P6 9000 9000 255 ")  # a header, with no pixels to decode
    with pytest.raises(InputError, match=r"46\.6 GiB once decoded, and the limit is 32 GiB"):
        read(root)
    first.write_bytes(b"P6 90000 90000 255 ")
    with pytest.raises(InputError, match="too large"):
        read(root)
