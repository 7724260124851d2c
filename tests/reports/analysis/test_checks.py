"""What a worst case counts, what deserves the name, and which warnings go with it."""

import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

import bench
from reports.analysis.grouping import scopes_of
from reports.formats.flat_rows import matrix_rows, result_rows
from reports.records.collection import Collection
from reports.sections.budgets import budget_figure
from reports.sections.ranking import ranking_tables
from reports.summary import print_summary
from tests.reports.factory import FLAG, collect, make_matrix, make_model, make_result, write_store

MODEL = make_model()
WORST = make_result(MODEL, "worst-case", "sssbb", eps=0.02)


def ranking_row(*records):
    table = ranking_tables(*scopes_of(collect(*records)))[0]
    return {str(c): str(cell) for c, cell in zip(table.columns, table.rows[0].cells, strict=True)}


def printed(collection):
    output = io.StringIO()
    print_summary(collection, Console(file=output, width=200))
    return output.getvalue()


@pytest.mark.parametrize(
    ("other", "known"),
    [
        ({"outcomes": "sbb"}, ("20.0↓", "autoattack: 2 images")),
        ({"outcomes": "sb", "indices": [1, 0]}, ("40.0↓", "autoattack: 1 image")),
        ({"outcomes": "bssss"}, ("40.0↓", "autoattack: 1 image")),  # Though it is weaker overall.
        ({"outcomes": "sbs", "eps": 0.01}, ("40.0↓", "autoattack at 0.01: 1 image")),
        ({"eps": None, "distances": [0.02, 0.021, None, 1, 1]}, ("40.0↓", "autoattack: 1 image")),
        ({"outcomes": "bbb", "eps": 0.03}, None),
        ({"outcomes": "bbb", "norm": "l2"}, None),
        ({"outcomes": "bbb", "eps": None}, None),
        ({"outcomes": "bb", "indices": [3, 9]}, None),
    ],
    ids=str,
)
def test_an_image_that_any_attack_broke_within_the_budget_is_broken(other, known):
    row = ranking_row(MODEL, WORST, make_result(MODEL, "autoattack", **{"eps": 0.02} | other))
    assert (row["Worst case"], row.get("Also broken by")) == (known or ("60.0", None))


def test_another_seeds_images_do_not_count():
    other = make_model(seed=1)
    row = ranking_row(MODEL, other, WORST, make_result(other, "pgd", "bbb"))
    assert row["Worst case"] == "60.0*"


def test_ranks_gaps_and_intervals_follow_the_lowered_worst_case():
    adp = make_model("adp")
    suites = [make_result(m, "worst-case", o) for m, o in ((MODEL, "s" * 20), (adp, "sb" * 10))]
    spsa = make_result(MODEL, "spsa", "s" + "b" * 19)
    (table,) = ranking_tables(*scopes_of(collect(MODEL, adp, *suites, spsa)))
    first, second = (list(map(str, row.cells)) for row in table.rows)
    assert first[:3] == ["1", "adp", "50.0"]
    # Nine images differ, all one way, so McNemar's p is 2 / 2^9.
    assert second[2:6] == ["5.0↓", "0.9–23.6", "100.0", "−45.0 (p = 0.004)°"]


def test_noise_in_a_randomised_models_shares_does_not_lower_its_worst_case():
    def shares(attack, expected):
        return make_result(MODEL, attack, "ssss", expected=expected)

    worst = shares("worst-case", [0.7, 0.8, 0.7, 0.8])
    for other, headline in (
        ([0.8, 0.7, 0.8, 0.8], "75.0"),
        ([0.6, 0.7, 0.7, 0.8], "70.0↓"),
        ([0.3, 1.0, 1.0, 1.0], "65.0↓"),
    ):
        assert ranking_row(MODEL, worst, shares("pgd", other))["Worst case"] == headline


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.text("sb", min_size=6, max_size=6), min_size=3, max_size=3))
def test_a_curve_counts_the_images_that_no_budget_so_far_has_broken(outcomes):
    standing = [
        100 * sum(all(o[image] == "s" for o in outcomes[:count]) for image in range(6)) / 6
        for count in range(4)
    ]
    for attack in ("pgd", "worst-case"):
        results = [make_result(MODEL, attack, o, eps=n / 100) for n, o in enumerate(outcomes, 1)]
        (curve,) = budget_figure(*scopes_of(collect(MODEL, *results))).curves
        assert curve.y == pytest.approx(standing)


