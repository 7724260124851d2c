from io import StringIO

import pytest
from rich.console import Console

import bench
from attacks.builtin import ATTACKS
from bench.config.request import Placement, TrainRequest
from bench.measure.outcomes import AttackUnit
from bench.pipeline import Pipeline
from bench.preflight import dry_run, estimate
from bench.preflight.dry_run import side_by_side
from tests.bench.running.toys import Toy
from tests.bench.support import plan, run


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    monkeypatch.setattr(estimate, "LONG_ENOUGH", 1e-9)


def listing(out, **fields):
    job = Pipeline(
        Placement(out=out, device="cpu", dry_run=True), Console(file=(text := StringIO()))
    )
    request = TrainRequest.of(**{"defenses": "vanilla", "attacks": "fgsm"} | fields)
    dry_run.print_plan(job.plan(request, job.choose_preset("smoke")), job)
    return text.getvalue().splitlines()


def line(lines, part):
    (found,) = (text for text in lines if part in text)
    return found


def test_it_tells_cached_from_to_do_and_changes_nothing(tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    run(tmp_path, members=1)
    before = files()
    lines = listing(tmp_path, members=2, attacks="fgsm,bim")
    assert line(lines, "member 1").startswith("cached")
    assert line(lines, "member 2").startswith("to do")
    assert " s  train" in line(lines, "member 2")
    assert "6 units, 1 cached, 5 to do." in lines
    assert files() == before


def test_it_needs_no_data_and_folds_a_long_plan(tmp_path):
    fields = {"dataset": "cifar10", "data_dir": tmp_path / "data", "seeds": list(range(20))}
    lines = listing(tmp_path / "runs", defenses="vanilla,fdt-hybrid", **fields)
    assert line(lines, "fdt-hybrid (20 ensembles)").endswith("160 units, 160 unknown")
    assert "280 units, 280 unknown." in lines
    assert len(lines) < 10
    assert list(tmp_path.iterdir()) == []


def attack_unit(attack, **settings):
    units = plan(attacks=attack, members=2, settings=settings).units
    return next(unit for unit in units if isinstance(unit, AttackUnit))


@pytest.mark.parametrize(
    ("attack", "settings", "gradients"),
    [
        ("fgsm", {}, 1),
        ("bim", {"bim.steps": 40}, 40 / 2),
        # With room in the batch, all three restarts look once at the frail image.
        ("pgd", {"pgd.steps": 20, "pgd.restarts": 3}, (20 + 1) * 3 / 2),
        ("cw", {"cw.steps": 30}, 30),
    ],
)
def test_counted_passes_are_those_of_the_attacks_definition(attack, settings, gradients):
    """Half of the images fall at once, and only attacks that drop those gain by it."""
    unit = attack_unit(attack, **settings)
    assert unit.passes()[1] == pytest.approx(2 * gradients, abs=2)


def test_every_built_in_attack_and_a_plugin_are_estimated(tmp_path):
    class Thrice(bench.Attack):
        def run(self, problem):
            problem.model(problem.x.repeat(3, 1, 1, 1))
            return problem.x

    assert attack_unit(Thrice).passes() == (2 * 3, 0)
    assert "ot estimated" not in " ".join(listing(tmp_path, attacks=list(ATTACKS)))


def test_an_attack_that_never_gives_up_is_not_estimated(tmp_path, monkeypatch):
    class Endless(bench.Attack):
        def run(self, problem):
            while True:
                problem.model(problem.x)

    monkeypatch.setattr("bench.measure.passes.SECONDS_TO_COUNT", 0.05)
    assert "not estimated" in line(listing(tmp_path, attacks=Endless), "  Endless at")


def test_workers_cannot_beat_the_longest_chain():
    units = [first := Toy("a"), Toy("b", (first,)), Toy("c"), Toy("d")]
    times = {unit.key: seconds for unit, seconds in zip(units, [2, 3, 4, 3], strict=True)}
    assert [side_by_side(units, times, at_once) for at_once in (1, 2, 9)] == [12, 6, 5]
