"""`timm:` and `hf:` models get their own preprocessing, as their libraries give it."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import bench
from bench.models.hubs import find_pretrained
from tests.bench.models.support import Calling, by_hand, counts, digits, evaluate

timm = pytest.importorskip("timm", reason="needs the timm extra")
NAMES = ["zebra", "cat", "dog", "ant"]
SIZES = [(45, 60), (71, 40), (33, 33)]


def photos(folder, label):
    """Pictures of several sizes, each in the folder of the class that `label` gives it."""
    rng = np.random.default_rng(0)
    for number in range(12):
        image = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
        image = image.resize(SIZES[number % 3], Image.Resampling.BICUBIC)
        (place := folder / NAMES[label(image)]).mkdir(parents=True, exist_ok=True)
        image.save(place / f"{number}.png")
    return folder


def attacked(frame, out):
    """The images and labels that the harness used."""
    saved = np.load(out / "adversarial" / f"{frame[frame.attack == 'fgsm'].id.iloc[0]}.npz")
    return torch.tensor(saved["clean"]), torch.tensor(saved["labels"])


def in_order(folder):
    return [Image.open(file).convert("RGB") for file in sorted(folder.glob("*/*"))]


def assert_same_images(found, expected, levels):
    distances = torch.cdist(found.flatten(1), expected.flatten(1), p=torch.inf)
    assert float(distances.min(1).values.max()) * 255 <= levels + 0.01


@pytest.fixture
def timm_folder(tmp_path):
    torch.manual_seed(0)
    arguments = {"img_size": 32, "embed_dim": 12, "depth": 1}
    network = timm.create_model("vit_tiny_patch16_224", num_classes=4, **arguments).eval()
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.9, "interpolation": "bicubic"}
    settings |= {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.1], "fixed_input_size": True}
    config = {"architecture": "vit_tiny_patch16_224", "num_classes": 4, "label_names": NAMES}
    config |= {"model_args": arguments, "pretrained_cfg": settings | {"classifier": "head"}}
    (folder := tmp_path / "tiny").mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    return folder, network, timm.data.create_transform(**timm.data.resolve_data_config(settings))


def test_a_timm_folder_scores_as_with_timms_own_transform(timm_folder, tmp_path):
    folder, network, transform = timm_folder
    data = photos(tmp_path / "data", lambda image: network(transform(image)[None]).argmax())
    frame = evaluate(f"timm:{folder}", tmp_path, dataset=data, eps=0.02, save_adversarial=True)
    x, y = attacked(frame, tmp_path)
    *steps, normalise = transform.transforms
    expected = [type(transform)(steps)(image) for image in in_order(data)]
    assert_same_images(x, torch.stack(expected), levels=0)
    assert counts(frame) == by_hand(Calling(lambda net, x: net(normalise(x)), network), x, y, 0.02)
    assert counts(frame)[0] == 12
    with pytest.raises(bench.InputError, match="its own normalisation"):
        evaluate(f"timm:{folder}", tmp_path, dataset=data, mean=0.5)


def test_a_defense_fine_tunes_a_pretrained_network(timm_folder, tmp_path):
    folder, network, _ = timm_folder
    settings = {"train.images": 64, "train.lr": 1e-9}
    options = {"preset": "smoke", "attack": "fgsm", "images": 20, "out": tmp_path, "quiet": True}
    frame = bench.run(
        "vanilla", arch=f"timm:{folder}", members=1, epochs=1, settings=settings, **options
    )
    (member,) = bench.load_ensemble("vanilla", out=tmp_path).members
    torch.testing.assert_close(member.model.blocks.state_dict(), network.blocks.state_dict())
    assert member.normalizer.std.tolist() == pytest.approx([0.2, 0.3, 0.1])
    assert (member(torch.rand(2, 1, 8, 8)).shape, set(frame.arch)) == ((2, 10), {f"timm:{folder}"})


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers", reason="needs the hf extra")


def small_resnet(transformers, kind="ResNetForImageClassification"):
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}
    config = transformers.ResNetConfig(**sizes, id2label=dict(enumerate(NAMES)))
    return getattr(transformers, kind)(config).eval()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ConvNext", {"size": {"shortest_edge": 32}}),
        ("ViT", {"size": {"height": 24, "width": 32}}),
        ("Bit", {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_transformers_folder_scores_as_with_its_processor(transformers, tmp_path, kind, settings):
    network = small_resnet(transformers)
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    for part in (network, processor):
        part.save_pretrained(tmp_path / "model")

    def label(image):
        return network(**processor(image, return_tensors="pt")).logits.argmax()

    data = photos(tmp_path / "data", label)
    frame = evaluate(f"hf:{tmp_path / 'model'}", tmp_path, dataset=data, save_adversarial=True)
    expected = processor(in_order(data), do_normalize=False, return_tensors="pt")["pixel_values"]
    assert_same_images(attacked(frame, tmp_path)[0], expected, levels=2)
    assert counts(frame)[0] == 12
    mean, std = find_pretrained(f"hf:{tmp_path / 'model'}").normalisation
    assert [*mean, *std] == pytest.approx([*processor.image_mean, *processor.image_std], abs=1e-5)


def test_a_model_that_would_be_scored_wrongly_is_refused(transformers, tmp_path):
    data = photos(tmp_path / "data", lambda image: 0)
    small_resnet(transformers, "ResNetModel").save_pretrained(folder := tmp_path / "backbone")
    with pytest.raises(bench.InputError, match="bare ResNetModel"):
        evaluate(f"hf:{folder}", tmp_path, dataset=data)
    assert find_pretrained(f"hf:{folder}").network(7)(torch.rand(2, 3, 8, 8)).logits.shape == (2, 7)
    config = folder / "config.json"
    config.write_text(config.read_text().replace("ResNetModel", "ResNetForImageClassification"))
    with pytest.raises(bench.InputError, match=r"no preprocessor_config\.json"):
        evaluate(f"hf:{folder}", tmp_path, dataset=data)
    transformers.ViTImageProcessor(size=32).save_pretrained(folder)
    with pytest.raises(bench.InputError, match="no weights for classifier"):
        evaluate(f"hf:{folder}", tmp_path, dataset=data)
    transformers.MobileViTImageProcessor().save_pretrained(folder)  # It swaps red and blue.
    with pytest.raises(bench.InputError, match="does more to its images"):
        evaluate(f"hf:{folder}", tmp_path, dataset=data)


def test_a_defense_that_reads_inner_layers_fine_tunes_a_transformers_model(transformers, tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(**sizes, intermediate_size=8, image_size=16, patch_size=8)
    for part in (transformers.ViTModel(config), transformers.ViTImageProcessor(size=16)):
        part.save_pretrained(tmp_path / "vit")
    options = {"preset": "smoke", "attack": "fgsm", "images": 20, "out": tmp_path, "quiet": True}
    options |= {"members": 2, "epochs": 1, "settings": {"train.images": 32}}
    frame = bench.run("dverge", arch=f"hf:{tmp_path / 'vit'}", **options)
    x, y = digits(count=20)
    right = bench.load_ensemble("dverge", out=tmp_path)(x).argmax(1) == y
    assert counts(frame)[0] == right.sum()


def test_a_wrong_name_is_refused_with_the_nearest(tmp_path):
    with pytest.raises(bench.InputError, match=r"Did you mean 'resnet18.a1_in1k'\?$"):
        evaluate("timm:resnet18.a1_in1", tmp_path)
    with pytest.raises(bench.InputError, match="there is no folder"):
        evaluate(f"hf:{tmp_path / 'absent'}", tmp_path)


def downloaded(name):
    try:
        return find_pretrained(name).folder
    except bench.InputError as error:
        pytest.skip(str(error))


def test_resnet18_on_real_photos_scores_as_in_plain_torch(real_data, cli, no_report):
    photos = real_data("photos")
    downloaded("timm:resnet18.a1_in1k")
    cli(f"eval timm:resnet18.a1_in1k --dataset {photos} --attack fgsm --eps 0.25/255")
    assert counts(bench.results("runs").sort_values("attack")) == pytest.approx((33, 17), abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_hub_models_on_real_photos_score_as_with_transformers(
    real_data, transformers, tmp_path, name
):
    photos, folder = real_data("photos"), downloaded(f"hf:{name}")
    network = transformers.AutoModelForImageClassification.from_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    network.requires_grad_(False)
    x = processor(in_order(photos), do_normalize=False, return_tensors="pt")["pixel_values"]
    ids = timm.data.ImageNetInfo().label_names()
    y = torch.tensor([ids.index(file.parent.name) for file in sorted(photos.glob("*/*"))])
    mean, std = (
        torch.tensor(v)[:, None, None] for v in (processor.image_mean, processor.image_std)
    )
    model = Calling(lambda net, x: net((x - mean) / std).logits, network)
    parts = [
        by_hand(model, *batch, 0.25 / 255) for batch in zip(x.split(4), y.split(4), strict=True)
    ]
    frame = evaluate(f"hf:{name}", tmp_path, dataset=photos, eps=0.25 / 255)
    assert counts(frame) == pytest.approx(np.sum(parts, 0).tolist(), abs=1)
