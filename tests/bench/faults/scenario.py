"""One small run with every kind of unit, in this process or in one that can be killed."""

import multiprocessing
import time
from collections import Counter

import torch
from safetensors.torch import load_file

import bench
from bench.store.cache import tensor_digest
from reports.records.collection import Collection

DEFENSES = "fdt-hybrid,adp"
SETTINGS = {"train.images": 96, "train.epochs": 3, "pgd.steps": 3, "pgd.restarts": 1}
OPTIONS = {"preset": "smoke", "attack": "pgd", "members": 2, "eps": 0.2, "device": "cpu"}
CHUNK = 8
PATIENCE_SECONDS = 300

# The child notes each save in a journal, which shows whether any work is done twice.
CHILD = """
import os, resource, torch
from bench.cli import main
from bench.measure import chunked
from bench.store.cache import Store

torch.set_num_threads(threads)
chunked.MAX_CHUNK = chunk
if size_limit:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
for stream in (1, 2):
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)

def noted(self, path, *rest, save=Store.save):
    save(self, path, *rest)
    with open(journal, "a") as file:
        file.write(f"{path.parent.name}/{path.name}\\n")

Store.save = noted
main(words)
"""
# Forked from a server that has paid for the imports.
FORKS = multiprocessing.get_context("forkserver")
PRELOAD = ["bench.cli.work", "attacks.art.stepped", "torch._dynamo", "sklearn.datasets"]


def run(out, **options):
    options = OPTIONS | {"settings": SETTINGS, "quiet": True} | options
    return bench.run(DEFENSES, out=out, **options)


def start(out, size_limit=None):
    """The same run, through the command line."""
    words = ["run", "--defense", DEFENSES, "--out", str(out)]
    words += [f"--{name}={value}" for name, value in OPTIONS.items()]
    words += [f"--set={name}={value}" for name, value in SETTINGS.items()]
    given = {"words": words, "threads": torch.get_num_threads(), "chunk": CHUNK}
    given |= {"log": f"{out}.log", "journal": f"{out}.journal", "size_limit": size_limit}
    FORKS.set_forkserver_preload(PRELOAD)
    process = FORKS.Process(target=exec, args=(CHILD, given), daemon=True)
    process.start()
    return process


def end(process):
    process.join(PATIENCE_SECONDS)
    return process.exitcode


def log(out):
    return out.with_suffix(".log").read_text("utf-8")


def saves(out):
    journal = out.with_suffix(".journal")
    return Counter(journal.read_text().split() if journal.exists() else [])


def wait_for_saves(process, out, count):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while saves(out).total() < count and process.is_alive():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def substance(out):
    """All weights and outcomes, without the times."""
    found = Collection.load([out])
    assert not found.damaged
    units = [*out.glob("units/members/[!.]*"), *out.glob("units/outcomes/[!.]*")]
    return (
        {path.name: tensor_digest(load_file(path)) for path in units},
        {
            m.id: (m.weights, m.training.loss_curves, m.training.steps)
            for m in found.models.values()
        },
        {r.id: (r.outcomes, r.predicted) for r in found.results},
    )


def contents(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}
