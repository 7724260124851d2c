"""`python -m tests.benchmarks.adaptive [PART...]` counts survivors, for docs/attacks.md.

It needs the real data, and goes on from what `records/adaptive.json` already holds.
"""

import json
import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyautoattack
import torch
from torch import nn

from attacks.autoattack import APGD
from attacks.builtin import ATTACKS
from attacks.contract import Problem
from attacks.triage import Triage
from bench.devices.memory import keep_freed_memory
from bench.measure.scoring import Scorer
from defenses.recipe import derive_seed
from tests.attacks import binarisation
from tests.attacks.checkpoints import cifar_images, cnn_a, load_members, trades_mnist
from tests.attacks.masks import MASKS, Masked

RECORDS = Path(__file__).parent / "records" / "adaptive.json"
DATA = Path(os.environ["BENCH_DATA_DIR"])
WEIGHTS, CIFAR = DATA / "checkpoints", DATA / "cifar10.npz"
EPS = 8 / 255
AUTOATTACK_IMAGES = PLANTED_IMAGES = 20


def attack(members, x, y, eps, norm="linf", method=Triage, first=0):
    """The rows that survive, and the passes for each image, in chunks as the harness makes them."""
    scorer, started = Scorer(members, "softmax", 10, x[:4]), time.process_time()
    right = torch.cat([scorer.plain.decide(batch) for batch in x.split(64)]) == y
    batch_size, standing = 64 * 32 * 32 // x.shape[2:].numel(), []
    for rows in right.nonzero().flatten().split(4 * batch_size):
        seeds = [derive_seed(0, "attack", first + row) for row in rows.tolist()]
        problem = Problem(scorer.target, x[rows], y[rows], eps, norm, seeds, (), batch_size)
        standing += rows[scorer.plain.decide(method().run(problem).images) == y[rows]].tolist()
    passes = round(scorer.target.passes / int(right.sum()), 1)
    cost = {"passes": passes, "seconds": round(time.process_time() - started, 1)}
    return standing, {"images": len(x), "survivors": len(standing), **cost}


def masked(mask, by_hand=False):
    member = cnn_a(WEIGHTS / "cnn-a-adv.pth", CIFAR)[0].requires_grad_(False)
    return Masked(
        nn.Sequential(member.normalizer, member.model[:4]), member.model[4:], mask, by_hand
    )


def under_a_mask(mask):
    x, y = cifar_images(CIFAR, 200)
    standing, counts = attack([masked(mask)], x, y, EPS)
    model = masked(mask)
    hits = binarisation.found(Triage(), model.head, model.tail[:-1], mask, x[:PLANTED_IMAGES], EPS)
    return counts | {
        "by hand": attack([masked(mask, by_hand=True)], x, y, EPS)[1]["survivors"],
        "of the first": sum(row < AUTOATTACK_IMAGES for row in standing),
        "planted": len(hits),
        "found": sum(hits),
    }


def stock_autoattack(mask):
    model, (x, y) = masked(mask), cifar_images(CIFAR, AUTOATTACK_IMAGES)
    try:
        _, decisions = pyautoattack.AutoAttack(model, eps=EPS, seed=0).run_standard_evaluation(x, y)
    except RuntimeError as error:
        return {"images": len(x), "error": str(error).partition("\n")[0][:60]}
    return {"images": len(x), "survivors": int((decisions == y).sum())}


def verified(name):
    member, x, y = cnn_a(WEIGHTS / f"{name}.pth", CIFAR)
    return attack([member], x, y, 2 / 255)[1]


def dverge(images, eps, norm="linf", method=Triage):
    members = load_members(WEIGHTS / "dverge-3xresnet20.pth")
    for member in members:
        member.use_channels_last()
        member.built_in = True
    return attack(members, *cifar_images(CIFAR, images), eps, norm, method)[1]


def mnist(first):
    with np.load(DATA / "mnist-test.npz") as data:
        x, y = (torch.tensor(data[name][first : first + 1000]) for name in ("x_test", "y_test"))
    network = trades_mnist(WEIGHTS / "trades-mnist.pt").to(memory_format=torch.channels_last)
    return attack([network], x[:, None] / 255, y.long(), 0.3, first=first)[1]


EVERY_MASK = {"No mask": lambda model, x: model.net(x), **MASKS}
PARTS = {
    "masks": {name: partial(under_a_mask, mask) for name, mask in EVERY_MASK.items()},
    "autoattack": {name: partial(stock_autoattack, mask) for name, mask in EVERY_MASK.items()},
    "unmasked": {
        "CNN-A-Adv": partial(verified, "cnn-a-adv"),
        "CNN-A-Mix-4": partial(verified, "cnn-a-mix4"),
    },
    "strength": {
        name: partial(dverge, 200, 0.01, "linf", ATTACKS[name])
        for name in ("fgsm", "triage", "pgd", "mora")
    },
    "mnist": {str(first): partial(mnist, first) for first in range(0, 10_000, 1000)},
    "l1": {kind.__name__: partial(dverge, 32, 2.0, "l1", kind) for kind in (Triage, APGD)},
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    keep_freed_memory()
    for part in sys.argv[1:] or PARTS:
        for name, measure in PARTS[part].items():
            if not RECORDS.exists() or name not in json.loads(RECORDS.read_text()).get(part, {}):
                found = measure()
                records = json.loads(RECORDS.read_text()) if RECORDS.exists() else {}
                records.setdefault(part, {})[name] = found
                RECORDS.write_text(json.dumps(records, indent=1) + "\n")
                print(part, name, found, flush=True)
