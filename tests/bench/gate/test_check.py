import json
from datetime import timedelta
from xml.etree import ElementTree

import pytest

from reports.records import Headline, Profile, StoredFinding
from tests.bench.gate.commands import command
from tests.reports.factory import (
    AWKWARD,
    FLAG,
    FOREIGN,
    PROVENANCE,
    make_data,
    make_matrix,
    make_model,
    make_result,
    make_run,
    make_training,
    write_store,
)

LATER = PROVENANCE.model_copy(update={"created": PROVENANCE.created + timedelta(hours=1)})


def records(correct=50, images=100, attack="pgd", result=None, **model):
    model = make_model(**{"defense": "adp"} | model)
    fields = {"settings": {"steps": 50}} | (result or {})
    return [model, make_result(model, attack, "s" * correct + "b" * (images - correct), **fields)]


@pytest.fixture
def gate(tmp_path):
    """Make a baseline of some records, and check others against it."""

    def run(before, after, *flags, tolerances=None):
        path = tmp_path / "baseline.json"
        write_store(tmp_path / "before", *before)
        assert command("check", path, "--update", "--out", tmp_path / "before").code == 0
        if tolerances:
            path.write_text(json.dumps(json.loads(path.read_bytes()) | {"tolerances": tolerances}))
        write_store(tmp_path / "after", *after)
        return command("check", path, "--out", tmp_path / "after", *flags)

    return run


@pytest.mark.parametrize(
    ("after", "code", "words"),
    [
        (records(), 0, "Passed: 1 check."),
        (records(49), 0, "Passed"),
        (records(51), 0, "Passed"),
        (records(48), 1, "fell by 2 points"),
        (records(48, weights="new", settings={"alpha": 0}), 1, "New settings: alpha=0"),
        (records(52), 1, "rose by 2 points on unchanged weights: the attack is weaker"),
        (records(70, weights="new"), 0, "Passed"),
        (records(changed={"train.epochs": 3}, weights="new"), 0, "Passed"),
        ([], 1, "Missing: the store has no adp"),
        (records()[:1], 1, "Missing: the store has no such result"),
        (records(attack="fgsm"), 1, "not checked: 1 result"),
        (records(seed=1), 1, "Missing"),
        (records(members=5), 1, "Missing"),
        (records(rule="vote"), 1, "Missing"),
        (records(result={"eps": 0.005}), 1, "Missing"),
        (records(result={"norm": "l2"}), 1, "Missing"),
        (records(25, 50), 1, "Other images: 50, and the baseline has 100"),
        (records(result={"indices": list(range(1, 101))}), 1, "Other images"),
        (records(data=make_data(fingerprint="edited")), 1, "Other images"),
        (records(result={"settings": {"steps": 99}}), 1, "steps=99, and the baseline has steps=50"),
        (records(attack="pgd-short", result={"settings": {"steps": 2}}), 1, "Other attack"),
        (records(90, weights="new", flags=[FLAG]), 1, "New warnings about the model: zero-grad"),
    ],
)
def test_verdicts(gate, after, code, words):
    ended = gate(records(), after)
    assert (ended.code, words in ended.text) == (code, True), ended.text


def test_a_change_of_exactly_the_tolerance_passes(gate):
    assert gate(records(503, 1000), records(500, 1000), "--tolerance", 0.3).code == 0


def test_the_flag_overrides_the_files_tolerance(gate):
    assert gate(records(), records(49), "--tolerance", 0, tolerances={"accuracy": 5}).code == 1


def test_a_label_may_have_tolerances_of_its_own_and_an_update_keeps_them(tmp_path):
    path = tmp_path / "baseline.json"
    write_store(tmp_path, *records(), *records(defense="trs"))
    command("check", path, "--update", "--out", tmp_path)
    own = {"tolerances_by_label": {"trs": {"accuracy": 10}, "adp": {"loss": 1}}}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | own))
    command("check", path, "--update", "--out", tmp_path, "--tolerance", 3)
    assert own.items() <= json.loads(path.read_bytes()).items()
    write_store(tmp_path / "new", *records(48), *records(42, defense="trs"))
    assert command("check", path, "--out", tmp_path / "new").code == 0
    assert "1 of 3" in command("check", path, "--out", tmp_path / "new", "--tolerance", 5).text


@pytest.mark.parametrize(("newest", "code"), [(10, 1), (60, 0)])
def test_the_newest_weights_of_a_label_count(gate, newest, code):
    again = records(newest, series="again", provenance=LATER)
    assert gate(records(), [*records(), *again]).code == code


