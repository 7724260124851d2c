"""What a user can see of the product, as JSON data.

`release.json` is written by a release's code, and never by the code under test: with that
release first on PYTHONPATH, run `python tests/golden/observe.py` from another folder.
"""

import contextlib
import inspect
import io
import json
import os
import re
import shlex
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer
from PIL import Image

import bench
from bench.cli import app, main
from bench.running.execute import all_units

HERE = Path(__file__).resolve().parent

DEFENSES = (
    "vanilla,gaussian-noise,adp,gal,trs,dverge,pgd-at,fdt-random,fdt-target,fdt-hybrid,fdt-released,"
    "n-fgsm,trades,hat,adp-at,dverge-at,fdt-random+adp"
)
TINY = "--preset smoke --device cpu --epochs 1 --set train.images=32 --images 4"
RUNS = {
    "every defense": [f"run {TINY} --members 3 --attack clean --defense {DEFENSES}"],
    "attacks and suites": [
        f"run {TINY} --defense vanilla --members 2 --seeds 1 --eps 0.1,0.2 --save-adversarial "
        "--attack fgsm,cw,transfer-matrix,fast --set pgd.steps=2 --set pgd.restarts=1"
    ],
    "variants of a run": [
        f"run {TINY} --defense adp --set adp.alpha=1 --name mine --split val --rule logits "
        "--members 2 --norm l2 --attack pgd --set pgd.steps=2",
        "eval mine --dataset digits --split val --preset smoke --device cpu --images 4 "
        "--rule vote --attack fgsm",
    ],
}
PLANS = {
    "paper": "run --preset paper --dataset cifar10 --data-dir absent --defense fdt-hybrid,dverge",
    "paper defenses": "run --preset paper --dataset svhn --data-dir absent --attack clean "
    f"--defense {DEFENSES}",
    "quick": "run --preset quick",
    "quick defenses": "run --preset quick --attack clean --seeds 2 --members 5 --arch resnet20 "
    f"--defense {DEFENSES}",
    "held-out ensembles": "run --preset paper --defense vanilla --attack spsa-surrogate,transfer",
    "own arrays": "run --preset smoke --defense vanilla --attack fgsm --dataset own.npz",
    "own folders": "run --preset smoke --defense vanilla --attack fgsm --dataset own",
}


def command(line):
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        patch.dict(os.environ, COLUMNS="400"),
        patch("bench.cli.work.write_report"),
    ):
        try:
            main(shlex.split(line))
        except SystemExit as left:
            code = left.code
    assert code == 0, output.getvalue()
    return output.getvalue()


def parameters(function):
    return [
        {"name": name, "kind": parameter.kind.name}
        | ({} if parameter.default is parameter.empty else {"default": repr(parameter.default)})
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def public_objects():
    """The public names, and what an attack is handed as `Problem.model`."""
    found = {name: getattr(bench, name) for name in bench.__all__}
    model = inspect.get_annotations(bench.Problem, eval_str=True)["model"]
    return found | {"Problem.model": model}


def signatures():
    """The parameters of each function, class and method, and None for other attributes."""
    found = {}
    for name, value in public_objects().items():
        if isinstance(value, type) and issubclass(value, Exception):
            continue
        if name != "Problem.model":
            found[name] = parameters(value)
        ours = [
            base
            for base in getattr(value, "__mro__", ())
            if base.__module__.partition(".")[0] in ("bench", "defenses", "attacks")
        ]
        for base in ours:
            for member in [*vars(base), *inspect.get_annotations(base)]:
                held = getattr(value, member, None)
                if not member.startswith("_"):
                    found[f"{name}.{member}"] = (
                        parameters(held) if inspect.isroutine(held) else None
                    )
    return found


def flags():
    root = typer.main.get_command(app)
    return {
        name: {
            (word if word.startswith("-") else f"argument {position + 1}"): {
                "takes a value": not getattr(parameter, "is_flag", False),
                "repeats": parameter.multiple or parameter.nargs == -1,
                "required": parameter.required,
            }
            for position, parameter in enumerate(
                sorted(each.params, key=lambda parameter: parameter.opts[0].startswith("-"))
            )
            for word in parameter.opts + parameter.secondary_opts
        }
        for name, each in {"bench": root, **root.commands}.items()
    }


def settings():
    """Each setting's default, as `bench list` shows it."""
    found, owner = {}, None
    for line in command("list").splitlines():
        if heading := re.match(r"  (\S+)", line):
            owner = heading[1]
        elif setting := re.match(r" {6}(\w+)=(\S*)", line):
            found[f"{owner}.{setting[1]}"] = setting[2]
    return found


def stored(lines):
    """The weights and records that these commands leave, with the hashes of the models.

    A measurement is pinned by its id alone, since its key changes with its attack's version.
    """
    for line in lines:
        command(line)
    found = {}
    for path in sorted(Path("runs").glob("*/**/*.*")):
        name = path.relative_to("runs").as_posix()
        if name.startswith("records/models"):
            record = json.loads(path.read_bytes())["content"]
            found[name] = {f: record[f] for f in ("label", "series", "key", "revision", "units")}
        elif name.startswith(("records/results", "records/matrices", "units/members")):
            found[name] = {}
    return found


def planned(line):
    """The title of each training unit by its key, for work that is too long to do here."""
    _write_own_data()
    with patch("bench.cli.work.print_plan") as print_plan:
        command(f"{line} --device cpu --dry-run")
    units = all_units(print_plan.call_args.args[0])
    return {unit.key: unit.title for unit in units if unit.kind != "outcomes"}


def _write_own_data():
    images = (np.arange(24 * 8 * 8 * 3) * 7 % 251).astype(np.uint8).reshape(24, 8, 8, 3)
    labels = np.arange(24) % 2
    np.savez(
        "own.npz", x_train=images[:16], y_train=labels[:16], x_test=images[16:], y_test=labels[16:]
    )
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = Path("own", "train" if index < 16 else "test", ("cat", "dog")[label])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")


def _in_an_empty_folder(observe, asked):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return observe(asked)


if __name__ == "__main__":
    assert not Path(bench.__file__).is_relative_to(HERE.parents[1]), "This is not a release."
    seen = {
        "signatures": signatures(),
        "flags": flags(),
        "settings": settings(),
        "stored": {name: _in_an_empty_folder(stored, lines) for name, lines in RUNS.items()},
        "planned": {name: _in_an_empty_folder(planned, line) for name, line in PLANS.items()},
    }
    sections = (
        f"{json.dumps(section)}: {{\n"
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in items.items())
        + "\n}"
        for section, items in seen.items()
    )
    (HERE / "release.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")
