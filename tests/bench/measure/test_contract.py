"""A new measurement needs its own file and a place in the list; a new option, one declaration."""

import shlex
from dataclasses import dataclass
from typing import Annotated

import pytest
import torch

import bench
from bench.cli import main
from bench.config.options import Decides, Option, options_of
from bench.config.presets import find_preset
from bench.config.request import TrainRequest
from bench.measure import chunked, evaluation
from bench.measure.accuracy import Accuracy
from bench.measure.outcomes import CleanUnit
from bench.plan.trained import plan_training
from bench.train import train_unit
from defenses.fdt.variants import Fdt
from tests.bench.support import plan, row, run


class MirroredUnit(CleanUnit):
    def do_chunk(self, work, rows, columns):
        x, y = work.batch(rows)
        for name, scored in work.scorer.score(x.flip(-1), y).items():
            columns[name][rows] = scored


@dataclass(frozen=True)
class Mirrored(Accuracy):
    name = "mirrored"

    @classmethod
    def plan(cls, spec, protocol):
        return [cls(spec, MirroredUnit(spec, protocol.count))] if cls.name in protocol.named else []

    @property
    def asked(self):
        return super().asked | {"attack": self.name, "method": self.name}


def test_a_listed_measurement_is_planned_stored_and_repeated_by_its_command(tmp_path):
    evaluation.MEASUREMENTS.append(Mirrored)
    try:
        mirrored = row(run(tmp_path / "first", attack="mirrored", members=1), "mirrored")
        with pytest.raises(SystemExit, match="0"):
            main([*shlex.split(mirrored.command)[1:], "--out", str(tmp_path / "again")])
    finally:
        evaluation.MEASUREMENTS.remove(Mirrored)
    images = CleanUnit(plan().spec, mirrored.images).images()
    x, y = images.batch(torch.arange(mirrored.images), "cpu")
    model = bench.load_ensemble("vanilla", out=tmp_path / "first")
    assert mirrored.correct == (model(x.flip(-1)).argmax(1) == y).sum()
    assert row(bench.results(tmp_path / "again"), "mirrored").id == mirrored.id


class Extended(TrainRequest):
    blur: Annotated[float, Option("--blur", "X", "", "Data", Decides.VALUE)] = 0.0


def test_a_new_option_joins_keys_series_and_command_only_when_it_is_used():
    def spec(kind, **fields):
        request = kind.of(defenses="vanilla", attacks="clean", **fields)
        return plan_training(request, find_preset("smoke"), need_data=True)[0].spec

    before, unused, used = spec(TrainRequest), spec(Extended), spec(Extended, blur=0.5)
    assert (unused.identity(), unused.series) == (before.identity(), before.series)
    assert used.identity() != before.identity()
    assert used.series != before.series
    assert used.command() == [*before.command()[:8], "--blur", "0.5", *before.command()[8:]]


ANOTHER_VALUE = {
    "split": "val",
    "arch": "resnet20",
    "rule": "vote",
    "label": "mine",
    "settings": {"train.lr": 0.5},
    "defense": "gal",
    "members": 2,
    "seeds": 1,
}
# These need files or a preset of their own, and are tested where those are.
TESTED_ELSEWHERE = {"dataset", "image_size", "resize", "preset", "init", "epochs"}


def test_every_option_that_the_spec_stands_for_changes_its_id():
    deciding = {n for n, o in options_of(TrainRequest).items() if o.decides is Decides.SPEC}
    assert deciding - {"defenses"} == (ANOTHER_VALUE.keys() - {"defense"}) | TESTED_ELSEWHERE
    ids = {plan(**{name: value}).spec.id for name, value in ANOTHER_VALUE.items()}
    assert len(ids | {plan().spec.id}) == len(ANOTHER_VALUE) + 1


def revisions():
    planned = plan("fdt-hybrid", attacks="fgsm,transfer,transfer-matrix")
    by_name = {each.typed: each.revision for each in planned.rows}
    return {"model": planned.spec.revision} | by_name


def precomputed_type():
    return type(next(iter(plan("fdt-hybrid").spec.weights.needs[0].precomputed.values())).wanted)


@pytest.mark.parametrize(
    ("owner", "name", "apart"),
    [
        (lambda: train_unit, "LOOP_VERSION", {"model", "transfer", "fgsm,transfer"}),
        (precomputed_type, "version", {"model"}),
        (lambda: Fdt, "version", {"model"}),
        (lambda: chunked, "HARNESS_VERSION", None),
    ],
)
def test_a_raised_version_keeps_apart_what_it_decides(monkeypatch, owner, name, apart):
    before = revisions()
    monkeypatch.setattr(owner(), name, 2)
    changed = {what for what, revision in revisions().items() if revision != before[what]}
    assert changed == (apart or before.keys() - {"model"})


def test_too_many_units_are_refused_before_they_are_planned(monkeypatch):
    planned, of = [], evaluation.Evaluation.of
    monkeypatch.setattr(evaluation.Evaluation, "of", lambda *a: planned.append(a) or of(*a))
    with pytest.raises(bench.InputError, match="100,000 units"):
        plan(seeds=range(20_000), attacks="fgsm")
    assert len(planned) == 1
