"""What is averaged, what is ranked together, and how things are told apart."""

import pytest

from reports.analysis.grouping import scopes_of
from reports.analysis.titles import give_titles
from reports.model.palette import BUILT_IN
from reports.records import Monitored
from reports.sections import accuracy, budgets, classes, cost, diversity, ranking
from reports.sections.accuracy import accuracy_table
from reports.text import budget
from tests.reports.factory import (
    FLAG,
    collect,
    make_benchmark,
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
        ("2", "gal", "−2.0 (within noise)°"),
        ("2", "trs", "−2.0 (within noise)°"),
        ("4", "vanilla", "−40.0 (p < 0.001)°"),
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
        ({"changed": {"adp.alpha": 1}}, "adp, alpha=1"),
        ({"arch": "resnet20"}, "adp, resnet20"),
        ({"members": 5}, "adp, 5 members"),
        ({"preset": "paper"}, "adp, paper preset"),
        ({"rule": "vote"}, "adp, vote"),
        ({"settings": {"beta": 2}}, "adp, beta=2"),
        ({"series": "b", "training": make_training(epochs=3)}, "adp, epochs=3"),
        ({"series": "0123456789"}, "adp, model 2"),
    ],
)
def test_namesakes_show_what_differs(other, shown):
    series = scope_of(make_model("adp"), make_model("adp", **other)).series
    assert [each.name for each in series].count(shown) == 1
    assert series[0].style.colour != series[1].style.colour
    assert series[0].style.marker == series[1].style.marker


def test_a_change_that_all_models_share_is_in_the_notes():
    model = make_model("adp", changed={"train.lr": 1})
    assert "train.lr=1" in accuracy_table(scope_of(model, worst(model, 1))).all_notes[0]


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


def test_a_shortened_suite_never_leads_a_whole_one():
    first, second = make_model("adp"), make_model("gal")
    short = [worst(model, 90, suite="fast-v1-short", shortened=True) for model in (first, second)]
    section = ranking.section([scope_of(first, second, *short, worst(second, 20))])
    assert "gal keeps 20.0%" in section.items[0].ranking.verdict


def test_vulnerability_by_class_adds_up():
    model = make_model()
    result = make_result(model, "worst-case", "sbbb-", predicted=[0, 7, 7, 2, 7])
    rows = dict(texts(classes.section([scope_of(model, result)]).items[1]))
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


def test_matrices_of_an_older_harness_are_not_averaged_with_newer_ones():
    models = [make_model(members=2, seed=seed) for seed in range(2)]
    old, new = (make_matrix(model, attacked=10, fooled=[[10, 2], [5, 10]]) for model in models)
    new = new.model_copy(update={"revision": "raised"})
    assert len(diversity.transfer_figure(scope_of(*models, old, new)).panels) == 2


def test_every_defense_is_in_every_figure():
    scope = scope_of(*make_benchmark([f"defense-{n}" for n in range(30)], images=20))
    assert len(diversity.transfer_figure(scope).panels) == 30
    assert {len(plot.curves) for plot in budgets.budget_figure(scope).panels} == {30}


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


def test_built_in_defenses_have_colours_of_their_own():
    assert len({style.colour for style in BUILT_IN.values()}) == len(BUILT_IN)


def test_budgets_are_written_as_people_type_them():
    assert [budget(eps) for eps in (0.01, 8 / 255, 0.2, 1.0)] == ["0.01", "8/255", "0.2", "1"]
    assert budget(0.25 / 255) == "0.25/255"


def test_variants_follow_their_defense_and_the_verdict_is_between_defenses():
    models = [
        make_model("pgd-at"),
        make_model("pgd-at", label="pgd-at, matched", changed={"pgd-at.eps": 0.015}),
        make_model("fdt-hybrid"),
        make_model("fdt-hybrid", label="no allocation", changed={"fdt-hybrid.allocation": "none"}),
        make_model("fdt-hybrid", label="5 members", members=5),
    ]
    (table,) = ranking.ranking_tables(scope_of(*models, *map(worst, models, (68, 67, 50, 70, 9))))
    assert [row[:2] for row in texts(table)] == [
        ["1", "pgd-at"],
        ["", "pgd-at, matched"],
        ["2", "fdt-hybrid"],
        ["", "fdt-hybrid, 5 members"],
        ["", "fdt-hybrid, no allocation"],
    ]
    assert "3 members" in table.all_notes[0]
    for words in (
        "pgd-at keeps 68.0% under attack at L∞ ε = 0.01 (2.55/255)",
        "18.0 points ahead of the next, fdt-hybrid, which is more than noise",
        "rests on one seed",
        "A variant, “fdt-hybrid, no allocation”, keeps 2.0 points more, which is within noise",
    ):
        assert words in table.ranking.verdict