def test_a_later_variant_does_not_hide_a_regression(gate):
    variant = records(changed={"adp.alpha": 1}, provenance=LATER)
    assert gate(records(), [*records(10), *variant]).code == 1


def test_an_old_model_does_not_stand_in_for_a_new_one_without_results(gate):
    unfinished = records(series="again", provenance=LATER)[:1]
    assert gate(records(), [*records(), *unfinished]).code == 1


def test_the_points_of_a_sweep_are_not_mixed_up(gate):
    low, high = (records(n, changed={"adp.alpha": n}) for n in (20, 80))
    ended = gate([*low, *high], high)
    assert "FAIL adp (adp.alpha=20), model: Missing" in ended.text
    assert "Failed: 1 of 2 checks" in ended.text


def test_a_defense_with_vanillas_weights_fails_even_if_it_looks_better(gate):
    vanilla = records(60, defense="vanilla", weights="plain")
    ended = gate([*vanilla, *records()], [*vanilla, *records(60, weights="plain")])
    assert (ended.code, "They are vanilla's" in ended.text) == (1, True)


@pytest.mark.parametrize(
    ("tolerances", "changes"),
    [
        ({"confidence": 0.1}, {"measures": {"confidence": 0.7}}),
        ({"gradient_cosine": 0.1}, {"measures": {"gradient_cosine": 0.5}}),
        ({"gradient_cosine": 0.1}, {"measures": {}}),
        ({"loss": 0.1}, {"training": make_training(loss_curves=[[0.2, 0.9]])}),
        ({"steps": 0}, {"training": make_training(steps=7)}),
    ],
)
def test_a_mechanism_is_watched_where_it_has_a_tolerance(gate, tolerances, changes):
    assert gate(records(), records(**changes)).code == 0
    assert gate(records(), records(**changes), tolerances=tolerances).code == 1


def test_transfer_is_the_mean_rate_between_different_members(gate):
    model = make_model(members=2)
    before, after = ([model, make_matrix(model, fooled=[[80, 8], [n, 80]])] for n in (24, 40))
    ended = gate(before, after, tolerances={"transfer": 5})
    assert (ended.code, "20.00 30.00 10.00 5.00 FAIL" in ended.text) == (1, True)


@pytest.mark.parametrize("label", [AWKWARD, FOREIGN, "[red]a|b\x1b"])
def test_junit_and_markdown_name_the_failure_and_keep_text_as_text(gate, tmp_path, label):
    fine, junit = records(defense="gal"), tmp_path / "new" / "gate.xml"
    gate([*records(label=label), *fine], [*records(9, label=label), *fine], "--junit", junit)
    suite = ElementTree.parse(junit).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    (failed,) = suite.findall("testcase[failure]")
    assert failed.get("classname") == label.replace("\x1b", " ")
    summary = (tmp_path / "after" / "check.md").read_text("utf-8")
    assert summary.startswith("**Failed: 1 of 2 checks.**")
    assert "fell by 41 points" in summary
    assert "<i>" not in summary
    assert "a|b" not in summary


def test_an_update_keeps_the_tolerances_and_changes_one_line_for_one_result(tmp_path):
    path, run = tmp_path / "baseline.json", make_run(make_model())
    write_store(tmp_path, *run)
    command("check", path, "--update", "--out", tmp_path, "--tolerance", 3)
    before = path.read_text().splitlines()
    write_store(tmp_path, run[-1].model_copy(update={"outcomes": "b" * 50, "provenance": LATER}))
    command("check", path, "--update", "--out", tmp_path)
    (changed,) = set(path.read_text().splitlines()) - set(before)
    assert '"spsa"' in changed
    assert json.loads(path.read_bytes())["tolerances"] == {"accuracy": 3}


