"""Best known figures, and the warnings that come of comparing a model's records."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from reports.analysis.grouping import scopes_of
from reports.formats.flat_rows import result_rows
from reports.records.collection import Collection
from reports.sections.budgets import budget_figure
from reports.sections.ranking import ranking_tables
from reports.summary import print_summary
from tests.reports.factory import collect, make_model, make_result, write_store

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
        ({"outcomes": "sbb"}, "20.0 (autoattack: 2 images)"),
        ({"outcomes": "sb", "indices": [1, 0]}, "40.0 (autoattack: 1 image)"),
        ({"outcomes": "bssss"}, "40.0 (autoattack: 1 image)"),  # Though it is weaker overall.
        ({"outcomes": "sbs", "eps": 0.01}, "40.0 (autoattack at 0.01: 1 image)"),
        ({"eps": None, "distances": [0.02, 0.021, None, 1, 1]}, "40.0 (autoattack: 1 image)"),
        ({"outcomes": "bbb", "eps": 0.03}, None),
        ({"outcomes": "bbb", "norm": "l2"}, None),
        ({"outcomes": "bbb", "eps": None}, None),
        ({"outcomes": "bb", "indices": [3, 9]}, None),
    ],
    ids=str,
)
def test_an_image_that_any_attack_broke_within_the_budget_is_broken(other, known):
    row = ranking_row(MODEL, WORST, make_result(MODEL, "autoattack", **{"eps": 0.02} | other))
    assert (row["Worst case"], row.get("Best known")) == ("60.0↓" if known else "60.0", known)


def test_another_seeds_images_do_not_count():
    other = make_model(seed=1)
    assert "Best known" not in ranking_row(MODEL, other, WORST, make_result(other, "pgd", "bbb"))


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
    assert row["warnings"] == "black-box-wins"
    assert "50.0 (spsa: 10 images)" in printed(asked)
    assert "spsa, which sees no gradients, broke 10 images" in printed(asked)


@pytest.mark.parametrize(("broken", "warnings"), [(6, ""), (7, "one-step-wins")])
def test_one_step_must_win_clearly(broken, warnings):
    fgsm = make_result(MODEL, "fgsm", "b" * broken, indices=list(range(10, 10 + broken)))
    rows = result_rows(collect(MODEL, fgsm, make_result(MODEL, "pgd", "s" * 20)))
    assert [row["warnings"] for row in rows] == ["", warnings]


@pytest.mark.parametrize(
    ("members", "also", "warned"),
    [(3, "bim", True), (1, "bim", False), (3, "mora", False), (3, "triage", False)],
)
def test_an_ensemble_needs_an_attack_that_is_made_for_ensembles(members, also, warned):
    model = make_model(members=members)
    worst = make_result(model, "worst-case", suite="pgd", broken_by={"pgd": 1})
    text = printed(collect(model, worst, make_result(model, also)))
    assert ("No attack made for ensembles" in text) == warned