def test_a_sweep_is_in_the_order_of_its_setting_and_all_carry_the_value():
    models = [
        make_model("adp", settings={"alpha": a}, changed={} if a == 2 else {"adp.alpha": a})
        for a in (10, 2, 0.5)
    ]
    models.append(make_model("gal"))
    table = accuracy_table(scope_of(*models, *map(worst, models, (30, 10, 20, 0))))
    assert [cell.text for cell in table.columns[3:6]] == [f"adp, alpha={a}" for a in (0.5, 2, 10)]


def test_a_sweep_under_another_recipe_leaves_the_plain_defense_its_name():
    shorter = {"train.epochs": 12}
    changes = ({}, shorter, shorter | {"adp.alpha": 10})
    models = [
        make_model("adp", settings={"alpha": changed.get("adp.alpha", 2)}, changed=changed)
        for changed in changes
    ]
    assert [series.name for series in scope_of(*models).series] == [
        "adp",
        "adp, 12 epochs, alpha=2",
        "adp, 12 epochs, alpha=10",
    ]


def test_defenses_on_two_kinds_of_network_are_ranked_apart():
    models = [make_model(d, arch=arch) for d in ("adp", "gal") for arch in ("cnn", "resnet20")]
    scopes = scopes_of(collect(*models, *(worst(model, 1) for model in models)))
    assert [(scope.name, [s.name for s in scope.series]) for scope in scopes] == [
        ("cifar10 (cnn)", ["adp", "gal"]),
        ("cifar10 (resnet20)", ["adp", "gal"]),
    ]


@pytest.mark.parametrize("of_the_model", [True, False])
def test_a_meaningless_number_is_shown_with_its_reason_and_is_not_ranked(of_the_model):
    flags = [FLAG.model_copy(update={"invalidates": True})]
    models = [make_model("adp", flags=flags if of_the_model else []), *map(make_model, "ab")]
    results = [worst(models[0], 99, flags=[] if of_the_model else flags)]
    scope = scope_of(*models, *results, *map(worst, models[1:], (20, 10)))
    table, figure, *_ = ranking.section([scope]).items
    assert [row[:3] for row in texts(table)] == [
        ["1", "a", "20.0"],
        ["2", "b", "10.0"],
        ["", "adp", "99.0×"],
    ]
    assert FLAG.message in table.all_notes[-1]
    assert "adp" not in table.ranking.verdict
    assert [curve.label for curve in figure.curves] == ["a", "b"]
    assert [cell.bold for cell in accuracy_table(scope).rows[0].cells[3:]] == [True, False, False]


def test_a_randomised_model_is_ranked_by_its_expected_accuracy():
    random, plain = make_model("adp"), make_model("gal")
    scope = scope_of(random, plain, worst(random, 94, expected=[0.72] * 100), worst(plain, 80))
    (table,) = ranking.ranking_tables(scope)
    assert [row[1:3] for row in texts(table)] == [["gal", "80.0"], ["adp", "72.0"]]


def test_the_worst_case_of_one_attack_is_no_second_row():
    model = make_model()
    alone = worst(model, 3, 5, suite="pgd", settings={"pgd": {}}, broken_by={"pgd": 2})
    table = accuracy_table(scope_of(model, alone, make_result(model, "pgd", "sssbb")))
    assert [row[0] for row in texts(table)] == ["pgd"]


def test_accuracy_by_true_class():
    model = make_model()
    result = make_result(model, "worst-case", "sb-ss", labels=[2, 2, 2, 2, 7])
    assert texts(classes.section([scope_of(model, result)]).items[0]) == [
        ["all classes", "5", "60.0"],
        ["bird", "4", "50.0"],
        ["horse", "1", "100.0"],
    ]