def test_a_damaged_result_is_named_fails_and_never_gets_into_a_baseline(gate, tmp_path):
    gate(records(), records())
    (damaged,) = (tmp_path / "after" / "records" / "results").iterdir()
    damaged.write_text(damaged.read_text().replace("sb", "ss"))
    words = ("check", tmp_path / "baseline.json", "--out", tmp_path / "after")
    ended = command(*words)
    assert (ended.code, f"{damaged} is damaged" in ended.text) == (1, True)
    assert command(*words, "--update").code == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--tolerance", "-1"], "from 0 to 100"),
        (["--tolerance", "nan"], "from 0 to 100"),
        (["--fail-under", "0.4"], "in percent, from 1 to 100"),
        (["--out", "nowhere"], "not a store"),
        (["--junit", "baseline.json"], "overwrite the baseline"),
        (["--junit", "after"], "Cannot write"),
        (["--update", "--junit", "x.xml"], "compares nothing"),
    ],
)
def test_bad_flags_exit_with_2(gate, flags, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ended = gate(records(), records(), *flags)
    assert (ended.code, words in ended.text) == (2, True), ended.text


def test_a_measure_that_is_not_a_number_fails(gate):
    after = records(measures={"confidence": float("nan")})
    assert gate(records(), after, tolerances={"confidence": 0.1}).code == 1


def test_a_tolerance_that_watches_nothing_is_remarked_on(gate):
    ended = gate(records(), records(), tolerances={"transfer": 0, "loss": 1})
    assert (ended.code, ended.text.endswith("not watched: transfer.")) == (0, True)


@pytest.mark.parametrize(
    ("revision", "weights", "code"), [("new", "new", 1), ("new", "old", 0), ("old", "new", 0)]
)
def test_the_attack_and_the_weights_may_not_change_together(gate, revision, weights, code):
    before = records(weights="old", result={"revision": "old"})
    assert gate(before, records(weights=weights, result={"revision": revision})).code == code


@pytest.mark.parametrize(
    ("now", "weights", "words"),
    [
        (0.0039, "new", "Passed"),
        (0.0037, "new", "The median fell by 0.0003"),
        (None, "new", "Passed"),
        (0.005, "old", "the attack is weaker"),
    ],
)
def test_a_model_that_no_image_survives_is_gated_by_its_curves_median(gate, now, weights, words):
    def curve(median, weights):
        return records(
            0, 3, "curve", {"eps": None, "distances": [0, median, None]}, weights=weights
        )

    ended = gate(curve(0.004, "old"), curve(now, weights))
    assert (ended.code, words in ended.text) == (int(words != "Passed"), True), ended.text


def test_a_baseline_without_revisions_takes_any(gate):
    assert gate(records(), records(weights="new", result={"revision": "new"})).code == 0


@pytest.mark.parametrize(
    ("stored", "remark"),
    [
        (records(attack="clean"), "no result under attack"),
        (records(0), "cannot fall by more than the tolerance of 1 under pgd, L∞ 0.01 (0%)"),
        (records(12, 24), "one of them is 4.17 points. A tolerance of 1 needs --images 100"),
        (records(), None),
    ],
)
def test_an_update_remarks_on_a_baseline_that_cannot_catch_a_loss(tmp_path, stored, remark):
    write_store(tmp_path, *stored)
    ended = command("check", tmp_path / "b.json", "--update", "--out", tmp_path)
    assert ended.code == 0
    assert remark in ended.text if remark else "Note" not in ended.text


def test_an_empty_store_makes_no_baseline(tmp_path):
    write_store(tmp_path, make_model())
    assert command("check", tmp_path / "b.json", "--update", "--out", tmp_path).code == 2
    assert not (tmp_path / "b.json").exists()


INVALID = StoredFinding(code="no-gradient", message="It is flat.", advice="", invalidates=True)
SUITE = {"attack": "worst-case", "result": {"suite": "fast-v1"}}
CURVE = {"eps": None, "distances": [0.1] * 100}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (records(), records(result={"flags": [INVALID]})),
        (records(), records(90, weights="new", result={"flags": [INVALID]})),
        (records(flags=[FLAG]), records(flags=[FLAG.model_copy(update={"invalidates": True})])),
        (
            records(**SUITE),
            records(**SUITE | {"result": {"suite": "fast-v1", "flags": [INVALID]}}),
        ),
        (records(0, 100, "curve", CURVE), records(0, 100, "curve", CURVE | {"flags": [INVALID]})),
        (
            records(),
            [*records(), *records(result={"flags": [INVALID]}, series="again", provenance=LATER)],
        ),
    ],
    ids=["same", "better", "of the model", "worst case", "curve", "after a valid one"],
)
def test_an_invalid_result_neither_passes_nor_makes_a_baseline(gate, tmp_path, before, after):
    ended = gate(before, after, "--tolerance", 100)
    assert (ended.code, "Invalid (" in ended.text) == (1, True), ended.text
    ended = command("check", tmp_path / "new.json", "--update", "--out", tmp_path / "after")
    assert (ended.code, "Invalid (" in ended.text) == (2, True), ended.text


