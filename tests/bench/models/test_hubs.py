"""`timm:` and `hf:` models get their own preprocessing, as their libraries give it."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import bench
from bench.models.architecture import Architecture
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


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(change(config)))


def with_settings(**settings):
    return lambda config: config | {"pretrained_cfg": config["pretrained_cfg"] | settings}


def flat_with_labels(config):
    return config.pop("pretrained_cfg") | {"labels": config.pop("label_names")} | config


SAME_MODEL = {
    "names by index": lambda config: config | {"label_names": dict(reversed([*enumerate(NAMES)]))},
    "flat, with labels": flat_with_labels,
    "the size of the original": with_settings(input_size=[3, 224, 224]),
}


@pytest.mark.parametrize("form", SAME_MODEL)
def test_each_form_of_timms_configuration_says_the_same(timm_folder, form):
    expected = find_pretrained(f"timm:{timm_folder[0]}").expects
    assert expected.class_names == tuple((name,) for name in NAMES)
    edit_config(timm_folder[0], SAME_MODEL[form])
    assert find_pretrained(f"timm:{timm_folder[0]}").expects == expected


@pytest.mark.parametrize(
    "settings", [{"crop_pct": 1.15}, {"crop_mode": "border"}, {"crop_mode": "squash"}]
)
def test_any_of_timms_crops_gives_timms_pixels(timm_folder, tmp_path, settings):
    edit_config(folder := timm_folder[0], with_settings(**settings))
    config = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    transform = timm.data.create_transform(**timm.data.resolve_data_config(config), normalize=False)
    data = photos(tmp_path / "data", lambda image: 0)
    frame = evaluate(f"timm:{folder}", tmp_path, dataset=data, save_adversarial=True)
    expected = torch.stack([transform(image) / 255 for image in in_order(data)])
    assert_same_images(attacked(frame, tmp_path)[0], expected, levels=0)


@pytest.mark.parametrize("classes", [4, 3])
def test_fine_tuned_weights_keep_their_architectures_preprocessing(timm_folder, tmp_path, classes):
    folder, network, transform = timm_folder
    network.reset_classifier(classes)
    torch.save(network.state_dict(), file := tmp_path / "tuned.pth")
    data = photos(tmp_path / "data", lambda image: network(transform(image)[None]).argmax())
    options = {"class_map": NAMES[:3]} if classes == 3 else {}
    frame = evaluate(
        file, tmp_path, arch=f"timm:{folder}", dataset=data, save_adversarial=True, **options
    )
    expected = [type(transform)(transform.transforms[:-1])(image) for image in in_order(data)]
    assert_same_images(attacked(frame, tmp_path)[0], torch.stack(expected), levels=0)
    assert counts(frame)[0] == 12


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
    torch.save(member.state_dict(), file := tmp_path / "member.pth")  # It saw 8×8 images.
    assert counts(evaluate(file, tmp_path, arch=f"timm:{folder}", images=20))[0] == counts(frame)[0]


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
        ("EfficientNet", {"size": {"height": 32, "width": 32}, "include_top": False}),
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
    assert_same_images(attacked(frame, tmp_path)[0], expected, levels=0)
    assert counts(frame)[0] == 12
    mean, std = find_pretrained(f"hf:{tmp_path / 'model'}").normalisation
    assert [*mean, *std] == pytest.approx([*processor.image_mean, *processor.image_std], abs=1e-5)


def test_a_timm_model_that_transformers_saved_is_read(transformers, tmp_path):
    config = transformers.TimmWrapperConfig(architecture="test_resnet", num_labels=4)
    config.id2label, config.pretrained_cfg = dict(enumerate(NAMES)), {"input_size": [3, 32, 32]}
    network = transformers.TimmWrapperForImageClassification(config).eval()
    network.save_pretrained(tmp_path)
    x = torch.rand(2, 3, 32, 32)
    for prefix in ("", "timm_model."):
        state = network.timm_model.state_dict(prefix=prefix)
        safetensors.torch.save_file(state, tmp_path / "model.safetensors")
        found = find_pretrained(f"hf:{tmp_path}")
        torch.testing.assert_close(found.network().eval()(x), network(x).logits)
    assert found.expects.class_names == tuple((name,) for name in NAMES)


@pytest.mark.parametrize("kind", ["CLIP", "Siglip", "Dinov2"])
def test_a_transformer_is_fine_tuned_at_its_processors_size(transformers, tmp_path, kind):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 8}
    if kind == "Dinov2":
        config = transformers.Dinov2Config(**sizes, image_size=64)
    else:
        config = getattr(transformers, f"{kind}Config")(vision_config=sizes | {"image_size": 16})
    network = getattr(transformers, f"{kind}ForImageClassification")(config)
    for part in (network, transformers.ViTImageProcessor(size=16)):
        part.save_pretrained(tmp_path)
    member, seen = Architecture.find(f"hf:{tmp_path}").member((3, 8, 8), 5), []
    member.model.register_forward_pre_hook(lambda module, x: seen.append(x[0].shape[2:]))
    assert (member(torch.rand(2, 3, 8, 8)).shape, seen) == ((2, 5), [(16, 16)])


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


def plain_model(name):
    """The network and its whole transform, as each library's own manual makes them."""
    library, _, repository = name.partition(":")
    if library == "timm":
        network = timm.create_model(repository, pretrained=True).eval()
        return network, timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    transformers = pytest.importorskip("transformers", reason="needs the hf extra")
    network = transformers.AutoModelForImageClassification.from_pretrained(repository)
    processor = transformers.AutoImageProcessor.from_pretrained(repository)
    return (
        lambda x: network(x).logits,
        lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "timm:resnet18.a1_in1k",  # Crops 95%.
        "timm:mobilenetv3_small_100.lamb_in1k",  # Crops 87.5%.
        "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k",  # Crops 90%, and normalises by 0.5.
        "hf:microsoft/resnet-50",
        "hf:google/vit-base-patch16-224",  # Stretches, bilinearly.
    ],
)
def test_hub_models_predict_on_real_photos_as_in_a_plain_loop(real_data, tmp_path, name):
    photos, _ = real_data("photos"), downloaded(name)
    network, transform = plain_model(name)
    with torch.no_grad():
        expected = [int(network(transform(image)[None]).argmax()) for image in in_order(photos)]
    evaluate(name, tmp_path, dataset=photos, eps=1e-9, save_adversarial=True)
    saved = np.load(next((tmp_path / "adversarial").glob("*.npz")))
    assert saved["predicted"][saved["indices"].argsort()].tolist() == expected
