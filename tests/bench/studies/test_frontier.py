from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import bench
from reports.analysis.statistics import unbeaten
from reports.model.palette import style_of
from reports.records.collection import Collection
from reports.records.study_record import read_studies
from reports.sections.frontier import robust_at
from reports.sections.studies.study_sections import study_sections

SMALL = {"preset": "smoke", "members": 1, "attack": "fgsm", "images": 200, "quiet": True}


@dataclass(frozen=True)
class Fgsm(bench.Defense):
    eps: float = 0.1

    def tradeoff(self):
        return bench.Tradeoff("eps", [0, 0.15, 0.3])

    def loss(self, members, batch):
        x = bench.pgd(members, batch.x, batch.y, eps=self.eps, steps=1)
        return super().loss(members, replace(batch, x=x))


def items(out):
    collection = Collection.load([out])
    sections = study_sections(read_studies(collection), collection)
    return {item.name: item for section in sections for item in section.items}


def points(frame, defense):
    """Each try's clean and worst-case accuracy, in percent."""
    own = frame[frame.defense == defense].fillna({"changed": ""})
    table = own.pivot_table("accuracy", "changed", "attack")
    return 100 * table[["clean", "worst-case"]]


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    return out, bench.frontier([Fgsm, "gaussian-noise", "vanilla"], out=out, **SMALL)


def test_beaten_points_are_left_out_and_the_rest_are_joined_by_lines():
    tries = [(90, 10), (80, 50), (85, 5), (70, 40), (80, 45), (90, 10)]
    assert [tries[at] for at in unbeaten(tries)] == [(80, 50), (90, 10)]
    assert [robust_at(clean, tries) for clean in (70, 80, 82.5, 90)] == [50, 50, 40, 10]


def test_every_defense_gets_as_many_tries_as_the_one_with_fewest(measured):
    _, frame = measured
    assert [len(points(frame, name)) for name in ("Fgsm", "gaussian-noise", "vanilla")] == [3, 3, 1]
    assert {"gaussian-noise.sigma=0.02", "gaussian-noise.sigma=0.32"} < set(frame.changed)
    assert set(frame.eps.dropna()) == {0.1}


def test_a_frontier_has_its_defenses_own_colour_and_marker(measured):
    (plot,) = items(measured[0])["frontier-digits"].panels
    assert [curve.style for curve in plot.curves] == [
        style_of(curve.label.split()[0]) for curve in plot.curves
    ]


def test_the_table_at_equal_clean_accuracy_follows_the_tries_and_stops_where_they_do(measured):
    out, frame = measured
    table = items(out)["frontier-digits-equal-clean"]
    assert len(table.rows) > 2
    for row in table.rows:
        level, *cells, ahead, lead = row.cells
        for heading, cell in zip(table.columns[1:], cells, strict=False):
            tries = points(frame, heading.text).round(6).to_numpy()
            if level.value > tries[:, 0].max():
                assert not cell.number
                continue
            best = [p for p in tries if not any((q >= p).all() and (q > p).any() for q in tries)]
            assert cell.value == pytest.approx(
                np.interp(level.value, *np.array(sorted(map(tuple, best))).T)
            )
            low, high = map(float, cell.detail.split("–"))
            assert low < cell.value < high
        values = sorted((cell.value for cell in cells if cell.number), reverse=True)
        if len(values) > 1:
            assert lead.value == pytest.approx(values[0] - values[1])
            assert ahead.text == table.columns[1 + [c.value for c in cells].index(values[0])].text

    # One point's interval is a binomial's.
    alone = table.rows[-1].cells[3]
    low, high = map(float, alone.detail.split("–"))
    error = (alone.value * (100 - alone.value) / 200) ** 0.5
    assert (high - low) / 2 == pytest.approx(1.96 * error, rel=0.15)


def test_min_clean_chooses_on_the_validation_split_and_tests_only_the_choice(tmp_path):
    frame = bench.frontier([Fgsm], min_clean=80, out=tmp_path, **SMALL)
    tries = points(frame[frame.split == "val"], "Fgsm")
    assert len(tries) == 3
    assert tries.clean.min() < 80
    best = tries[tries.clean >= 80]["worst-case"].idxmax()
    assert list(points(frame[frame.split == "test"], "Fgsm").index) == [best]
    assert "frontier-digits-choice" in items(tmp_path)
    with pytest.raises(bench.BenchError, match="No try reached"):
        bench.frontier([Fgsm], min_clean=100, out=tmp_path, **SMALL)


def test_the_command_and_a_study_file_make_the_same_frontier(cli, no_report):
    Path("mine.toml").write_text(
        'layout = "frontier"\ntries = 2\ndefense = "gaussian-noise+n-fgsm"\nmembers = 1\n'
        'attack = "fgsm"'
    )
    frame = bench.run_study("mine.toml", preset="smoke", epochs=1, quiet=True)
    assert frame.changed.str.contains("n-fgsm.eps").all()
    printed = cli(
        "frontier --defense gaussian-noise+n-fgsm --tries 2 --members 1 --attack fgsm "
        "--preset smoke --epochs 1"
    ).out
    assert "[1/" not in printed
    assert "eps=0.0125" in printed
    with pytest.raises(bench.InputError, match="put --members in its file"):
        bench.run_study("mine.toml", members=2)
    with pytest.raises(bench.InputError, match="Did you mean 'preset'"):
        bench.run_study("table2", presett="smoke")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--defense vanilla", "`tradeoff`"),
        ("--tries 6", "has 5 different values"),
        ("--tries 1", "greater than or equal to 2"),
        ("--set fdt.sigma=0", "has 1 different value"),
        ("--min-clean 0.85", "Did you mean 85?"),
        ("--min-clean 85 --split val", "both splits"),
        ("--eps 0.1,0.2", "one budget"),
        ("--attack clean", "an attack with a budget"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, flags, message):
    assert message in cli(f"frontier --preset smoke {flags}", code=2).err
    assert not Path("runs").exists()