def test_the_frontier_joins_the_points_that_nothing_beats():
    models = list(map(make_model, "abc"))
    outcomes = "ssssss----", "sssbbbbbb-", "ssbbbbbb--"
    results = [make_result(m, "worst-case", o) for m, o in zip(models, outcomes, strict=True)]
    (plot,) = ranking.section([scope_of(*models, *results)]).items[1].panels
    assert plot.unbeaten == [(90, 30), (60, 60)]


def test_the_whole_curve_and_its_median():
    model = make_model()
    found = {"eps": None, "distances": [0, 0.01, 0.02, 0.04, None], "passes": 450}
    scope = scope_of(model, make_result(model, "curve", "-bbbs", **found))
    (curve,) = budgets.section([scope]).items[0].curves
    assert list(curve.y) == [20 * sum(x < d for d in (0.01, 0.02, 0.04, 9)) for x in curve.x]
    accuracies, *_, distances, passes = accuracy.section([scope]).items
    assert (accuracies.rows, texts(distances)) == ([], [["vanilla", "0.0200"]])
    assert texts(passes) == [["curve", "", "5", "90"]]


def test_robust_overfitting_shows():
    shares = {"epochs": [2, 4, 6], "clean": [0.5, 0.7, 0.8], "robust": [0.3, 0.5, 0.4]}
    training = make_training(monitored=[Monitored(images=100, eps=0.01, **shares)])
    robust, clean = cost.section([scope_of(make_model(training=training))]).items[1].curves
    assert (list(robust.x), robust.point_labels) == ([2, 4, 6], ["", "best 50.0", "last 40.0"])
    assert clean.y == pytest.approx([50, 70, 80])


def test_a_name_has_what_matters_and_no_path_or_long_list():
    recipe = {"init": "start.pth", "train.lr": 0.01, "train.optimizer": "sgd", "train.ema": 0.9}
    path = {"fdt-hybrid.surrogate": "some/long/path/to/the/surrogate.pth"}
    models = [
        make_model(defense, training=make_training(epochs=n), changed=own | {"train.epochs": n})
        for defense, n, own in [
            ("fdt-hybrid", 60, path),
            ("fdt-hybrid", 5, path | recipe),
            ("n-fgsm", 5, recipe),
            ("n-fgsm", 5, recipe | {"train.lr": 0.03}),
        ]
    ]
    scope = scope_of(*models)
    give_titles([scope], {})
    assert {series.name for series in scope.series} == {
        "FDT-hybrid, from scratch, 60 epochs",
        "FDT-hybrid, 5 epochs",
        "N-FGSM, 5 epochs, train.lr=0.01",
        "N-FGSM, 5 epochs, train.lr=0.03",
    }


def test_a_ranking_says_who_was_left_out_and_why():
    a, b, c, d, e = models = list(map(make_model, "abcde"))
    results = [worst(a, 1), worst(b, 2), worst(c, 1, suite="triage-v1"), worst(d, 1, images=50)]
    table = ranking.ranking_tables(scope_of(*models, *results, make_result(e, "clean")))[0]
    assert [note for note in table.all_notes if note.startswith("Left out")] == [
        "Left out, because they met triage-v1 instead: c.",
        "Left out, because they met fast-v1 on other images or with other settings: d.",
        "Left out, because they have no worst case at L∞ ε = 0.01: e.",
    ]


def test_published_numbers_stand_beside_a_ranking_and_are_marked():
    fdt, mine = make_model("fdt-hybrid"), make_model("mine")
    items = ranking.section([scope_of(fdt, mine, worst(fdt, 20), worst(mine, 30))]).items
    (table,) = (item for item in items if item.name.startswith("published-"))
    assert texts(table) == [
        ["fdt-hybrid", "100.0", "90.20 ± 0.03", "20.0", "48.48 ± 0.09", "51.56 ± 0.08"]
    ]
    marked = [column.detail == "published" for column in table.columns]
    assert [cell.italic for cell in table.rows[0].cells] == marked
    assert "differ from the paper's in architecture, training" in table.all_notes[-1]
