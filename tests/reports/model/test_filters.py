"""Whatever a filter shows, the whole report shows too."""

import csv
import random
import re

import pytest

import bench
from tests.reports.factory import FLAG, frontier_store, make_model, make_result, write_store

pytestmark = pytest.mark.usefixtures("no_drawing")

ROW_NAMES = {
    "Defense",
    "Model",
    "Attack",
    "ε",
    "Images",
    "Setting",
    "Class",
    "Taken for",
    "id",
}


def numbers(folder):
    """Every field of every table, by its file, the names of its row, and its column."""
    found = {}
    for path in folder.glob("*.csv"):
        header, *rows = csv.reader(path.read_text("utf-8").splitlines())
        width = {"pairs": 2, "matrices": 9}.get(path.stem.partition("-")[0], 1)
        names = [i for i, name in enumerate(header) if i < width or name in ROW_NAMES]
        for row in rows:
            for place, (column, field) in enumerate(zip(header, row, strict=True)):
                if re.search(r"\d", field) and column not in ("Caveats", "Where", "Meaning"):
                    key = path.name, *(row[i] for i in names), column, header[:place].count(column)
                    found.setdefault(key, set()).add(field)
    return found


def verdicts(folder):
    return set(re.findall(r"\\textbf{(On .*)}", (folder / "main.tex").read_text()))


@pytest.fixture
def store(tmp_path):
    return frontier_store(tmp_path / "store")


def test_every_number_of_a_filtered_report_is_that_of_the_whole(store, tmp_path):
    whole = bench.report(store).parent
    expected, rng = numbers(whole), random.Random(0)
    options = {
        "defense": ["trades", "n-fgsm", "vanilla", "trades-beta-24", "n-fgsm-eps-1", "dverge"],
        "attack": ["fast", "pgd", "fgsm", "worst-case"],
        "eps": [0.01, 0.02],
    }
    for number in range(8):
        kinds = rng.sample(sorted(options), rng.randint(1, 3))
        choice = {kind: rng.sample(options[kind], rng.randint(1, 2)) for kind in kinds}
        folder = bench.report(store, to=tmp_path / str(number), **choice).parent
        shown = numbers(folder)
        assert len(shown) > 50
        assert {k: v for k, v in shown.items() if not v <= expected.get(k, set())} == {}, choice
        if "eps" not in choice:
            assert verdicts(folder) <= verdicts(whole)


def test_choosing_a_defense_keeps_all_of_its_tries(store, tmp_path):
    folder = bench.report(store, defense="trades,n-fgsm", to=tmp_path / "paper").parent
    tries, beaten = ((folder / f"frontier-{n}.md").read_text("utf-8") for n in ("tries", "beaten"))
    assert (tries.count("| TRADES |"), tries.count("| N-FGSM |")) == (3, 2)
    assert (beaten.count("| N-FGSM |"), "DVERGE" in tries) == (1, False)


def test_a_label_on_one_try_moves_no_number(store, tmp_path):
    named = frontier_store(tmp_path / "named", labels={("trades", 24): "strong"})
    plain, other = (bench.report(s).with_name("frontier-equal-clean.csv") for s in (store, named))
    assert plain.read_text("utf-8") == other.read_text("utf-8")


def test_a_filter_keeps_only_the_warnings_and_advice_of_what_it_shows(tmp_path):
    adp, gal = make_model("adp"), make_model("gal")
    results = [make_result(m, attack) for m in (adp, gal) for attack in ("bim", "fgsm")]
    write_store(tmp_path, adp, gal, *results, make_result(adp, "pgd", flags=[FLAG]))
    for choice, warned in (({"attack": "pgd"}, 1), ({"attack": "bim"}, 0), ({"defense": "gal"}, 0)):
        folder = bench.report(tmp_path, to=tmp_path / "paper", **choice).parent
        assert sum(FLAG.advice in path.read_text("utf-8") for path in folder.glob("*.md")) == warned
