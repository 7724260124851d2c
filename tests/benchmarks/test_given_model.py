"""A pretrained model on a folder of photos: the whole of `bench.evaluate`, against plain torch."""

import shutil
import statistics
import time

import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import bench
from bench.models.hubs import find_pretrained

timm = pytest.importorskip("timm", reason="needs the timm extra")
MODEL, EPS, BATCH, ROUNDS = "resnet18.a1_in1k", 0.25 / 255, 8, 3


def plain_fgsm(weights, photos, device):
    """From the files to the two counts, as one would write it: frozen weights, three passes."""
    started = time.process_time()
    model = timm.create_model(MODEL, pretrained=True, pretrained_cfg_overlay={"file": weights})
    model.to(device).eval().requires_grad_(False)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    normalise, ids = transform.transforms.pop(), timm.data.ImageNetInfo().label_names()
    files = sorted(photos.glob("*/*"))
    images = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
    labels = torch.tensor([ids.index(file.parent.name) for file in files])
    clean = robust = 0
    for x, y in zip(images.to(device).split(BATCH), labels.to(device).split(BATCH), strict=True):
        logits = model(normalise(x.requires_grad_()))
        (gradient,) = torch.autograd.grad(F.cross_entropy(logits, y), x)
        with torch.no_grad():
            attacked = model(normalise((x + EPS * gradient.sign()).clamp(0, 1)))
        right = logits.argmax(1) == y
        clean += int(right.sum())
        robust += int((right & (attacked.argmax(1) == y)).sum())
    return [clean, robust], time.process_time() - started


def test_fgsm_on_photos(compare, apart, real_data, device, tmp_path):
    photos, name = real_data("photos"), f"timm:{MODEL}"
    weights = str(find_pretrained(name).folder / "model.safetensors")
    counts, seconds = {}, {"baseline": [], "our": []}

    def theirs():
        counts["baseline"], spent = apart(plain_fgsm, weights, photos, device)
        seconds["baseline"].append(spent)
        return 40

    def ours():
        # A copy of the folder, so that no round finds the photos decoded.
        place = tmp_path / str(len(seconds["our"]))
        shutil.copytree(photos, place / "photos")
        started = time.process_time()
        options = {"attack": "fgsm", "eps": EPS, "out": place / "runs", "quiet": True}
        frame = bench.evaluate(name, dataset=place / "photos", **options)
        counts["our"] = frame[frame.attack != "worst-case"].correct.tolist()
        seconds["our"].append(time.process_time() - started)
        return 40

    def notes():
        medians = {side: statistics.median(spent[1:]) for side, spent in seconds.items()}
        return {f"{side}_cpu_seconds": round(spent, 1) for side, spent in medians.items()}

    theirs(), ours()  # Both sides import their libraries before the clock starts.
    compare(theirs, ours, rounds=ROUNDS, unit="images", notes=notes)
    assert counts["our"] == pytest.approx(counts["baseline"], abs=1)
