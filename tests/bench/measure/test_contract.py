"""A new measurement needs its own file and a place in the list; a new option, one declaration."""

import json
import re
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
from bench.measure import chunked, evaluation, keys
from bench.measure.contract import Measurement
from bench.measure.outcomes import CleanUnit
from bench.plan.trained import plan_training
from bench.train import train_unit
from defenses.fdt.variants import Fdt
from reports.records import Headline, Profile, profiles_of
from reports.records.collection import Collection
from tests.bench.support import plan, row, run


class Shifts(Profile):
    method: str = "shift"
    right: list[int]


@dataclass(frozen=True)
class Shift:
    pixels: int = 2


@dataclass(frozen=True, eq=False)
class ShiftUnit(chunked.ChunkedUnit):
    name = "shift"
    pixels: int

    @property
    def parameters(self):
        return {"pixels": self.pixels}

    def passes(self):
        return self.spec.members * self.pixels, 0

    def begin(self, work):
        right = torch.zeros(self.count, self.pixels, dtype=torch.bool)
        return {"eligible": torch.ones(self.count, dtype=torch.bool), "right": right}

    def do_chunk(self, work, rows, columns):
        x, y = work.batch(rows)
        answers = [work.scorer.score(x.roll(n + 1, -1), y)["predicted"] for n in range(self.pixels)]
        columns["right"][rows] = torch.stack(answers, 1) == y.cpu()[:, None]


@dataclass(frozen=True)
class Shifting(Measurement):
    name, settings_type, record_type = "shift", Shift, Shifts

    spec: object
    unit: ShiftUnit
    changed: dict

    @classmethod
    def plan(cls, spec, protocol):
        if (asked := protocol.named.get(cls.name)) is None:
            return []
        return [cls(spec, ShiftUnit(spec, protocol.count, **asked.values), asked.changed)]

    @property
    def units(self):
        return [self.unit]

    @property
    def parameters(self):
        return {"settings": self.unit.parameters, "changed": self.changed, "shortened": False}

    def record(self, store):
        notes, columns = self.unit.read(store)
        mean = Headline(attack=self.name, share=float(columns["right"].double().mean()))
        right = columns["right"].sum(0).tolist()
        return Shifts(**self.common_fields([notes]), right=right, headlines=[mean])


def command(*words):
    with pytest.raises(SystemExit) as left:
        main(list(map(str, words)))
    return left.value.code


def test_a_listed_measurement_is_estimated_stored_repeated_shown_and_gated(
    tmp_path, request, capsys
):
    evaluation.MEASUREMENTS.append(Shifting)
    request.addfinalizer(evaluation.MEASUREMENTS.pop)
    first, again, baseline = tmp_path / "first", tmp_path / "again", tmp_path / "baseline.json"
    shifted = row(run(first, attack="shift", members=1, settings={"shift.pixels": 3}), "shift")

    x, y = CleanUnit(plan().spec, shifted.images).images().batch(slice(None), "cpu")
    model = bench.load_ensemble("vanilla", out=first)
    right = [int((model(x.roll(n, -1)).argmax(1) == y).sum()) for n in (1, 2, 3)]
    assert shifted.accuracy == pytest.approx(sum(right) / 3 / len(y))
    (stored,) = profiles_of(Shifts, Collection.load([first]).profiles)
    assert stored.right == right

    repeat = [*shlex.split(shifted.command)[1:], "--out", again]
    assert command(*repeat, "--dry-run") == 0
    assert "not estimated" not in capsys.readouterr().out
    assert command(*repeat) == 0
    assert "under each threat" in capsys.readouterr().out
    assert row(bench.results(again), "shift").id == shifted.id
    assert f"{100 * shifted.accuracy:.1f}" in (again / "report/threats-digits.tex").read_text()

    (study := tmp_path / "study.toml").write_text(
        'defense = "vanilla"\nmembers = 1\nattack = "shift"'
    )
    assert (
        command("run", study, "--preset", "smoke", "--set", "shift.pixels=3", "--out", again) == 0
    )
    (line,) = re.findall(r"^shift.*", capsys.readouterr().out, re.MULTILINE)
    assert line.split()[-1] == f"{100 * shifted.accuracy:.1f}"

    assert command("check", baseline, "--update", "--out", first) == 0
    assert command("check", baseline, "--out", again) == 0
    gated = json.loads(baseline.read_bytes())
    next(s for s in gated["models"][0]["results"] if s["attack"] == "shift")["percent"] += 5
    baseline.write_text(json.dumps(gated))
    assert command("check", baseline, "--out", again) == 1


class Extended(TrainRequest):
    blur: Annotated[float, Option("Data", "X", decides=Decides.VALUE)] = 0.0


def test_a_new_option_joins_keys_series_and_command_only_when_it_is_used():
    def spec(kind, **fields):
        request = kind.of(defenses="vanilla", attacks="clean", **fields)
        return plan_training(request, find_preset("smoke"), need_data=True)[0].spec

    before, unused, used = spec(TrainRequest), spec(Extended), spec(Extended, blur=0.5)
    assert (unused.key, unused.series) == (before.key, before.series)
    assert used.key != before.key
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
    by_name = {each.cli_name: keys.measurement_revision(each) for each in planned.rows}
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
