"""Our own gate: exits non-zero on a regression. `--update` rewrites its baselines.

Each part runs in an empty store and is compared with the baseline of its name.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import bench

HERE = Path(__file__).parent

# Spelled out, so that tuning a preset or a dataset's defaults does not move the baselines.
TRAINING = {
    "train.epochs": 2,
    "train.images": 384,
    "train.batch_size": 32,
    "train.optimizer": "adam",
    "train.lr": 0.005,
    "train.milestones": [],
    "train.crop_padding": 0,
    "train.flip": False,
}
DEFENSES = {
    "adp.alpha": 2,
    "adp.beta": 0.5,
    "gal.weight": 0.5,
    "gal.sigma": 0.045,
    "dverge.eps": 0.07,
    "dverge.steps": 2,
    "dverge.layer_steps": 1,
    "dverge.lr": 0.01,
    "trs.lambda_a": 40,
    "trs.lambda_b": 2.5,
    "trs.delta_start": 0.01,
    "trs.delta_end": 0.03,
    "trs.steps": 1,
    "fdt.tau1": "30%",
    "fdt.tau2": "70%",
    "fdt.sigma": 0.289,
    "fdt.fade_in": 0,
    "fdt.surrogate": "same",
    "fdt.partitions": 1,
    "fdt.attack_eps": 0.05,
    "fdt.attack_steps": 5,
    "fdt.attack_step_size": 0.005,
    "gaussian-noise.sigma": 0.2,
    "pgd-at.eps": 0.1,
    "pgd-at.steps": 2,
    "pgd-at.fade_in": 0,
    "n-fgsm.eps": 0.1,
    "n-fgsm.fade_in": 0,
    **{
        f"{name}.{setting}": value
        for name in ("trades", "hat", "adp-at", "igat")
        for setting, value in {"eps": 0.1, "steps": 2, "fade_in": 0}.items()
    },
    "dverge-at.eps": 0.07,
    "dverge-at.steps": 2,
    "dverge-at.layer_steps": 1,
    "dverge-at.lr": 0.01,
    "dverge-at.at_eps": 0.1,
    "dverge-at.at_steps": 2,
    "dverge-at.fade_in": 0,
}
ATTACKS = ("fgsm", "bim", "mim", "pgd", "mora", "autoattack", "cw", "spsa", "transfer-matrix")
# The smoke preset's are too short to break many images, so they would hide a weaker attack.
ATTACK_SETTINGS = {"cw.steps": 50, "spsa.steps": 20, "spsa.samples": 32, "spsa.learning_rate": 0.01}
COMMON = {
    "dataset": "digits",
    "arch": "small-cnn",
    "preset": "smoke",
    "eps": 0.1,
    "device": "cpu",
    "quiet": True,
}


def attack_fixed_weights(out, attacks=ATTACKS):
    weights = sorted(HERE.glob("member-*.safetensors"))
    settings = _reaching(ATTACK_SETTINGS, attacks)
    bench.evaluate(
        weights, name="fixed", attack=attacks, settings=settings, images=100, out=out, **COMMON
    )


def retrain(out, defenses="all"):
    settings = TRAINING | (DEFENSES if defenses == "all" else _reaching(DEFENSES, defenses))
    attacks = ["fgsm", "transfer-matrix"]
    bench.run(defenses, settings=settings, attack=attacks, images=200, out=out, **COMMON)


def _reaching(settings, names):
    return {key: value for key, value in settings.items() if key.split(".")[0] in names}


PARTS = {"fixed": attack_fixed_weights, "retrained": retrain}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="rewrite the baselines")
    parser.add_argument("--reports", type=Path, help="a folder for JUnit XML and Markdown")
    asked = parser.parse_args()
    codes = []
    for name, measure in PARTS.items():
        flags = ["--update"] if asked.update else []
        if asked.reports and not asked.update:
            flags += ["--junit", asked.reports / f"{name}.xml"]
            flags += ["--summary", asked.reports / f"{name}.md"]
        with tempfile.TemporaryDirectory() as out:
            measure(out)
            check = ["-m", "bench", "check", HERE / f"{name}.json", "--out", out, *flags]
            codes.append(subprocess.run([sys.executable, *check]).returncode)
    return 1 if any(codes) else 0


if __name__ == "__main__":
    sys.exit(main())