def test_a_command_is_held_against_what_other_commands_stored(tmp_path):
    worst = make_result(MODEL, "worst-case", "s" * 20)
    store = write_store(tmp_path, MODEL, worst, make_result(MODEL, "spsa", "b" * 10))
    asked = Collection([store], {MODEL.id: MODEL}, [worst])
    (row,) = result_rows(asked)
    assert (row["accuracy"], row["best_known"], row["best_known_by"]) == (1, 0.5, "spsa=10")
    assert row["warnings"] == "partly-attacked"
    assert "50.0!↓" in printed(asked)
    assert "spsa met only 10 of the 20 images, and broke 10" in printed(asked)


def test_a_weak_attacks_command_shows_the_stored_worst_case_that_it_lowers(tmp_path):
    spsa = [make_result(MODEL, "spsa", "sbsbb", eps=0.02), listed("spsa", "sbsbb", eps=0.02)]
    store = write_store(tmp_path, MODEL, WORST, *spsa)
    text = printed(Collection([store], {MODEL.id: MODEL}, spsa))
    assert re.search(r"worst-case \(fast-v1\) +0.02 +5 +40.0↓", text)
    assert "no worst case" not in text
    assert "Warnings" not in text


def listed(attacks, outcomes="sssb-", **changes):
    broken_by = dict.fromkeys(attacks.split("+"), 0)
    return make_result(MODEL, "worst-case", outcomes, suite=attacks, broken_by=broken_by, **changes)


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize("attacks", ["fgsm", "bim+pgd"])
def test_weak_attacks_give_no_worst_case_but_in_rows(attacks, tmp_path):
    records = MODEL, listed(attacks), *(make_result(MODEL, name) for name in attacks.split("+"))
    text = printed(collect(*records))
    assert f"under {attacks} is no worst case" in text
    assert "add --attack triage" in text
    write_store(tmp_path, *records)
    folder = bench.report(tmp_path).parent
    files = [*folder.glob("*.tex"), *folder.glob("summaries/*")]
    for shown in (text, *(file.read_text("utf-8") for file in files)):
        assert not re.search("(?i)worst-case|Worst case &", shown)
    assert not list(folder.glob("ranking-*"))
    assert "worst-case" in list(bench.results(tmp_path).attack)


@pytest.mark.parametrize("attacks", ["mora", "fgsm+autoattack", "autoattack-reduced-short"])
def test_thorough_attacks_of_an_earlier_release_give_a_worst_case(attacks):
    assert ranking_row(MODEL, listed(attacks))["Worst case"] == "60.0"


def test_signs_of_masking_show_only_beside_gradient_attacks_that_do_not_adapt():
    model = make_model(masking=[FLAG])
    results = [make_result(model, attack) for attack in ("clean", "pgd", "cw", "spsa")]
    results[2] = make_result(model, "cw", norm="l2")
    results += [make_result(model, attack, adaptive=True) for attack in ("mora", "worst-case")]
    collection = collect(model, *results, make_matrix(model))
    assert [row["attack"] for row in result_rows(collection) if row["warnings"]] == ["cw", "pgd"]
    assert {row["warnings"] for row in matrix_rows(collection)} == {FLAG.code}
    text = printed(collection)
    assert re.findall(r"(?m)^(\S+) .*\d!", text) == ["pgd", "cw"]
    assert "cifar10: pgd at ε = 0.01, cw, transfer-matrix" in text
    assert "Warnings" not in printed(collect(model, *results[3:]))


def test_the_terminal_says_once_which_repair_broke_how_many():
    repairs = {"straight-through": 3, "soft-relu": 0}
    results = (make_result(MODEL, name, repairs=repairs) for name in ("triage", "worst-case"))
    text = printed(collect(MODEL, *results))
    assert re.findall(r"straight-through \(.*\) +0.01 +5 +(\d+)", text) == ["3"]
    assert "the gradient was passed around" in text
    assert "soft-relu" not in text
