"""Subclasses of the built-in defenses, and pairs of defenses."""

from dataclasses import dataclass

import pytest
import torch

import bench
from bench.store.cache import Store
from defenses import DEFENSES
from tests.bench.support import complete, plan, train_units


class Unchanged(bench.PgdAt):
    pass


@dataclass(frozen=True)
class Longer(Unchanged):
    steps: int = 7


@dataclass(frozen=True)
class Trades(bench.Defense):
    steps: int = 9


@dataclass(frozen=True)
class NoisyPgd(bench.Defense):
    """gaussian-noise+pgd-at, with digits' and smoke's settings, written by hand."""

    def transform(self, batch):
        return (batch.x + 0.2 * torch.randn_like(batch.x)).clamp(0, 1)

    def loss(self, members, batch):
        near = bench.pgd(members, batch.x, batch.y, eps=0.1, steps=2)
        return torch.nn.functional.cross_entropy(members[0](near), batch.y)


def weights(defense, folder, **fields):
    units, store = train_units(defense, members=1, **fields), Store(folder)
    complete(units, store)
    return units[0].header(store).digest


def test_every_built_in_defense_is_public_and_finds_its_own_work():
    assert all(getattr(bench, cls.__name__) is cls for cls in DEFENSES.values())
    assert plan(bench.PgdAt).spec.id == plan("pgd-at").spec.id


def test_an_empty_subclass_trains_as_its_parent(tmp_path):
    assert weights(Unchanged, tmp_path) == weights("pgd-at", tmp_path)


def test_a_setting_that_is_declared_anew_keeps_its_own_default():
    assert plan(Longer).spec.settings == {"eps": 0.1, "steps": 7, "fade_in": 0}
    assert plan(Trades).spec.settings == {"steps": 9}
    hat = plan("hat").spec.settings
    assert (hat["beta"], hat["eps"], hat["steps"]) == (2.5, 0.1, 2)


def test_a_pair_trains_as_the_two_written_together(tmp_path):
    pair = weights("gaussian-noise+pgd-at", tmp_path, settings={"gaussian-noise.sigma": 0.2})
    assert pair == weights(NoisyPgd, tmp_path)


def test_a_pairs_command_makes_it_again(cli, no_report, tmp_path):
    (tmp_path / "c++").mkdir()
    (tmp_path / "c++/mine.py").write_text("import bench\nclass Mine(bench.NFgsm): pass")
    cli(
        "run --preset smoke --attack clean --epochs 1 --set fdt.sigma=0.1 --set Mine.eps=0.02 "
        "--defense FDT_hybrid+c++/mine.py:Mine,c++/mine.py:Mine,fdt-random+adp"
    )
    found = bench.results().set_index("defense")
    assert set(found.index) == {"fdt-hybrid+Mine", "Mine", "fdt-random+adp"}
    assert found.confidence.is_unique
    assert "[1/" not in cli(found.command["fdt-hybrid+Mine"].removeprefix("bench ")).out


@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        ("trades+n-fgsm", "both have a loss"),
        ("n-fgsm+fdt-hybrid", "must come second"),
        ("vanilla+trades", "does nothing to the data"),
        ("gaussian-noise+vanilla", "adds nothing"),
        ("fdt-hybrid+adp", "images of its own"),
        ("fdt-released+dverge", "both define `recipe`"),
        ("gaussian-noise+fdt-random+trades", "more than two"),
        ("fdt-hybrid+trdes", "Did you mean 'trades'"),
    ],
)
def test_a_pair_that_cannot_be_combined_is_refused_with_the_reason(pair, reason):
    with pytest.raises(bench.InputError, match=reason):
        plan(pair)