def test_a_valid_attack_at_the_same_budget_is_gated_in_place_of_an_invalid_one(gate):
    flat = records(90, result={"flags": [INVALID]})
    ended = gate([*flat, *records(attack="square")], [*flat, *records(attack="square")])
    assert (ended.code, "Passed: 1 check." in ended.text) == (0, True)


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (records(40), "Passed: 2 checks"),
        (records(39), "floor: pgd, L∞ 0.01: 39% is under the floor of 40%"),
        ([*records(), *records(30, attack="mora")], "floor: mora, L∞ 0.01: 30% is under"),
        ([*records(), *records(5, result={"eps": 0.3})], "Passed"),
        (records(result={"flags": [INVALID]}), "floor: No valid accuracy"),
    ],
)
def test_the_floor_holds_the_lowest_accuracy_at_the_gated_budgets(gate, after, words):
    ended = gate(records(), after, "--tolerance", 20, "--fail-under", 40)
    assert (ended.code, words in ended.text) == (int("Passed" not in words), True), ended.text


def test_updates_keep_the_floor_so_small_losses_cannot_add_up(tmp_path):
    words = ("check", tmp_path / "b.json", "--out", tmp_path)
    write_store(tmp_path, *records(40))
    assert "Note" not in command(*words, "--update", "--fail-under", 40).text
    write_store(tmp_path, *records(39, result={"provenance": LATER}))
    assert "39% is under the floor of 40%" in command(*words, "--update").text
    assert command(*words).code == 1


def test_a_floor_with_no_robust_accuracy_to_hold_fails(gate):
    clean = records(attack="clean")
    assert gate(clean, clean, "--fail-under", 10).code == 1


@pytest.mark.parametrize("weights", ["old", "new"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": make_data(fingerprint="edited")}, "labels or preprocessing of"),
        ({"data": make_data(name="moved")}, "last measured with dataset=moved"),
        ({"images": 200}, "Other images: 200"),
        ({"correct": 30, "result": {"suite": "fast-v1", "revision": "2"}}, "another version"),
        ({"result": {"suite": "fast-v2"}}, "(fast-v2), L∞ 0.01, and the baseline has"),
        ({"result": {"suite": "adaptive-v1"}}, "other attacks, such as worst-case (adaptive-v1)"),
    ],
)
def test_another_way_of_measuring_is_named_with_the_way_to_renew(gate, change, words, weights):
    old = {"attack": "worst-case", "result": {"suite": "fast-v1", "revision": "1"}}
    ended = gate(records(weights="old", **old), records(weights=weights, **old | change))
    advice = "renew it with --update" if weights == "old" else "measure its old weights"
    assert (ended.code, words in ended.text, advice in ended.text) == (1, True, True), ended.text


@pytest.mark.parametrize(
    ("suite", "title", "flag"),
    [("fast-v1", "worst-case", "fast"), ("bim+pgd", "listed attacks", "bim,pgd")],
)
def test_a_baseline_of_other_attacks_says_which_to_ask_for(gate, suite, title, flag):
    old, new = (records(attack="worst-case", result={"suite": s}) for s in (suite, "triage-v1"))
    text = gate(old, new).text
    assert f"FAIL adp, {title} ({suite})" in text
    assert f"--attack ({flag}) and --images (100)" in text


def test_a_loss_against_a_baseline_without_revisions_may_be_a_stronger_attack(gate):
    ended = gate(records(), records(30, result={"revision": "new"}))
    assert (ended.code, "renew it with --update" in ended.text) == (1, True)


@pytest.mark.parametrize(
    ("accuracy", "rate", "more", "words"),
    [
        (0.3, 0.2, {}, "Passed: 4 checks"),
        (0.4, 0.2, {}, "Passed"),
        (0.2, 0.2, {}, "blur, L2 0.5: Accuracy fell by 10 points"),
        (0.3, 0.3, {}, "errors: The rate moved by +10 points"),
        (0.3, 0.2, {"flags": [INVALID]}, "Invalid"),
        (0.3, 0.2, {"images": 7}, "Other images: 7"),
    ],
)
def test_each_headline_of_an_unknown_measurement_is_watched(gate, accuracy, rate, more, words):
    def measured(weights, accuracy, rate, **more):
        model, result = records(weights=weights)
        headlines = [
            Headline(attack="blur", share=accuracy, eps=0.5, norm="l2"),
            Headline(attack="errors", share=rate, is_accuracy=False),
        ]
        fields = dict(result) | {"images": 100, "headlines": headlines} | more
        return model, result, Profile(**{name: fields[name] for name in Profile.model_fields})

    after = measured("new", accuracy, rate, **more)
    ended = gate(measured("old", 0.3, 0.2), after, "--fail-under", 45)
    assert (ended.code, words in ended.text) == (int("Passed" not in words), True), ended.text
