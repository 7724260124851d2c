"""`triage` and `curve` beside `fast`, on every model, rule and norm.

    python -m tests.benchmarks.triage_comparison [--curve] [PATTERN ...]

A cell is named like `svhn-adp/vote/l2`, and the patterns are the shell's. What the record has is
not measured again while the weights and the attacks' versions are the same. It needs
BENCH_DATA_DIR, and trains the `quick` preset's ensembles under TRIAGE_STORE.
"""

import json
import math
import os
import sys
import time
from fnmatch import fnmatch
from functools import cache
from itertools import product
from pathlib import Path

import torch

import bench
from attacks.builtin import ATTACKS
from attacks.combiners import COMBINERS
from attacks.contract import Problem
from attacks.target import Target
from attacks.threat import THREATS
from bench.data.named import read_digits
from bench.devices.memory import keep_freed_memory
from bench.measure.protocol import SUITES
from bench.models.tuning import tuned_for_attacks
from defenses import DEFENSES
from defenses.recipe import derive_seed
from tests.attacks.checkpoints import cifar_images, cnn_a, load_members

RECORD = Path(__file__).parent / "records" / "triage.json"
STORE = Path(os.environ.get("TRIAGE_STORE", "runs/triage-comparison"))
TRAINED = [f"{dataset}-{defense}" for dataset in ("digits", "svhn") for defense in DEFENSES]
MODELS = [*TRAINED, "cnn-a-adv", "cnn-a-mix4", "vanilla-3xresnet20", "dverge-3xresnet20"]
CELLS = ["/".join(cell) for cell in product(MODELS, COMBINERS, ("linf", "l2"))]
CELLS += [f"dverge-3xresnet20/softmax/linf@{eps}" for eps in (0.005, 0.02)]
FEWER_IMAGES = {"dverge-3xresnet20/softmax/linf@0.005": 50}


@cache
def load(name):
    """A model's members, images, labels, budgets, and the size of the harness's chunks."""
    data = Path(os.environ["BENCH_DATA_DIR"])
    weights, budgets = data / "checkpoints" / f"{name}.pth", {"linf": 0.01, "l2": 0.25}
    if name.startswith("cnn-a"):
        member, x, y = cnn_a(weights, data / "cifar10.npz")
        return [member], x, y, budgets | {"linf": 2 / 255}, 64
    if name not in TRAINED:
        members = load_members(weights)
        for member in members:
            member.built_in = True
            member.use_channels_last()
        return members, *cifar_images(data / "cifar10.npz", 200), budgets, 64
    dataset, defense = name.split("-", 1)
    out = STORE / name
    if not (out / "records" / "results").exists():
        bench.run(defense, dataset=dataset, preset="quick", attack="clean", out=out, quiet=True)
    members = list(bench.load_ensemble(defense, out=out).members)
    if dataset == "svhn":
        return members, *cifar_images(data / "svhn.npz", 200), budgets, 256
    digits = read_digits()
    x, y = torch.tensor(digits.x_test) / 255, torch.tensor(digits.y_test)
    return members, x, y, {"linf": 0.1, "l2": 0.5}, 500


@cache
def measure(name, rule, norm, eps, count, attacks):
    """Each attack on the survivors of the last: how far each image moved to fall, and the cost."""
    members, x, y, _, chunk = load(name)
    plain = Target(members, rule, 10)
    model = Target([tuned_for_attacks(member) for member in members], rule, 10)
    distances, seconds = torch.where(plain.decide(x[:count]) == y[:count], math.inf, 0), 0.0
    for attack in attacks:
        for rows in filter(len, distances.isinf().nonzero().flatten().split(chunk)):
            seeds = [derive_seed(0, "attack", row) for row in rows.tolist()]
            started = time.process_time()
            images = (
                ATTACKS[attack]().run(Problem(model, x[rows], y[rows], eps, norm, seeds)).images
            )
            seconds += time.process_time() - started
            stands = plain.decide(images) == y[rows]
            distances[rows] = THREATS[norm].size(images - x[rows]).masked_fill(stands, math.inf)
    return distances, {"passes": model.passes, "seconds": round(seconds, 2)}


def compare(cell, sides):
    name, rule, threat = cell.split("/")
    norm, _, eps = threat.partition("@")
    members, x, _, budgets, _ = load(name)
    eps, count = float(eps or budgets[norm]), FEWER_IMAGES.get(cell, len(x))
    weights = round(sum(p.double().abs().sum().item() for p in members[0].parameters()), 4)
    entry = read().get(cell, {})
    if entry.get("weights") != weights:
        entry = {"weights": weights, "images": count}
    for side in sides:
        version = 1 if side == "fast" else ATTACKS[side].version
        if entry.get(side, {}).get("version") == version:
            continue
        if side == "curve":  # One run on all the images serves every budget.
            distances, cost = measure(name, rule, norm, math.inf, len(x), (side,))
            standing = distances[:count] > eps
        else:
            distances, cost = measure(name, rule, norm, eps, count, SUITES[side].attacks)
            standing = distances.isinf()
        entry[side] = {"survivors": int(standing.sum()), **cost, "version": version}
    return entry


def read():
    return json.loads(RECORD.read_text()) if RECORD.exists() else {}


def main(words):
    import attacks.art.stepped  # noqa: F401  (ART's import is no part of an attack's time)

    keep_freed_memory()
    sides = ("fast", "triage", "curve") if "--curve" in words else ("fast", "triage")
    patterns = [word for word in words if word != "--curve"] or ["*"]
    for cell in (cell for pattern in patterns for cell in CELLS if fnmatch(cell, pattern)):
        entry = compare(cell, sides)
        record = sorted((read() | {cell: entry}).items())
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record)
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        shown = "{survivors:4} survive {passes:7} passes {seconds:6.1f} s"
        print(f"{cell:36}", *(f"{s}: {shown.format(**entry[s])}  " for s in sides), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
