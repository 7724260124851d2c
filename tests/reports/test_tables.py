"""What is averaged, what is ranked together, and how things are told apart."""

import pytest

from reports.analysis.grouping import scopes_of
from reports.model.palette import BUILT_IN
from reports.sections import budgets, diversity, failures, ranking
from reports.sections.accuracy import accuracy_table
from reports.text import budget
from tests.reports.factory import (
    FLAG,
    collect,
    make_data,
    make_matrix,
    make_model,
    make_result,
    make_training,
)


def scope_of(*records):
    (scope,) = scopes_of(collect(*records))
    return scope


def texts(table):
    return [[str(cell) for cell in row.cells] for row in table.rows]


def worst(model, survivors, images=100, **changes):
    return make_result(model, "worst-case", ("s" * survivors).ljust(images, "b"), **changes)


def test_seeds_are_averaged_and_one_seed_has_no_error():
    models = [make_model("adp", 0), make_model("adp", 1), make_model("gal")]
    scope = scope_of(*models, *map(worst, models, (40, 50, 30)))
    table = accuracy_table(scope)
    assert texts(table)[0] == ["worst-case (fast-v1)", "0.01", "100", "45.0 ± 5.0", "30.0"]
    assert [cell.bold for cell in table.rows[0].cells[3:]] == [True, False]


def test_the_ranking_shares_places_and_says_what_is_noise():
    models = [make_model(name) for name in ("vanilla", "adp", "gal", "trs")]
    (table,) = ranking.ranking_tables(scope_of(*models, *map(worst, models, (10, 50, 48, 48))))
    assert [(row[0], row[1], row[5]) for row in texts(table)] == [
        ("1", "adp", ""),
        ("2", "gal", "−2.0 (within noise)"),
        ("2", "trs", "−2.0 (within noise)"),
        ("4", "vanilla", "−40.0 (p < 0.001)"),
    ]
    assert texts(table)[0][3] == "40.4–59.6"


@pytest.mark.parametrize(
    "other",
    [
        {"eps": 0.02},
        {"eps": 0.010000001},
        {"norm": "l2"},
        {"suite": "standard-v1"},
        {"settings": {"pgd": {"steps": 100}}},
        {"indices": list(range(1, 101))},
        {"images": 50},
    ],
    ids=str,
)
def test_only_like_results_are_ranked_together(other):
    first, second = make_model("adp"), make_model("gal")
    scope = scope_of(first, second, worst(first, 10), worst(second, 0, **other))
    tables = ranking.ranking_tables(scope)
    assert [len(table.rows) for table in tables] == [1, 1]
    assert tables[0].name != tables[1].name
    assert tables[0].caption != tables[1].caption
    one, two = texts(accuracy_table(scope))
    assert one[:3] != two[:3]
    assert sorted(one[3:] + two[3:]) == ["", "", "0.0", "10.0"]


@pytest.mark.parametrize("other", [{"fingerprint": "another"}, {"split": "val"}], ids=str)
def test_other_data_of_the_same_name_is_kept_apart(other):
    first, second = make_model("adp"), make_model("gal", data=make_data(**other))
    tables = map(
        accuracy_table, scopes_of(collect(first, second, worst(first, 1), worst(second, 2)))
    )
    one, two = tables
    assert one.name != two.name
    assert one.title != two.title


@pytest.mark.parametrize(
    ("other", "shown"),
    [
        ({"changed": {"adp.alpha": 1}}, "adp (alpha=1)"),
        ({"arch": "resnet20"}, "adp (resnet20)"),
        ({"members": 5}, "adp (5 members)"),
        ({"preset": "paper"}, "adp (paper preset)"),
        ({"rule": "vote"}, "adp (vote)"),
        ({"settings": {"beta": 2}}, "adp (beta=2)"),
        ({"series": "b", "training": make_training(epochs=3)}, "adp (epochs=3)"),
        ({"series": "0123456789"}, "adp (series 01234567)"),
    ],
)
def test_namesakes_show_what_differs(other, shown):
    series = scope_of(make_model("adp"), make_model("adp", **other)).series
    assert [each.name for each in series].count(shown) == 1
    assert series[0].style.colour == series[1].style.colour
    assert series[0].style.marker != series[1].style.marker


def test_a_change_that_all_models_share_is_in_the_notes():
    model = make_model("adp", changed={"train.epochs": 1})
    assert "train.epochs=1" in accuracy_table(scope_of(model, worst(model, 1))).all_notes[0]


