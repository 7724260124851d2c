"""Records made up for tests, with no training and no torch."""

from datetime import UTC, datetime

import numpy as np

from reports.build import add_sections
from reports.formats.folder import ReportFolder
from reports.model.palette import BUILT_IN
from reports.records import (
    Data,
    Model,
    Profile,
    Provenance,
    Result,
    StoredFinding,
    Training,
    TransferMatrix,
)
from reports.records.collection import Collection
from reports.records.layout import Layout
from reports.records.sealed import digest, write_sealed
from reports.records.study_record import Block, Measure, StudyEntry, StudyRecord, Written

AWKWARD = "=a_b & <i>50%</i>"
FOREIGN = "Müller τ₂ $x^2$ 防御"
CLASSES = ["plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
PROVENANCE = Provenance(
    created=datetime(2026, 1, 2, 3, 4, tzinfo=UTC),
    hardware="Example CPU, 2 threads",
    versions={"fdt-bench": "0.1.0", "torch": "2.14.1"},
)
FLAG = StoredFinding(
    code="zero-gradients",
    message="The gradient is zero on most images, so a gradient attack cannot move them.",
    advice="Trust the black-box attacks, or attack a differentiable stand-in.",
)


def make_data(name="cifar10", **changes):
    fields = {
        "name": name,
        "fingerprint": digest(name),
        "split": "test",
        "official": True,
        "train_images": 50_000,
        "test_images": 10_000,
        "shape": (3, 32, 32),
        "class_names": CLASSES,
    }
    return Data(**fields | changes)


def make_training(members=3, epochs=12, **changes):
    fields = {
        "recipe": {"epochs": epochs, "lr": 0.001},
        "epochs": epochs,
        "images": 10_000,
        "steps": 79 * epochs * members,
        "seconds": 120.0,
        "prerequisite_epochs": 0,
        "prerequisite_seconds": 0.0,
        "peak_memory_bytes": 900 * 2**20,
        "loss_curves": [
            [2 / (1 + epoch) + m / 50 for epoch in range(epochs)] for m in range(members)
        ],
    }
    return Training(**fields | changes)


def make_model(defense="vanilla", seed=0, **changes):
    """Models that differ in nothing but the seed share a series."""
    fields = {
        "units": [],
        "label": defense,
        "defense": defense,
        "arch": "cnn",
        "members": 3,
        "preset": "quick",
        "rule": "softmax",
        "data": make_data(),
        "settings": {},
        "changed": {},
        "training": make_training(),
        "measures": {"confidence": 0.9, "gradient_cosine": 0.3, "gradient_cosine_abs": 0.35},
        "flags": [],
        "citations": [],
        "provenance": PROVENANCE,
    } | changes
    identity = (
        "label",
        "defense",
        "arch",
        "members",
        "preset",
        "rule",
        "data",
        "settings",
        "changed",
    )
    series = digest([str(fields[name]) for name in identity])
    name = digest([fields.get("series", series), seed])
    return Model(
        **{"id": name, "series": series, "key": name, "weights": name, "seed": seed} | fields
    )


def _measurement(model, fields):
    name = digest([model.id, str(fields)])
    return {
        "id": name,
        "key": name,
        "model": model.id,
        "weights": model.weights,
        "settings": {},
        "changed": {},
        "shortened": False,
        "seconds": 1.5,
        "command": f"bench run --defense {model.defense} --seeds {model.seed}",
        "provenance": PROVENANCE,
    } | fields


def make_result(model, attack="pgd", outcomes="sssb-", **changes):
    """Image i has label i mod 10; one that does not survive is taken for the next class."""
    labels = [index % 10 for index in range(len(outcomes))]
    bounded = attack not in ("clean", "cw")
    fields = {
        "attack": attack,
        "method": attack.removesuffix("-short"),
        "suite": "fast-v1" if attack == "worst-case" else None,
        "eps": 0.01 if bounded else None,
        "norm": "linf" if bounded else None,
        "black_box": attack == "spsa",
        "sampling": "first",
        "indices": list(range(len(outcomes))),
        "labels": labels,
        "predicted": [(y + (o != "s")) % 10 for y, o in zip(labels, outcomes, strict=True)],
        "outcomes": outcomes,
        "member_correct": [] if attack == "worst-case" else [outcomes.count("s")] * model.members,
        "broken_by": {"pgd": outcomes.count("b"), "mora": 0} if attack == "worst-case" else {},
        "distortion": 0.4 if attack == "cw" else None,
        "flags": [],
        "citations": [],
    }
    return Result(**_measurement(model, fields | changes))


def make_matrix(model, **changes):
    size = range(model.members)
    fooled = [[78 if i == j else 10 + 3 * i + j for j in size] for i in size]
    fields = {"eps": 0.02, "norm": "linf", "images": 100, "attacked": 80, "fooled": fooled}
    return TransferMatrix(**_measurement(model, fields | changes))


def collect(*records):
    return Collection(
        models={record.id: record for record in records if isinstance(record, Model)},
        results=[record for record in records if isinstance(record, Result)],
        profiles=[record for record in records if isinstance(record, Profile)],
    )


def write_store(root, *records):
    store = Layout(root)
    store.create()
    for record in records:
        write_sealed(store.records / record.folder / f"{record.id}.json", record)
    return store


def write_sections(folder, *sections):
    output = ReportFolder(folder)
    add_sections(output, sections, Collection())
    output.save(print)


def make_run(model, strength=0.5, images=200, budgets=(0.01, 0.02), **changes):
    """A model with all that a run measures. `strength` is about its accuracy at the first ε."""
    rng = np.random.default_rng(int(model.id, 16))
    ease = 0.8 * np.random.default_rng(0).random(images) + 0.2 * rng.random(images)

    def outcomes(level, count=images):
        marks = np.where(ease > 0.85 - strength / 10, "-", np.where(ease < level, "s", "b"))
        return "".join(marks[:count])

    records = [model, make_matrix(model), make_result(model, "clean", outcomes(1))]
    records.append(make_result(model, "cw", outcomes(strength), **changes))
    attacks = {"fgsm": 1.4, "bim": 1.1, "mim": 1.15, "pgd": 1.08, "mora": 1, "worst-case": 1}
    for step, eps in enumerate(budgets, start=1):
        for attack, factor in attacks.items():
            level = factor * strength / step
            records.append(make_result(model, attack, outcomes(level), eps=eps, **changes))
    for attack, factor in (("autoattack", 1.05), ("spsa", 1.4)):
        few = outcomes(factor * strength, images // 4)
        records.append(make_result(model, attack, few, eps=budgets[0], **changes))
    return records


def make_benchmark(defenses=tuple(BUILT_IN), seeds=(0,), images=200, **changes):
    """The records of several defenses, each a little stronger than the one before."""
    return [
        record
        for place, defense in enumerate(defenses)
        for seed in seeds
        for record in make_run(make_model(defense, seed, **changes), 0.2 + place / 30, images)
    ]


def make_study(*records, name="table2", **changes):
    """A study of these records, as if it were written for CIFAR-10."""

    def measure(record):
        attack = getattr(record, "attack", "transfer-matrix")
        facts = record.model_dump(include={"eps", "norm"}) | {"images": record.images}
        return Measure(
            attack=attack,
            method=attack,
            detail=getattr(record, "suite", "") or "",
            written_eps=record.eps,
            **facts,
        )

    found = collect(*records)
    measured = [*found.results, *found.matrices]
    measures = list(dict.fromkeys(map(measure, measured)))
    entries = [
        StudyEntry(
            series=model.series,
            facts={"label": model.label},
            written=Written(
                dataset="cifar10", defense=model.defense, arch="resnet20", members=3, settings={}
            ),
            models=[model.id],
            records=[
                [r.id for r in measured if r.model == model.id and measure(r) == each]
                for each in measures
            ],
        )
        for model in found.models.values()
    ]
    fields = {"title": "A study", "description": "", "layout": "table", "timing": False}
    fields |= {"published": "table2", "notes": []}
    fields["blocks"] = [Block(dataset="cifar10", measures=measures, entries=entries)]
    return StudyRecord(name=name, **fields | changes)


def frontier_store(root, labels=None):
    """Three defenses with three tries each, one of them beaten; a variant leads the ranking."""
    sweeps = {
        ("trades", "beta"): {6: (85, 50), 1: (90, 40), 24: (78, 65)},
        ("n-fgsm", "eps"): {2: (88, 45), 1: (92, 30), 4: (80, 42)},
        ("dverge", "eps"): {2: (86, 35), 1: (89, 20), 4: (82, 38)},
    }
    records, facts = [], []
    for (defense, key), tries in sweeps.items():
        for place, (value, (clean, robust)) in enumerate(tries.items()):
            model = make_model(
                defense,
                label=(labels or {}).get((defense, value), defense),
                settings={key: value},
                changed={f"{defense}.{key}": value} if place else {},
            )
            records.append(model)
            facts.append({key: f"{key}={value}"})
            attacks = {"clean": clean, "worst-case": robust, "pgd": robust + 2, "fgsm": robust + 9}
            for attack, right in attacks.items():
                outcomes = ("s" * right).ljust(clean, "b").ljust(100, "-")
                records.append(make_result(model, attack, outcomes))
    study = make_study(*records, name="frontier", layout="frontier", published=None)
    for entry, swept in zip(study.blocks[0].entries, facts, strict=True):
        entry.facts.update(swept)
    for model in (records[0], make_model("vanilla")):
        run = make_run(model, 0.3, images=100, budgets=(0.02, 0.03))
        records += [record for record in run if getattr(record, "attack", "") != "clean"]
    store = write_store(root, *records)
    write_sealed(store.studies / "frontier.json", study)
    return store.root