def test_a_number_carries_its_own_caveats():
    first, second = make_model("adp", 0), make_model("adp", 1)
    results = [
        make_result(first, "fgsm"),
        *(make_result(model, "pgd-short", shortened=True) for model in (first, second)),
        make_result(first, "spsa"),
        make_result(second, "spsa", flags=[FLAG]),
    ]
    table = accuracy_table(scope_of(first, second, *results))
    assert [row[3] for row in texts(table)] == ["60.0*", "60.0 ± 0.0†", "60.0 ± 0.0!", "2"]
    assert [note[0] for note in table.all_notes[-3:]] == ["*", "†", "!"]


@pytest.mark.parametrize(
    ("other", "signs"),
    [
        ({"outcomes": "sbb"}, "↓"),
        ({"outcomes": "sb", "indices": [1, 0]}, "↓"),
        ({"outcomes": "sbb", "eps": 0.02}, ""),
        ({"outcomes": "sssbb"}, ""),
        ({"outcomes": "bb", "indices": [3, 4]}, ""),
    ],
    ids=str,
)
def test_a_worst_case_that_another_attack_beats_on_the_same_images_is_marked(other, signs):
    model = make_model()
    scope = scope_of(model, worst(model, 3, images=5), make_result(model, "autoattack", **other))
    assert texts(accuracy_table(scope))[0][3] == "60.0" + signs


def test_a_shortened_suite_never_leads_a_whole_one():
    first, second = make_model("adp"), make_model("gal")
    short = [worst(model, 90, suite="fast-v1-short", shortened=True) for model in (first, second)]
    section = ranking.section([scope_of(first, second, *short, worst(second, 20))])
    assert "gal keeps 20.0%" in section.messages[0]


def test_vulnerability_by_class_adds_up():
    model = make_model()
    result = make_result(model, "worst-case", "sbbb-", predicted=[0, 7, 7, 2, 7])
    rows = dict(texts(failures.section([scope_of(model, result)]).items[0]))
    assert [rows[name] for name in ("all classes", "horse", "bird", "cat")] == [
        "60.0",
        "40.0",
        "20.0",
        "0.0",
    ]


def test_heat_maps_draw_accuracy_averaged_over_seeds():
    models = [make_model(members=2, seed=seed) for seed in range(3)]
    matrices = [
        make_matrix(models[0], attacked=10, fooled=[[10, 2], [5, 10]]),
        make_matrix(models[1], attacked=20, fooled=[[20, 8], [10, 20]]),
        make_matrix(models[2], attacked=0, fooled=[[0, 0], [0, 0]]),
    ]
    (panel,) = diversity.transfer_figure(scope_of(*models, *matrices)).panels
    assert panel.values == [[0, 70], [50, 0]]


def test_too_many_heat_maps_keep_vanilla_though_it_ranks_last():
    models = [make_model(f"defense-{n}", members=2) for n in range(diversity.PANELS)]
    models.append(make_model("vanilla", members=2))
    matrices = [make_matrix(model, attacked=10, fooled=[[10, 2], [5, 10]]) for model in models]
    results = [worst(model, 90 - place) for place, model in enumerate(models)]
    *_, figure = diversity.section([scope_of(*models, *matrices, *results)]).items
    titles = [panel.title for panel in figure.panels]
    assert titles == [model.label for model in (models[-1], *models[:-2])]


def test_a_curve_starts_at_clean_accuracy_and_keeps_to_the_same_images():
    model = make_model("dverge")
    results = [
        make_result(model, outcomes="sbbb-", eps=0.02),
        make_result(model, outcomes="sssb-", eps=0.01),
        make_result(model, outcomes="bb", eps=0.03),
    ]
    (curve,) = budgets.budget_figure(scope_of(model, *results)).curves
    assert (curve.x, curve.y) == ([0, 0.01, 0.02], [80, 60, 20])
    assert curve.style == BUILT_IN["dverge"]


def test_built_in_defenses_have_colours_and_markers_of_their_own():
    assert len({style.colour for style in BUILT_IN.values()}) == len(BUILT_IN)
    assert len({style.marker for style in BUILT_IN.values()}) == len(BUILT_IN)


def test_budgets_are_written_as_people_type_them():
    assert [budget(eps) for eps in (0.01, 8 / 255, 0.2, 1.0)] == ["0.01", "8/255", "0.2", "1"]
