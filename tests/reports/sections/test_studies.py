import re

import pytest

from reports.build import write_report
from reports.records.collection import Collection
from reports.records.sealed import write_sealed
from reports.records.study_record import (
    read_studies,
)
from reports.sections.studies.published import published_tables
from reports.sections.studies.study_sections import study_sections
from tests.reports.factory import (
    AWKWARD,
    collect,
    make_data,
    make_matrix,
    make_model,
    make_result,
    make_run,
    make_study,
    write_store,
)

HALF = "s" * 500 + "b" * 500


def paper_model(defense="fdt-hybrid", seed=0, **changes):
    return make_model(defense, seed, **{"preset": "paper", "arch": "resnet20"} | changes)


def shown(study, *records):
    (section,) = study_sections([study], collect(*records))
    return section


def grid(table):
    return [[str(cell) for cell in row.cells] for row in table.rows]


def save(root, studies, *records):
    store = write_store(root, *records)
    for study in studies:
        write_sealed(store.studies / f"{study.name}.json", study)
    return store


def test_ours_the_published_figure_and_their_difference():
    records = (model := paper_model()), make_result(model, "pgd", HALF)
    ours, beside = shown(make_study(*records), *records).items
    assert grid(ours) == [["pgd", "0.01", "50.0"]]
    assert [row[2:] for row in grid(beside)] == [
        ["ours", "50.00"],
        ["published", "48.48 ± 0.09"],
        ["difference", "1.52"],
    ]
    assert "not comparable" not in " ".join([beside.title, *beside.all_notes]).lower()


@pytest.mark.parametrize(
    ("of_model", "of_result", "reason"),
    [
        ({"preset": "quick"}, {}, "the quick preset"),
        ({"data": make_data("digits")}, {}, "ours is on digits"),
        ({"data": make_data(official=False)}, {}, "not the official split"),
        ({"changed": {"train.epochs": 20}}, {}, "train.epochs=20"),
        ({"rule": "vote"}, {}, "combined by vote"),
        ({"defense": "trs"}, {}, "its author's CIFAR weights"),
        ({}, {"shortened": True}, "shortened"),
        ({}, {"changed": {"pgd.steps": 99}}, "pgd.steps=99"),
        ({}, {"outcomes": "sb"}, "of 2 images"),
    ],
)
def test_what_is_not_comparable_says_why(of_model, of_result, reason):
    model = paper_model(**of_model)
    result = make_result(model, **{"outcomes": HALF} | of_result)
    _, beside = shown(make_study(model, result), model, result).items
    assert "Not comparable" in beside.title
    assert any(reason in note for note in beside.all_notes if note.startswith("≠"))


def test_a_missing_result_is_an_empty_cell_and_never_the_published_value():
    adp, fdt = paper_model("adp"), paper_model()
    records = adp, make_result(adp, "pgd", HALF), fdt, make_result(fdt, "pgd", HALF)
    section = shown(make_study(*records), *records[:2])
    ours, beside = section.items
    assert grid(ours) == [["pgd", "0.01", "50.0", ""]]
    assert [row[-1] for row in grid(beside)] == ["", "48.48 ± 0.09", ""]
    assert section.messages[0].startswith("1 of 2 results are missing")


def test_the_paper_repeats_its_main_result_in_four_tables():
    tables = published_tables()
    repeats = tables["table1"][0], tables["table2"][6], tables["table8"][1], tables["table9"][1]
    rows = ("clean", None), ("fgsm", 0.02), ("pgd", 0.02), ("autoattack", 0.02)
    for line in repeats:
        assert [line.numbers[row].value for row in rows] == [90.20, 58.04, 20.01, 19.42]


def test_no_published_accuracy_rises_with_the_budget():
    for line in (line for lines in published_tables().values() for line in lines):
        for (attack, eps), cell in line.numbers.items():
            if eps == 0.01:
                assert cell.value >= getattr(line.numbers.get((attack, 0.02)), "value", 0)


def test_merged_stores_add_their_seeds_to_a_study(tmp_path):
    for seed, outcomes in enumerate(["sbbb", "sssb"]):
        records = (model := paper_model(seed=seed)), make_result(model, "pgd", outcomes)
        save(tmp_path / str(seed), [make_study(*records)], *records)
    merged = Collection.load([tmp_path / "0", tmp_path / "1"])
    (section,) = study_sections(read_studies(merged), merged)
    assert grid(section.items[0]) == [["pgd", "0.01", "50.0 ± 25.0"]]


def test_figures_draw_the_measured_numbers():
    model = paper_model()
    results = make_result(model, "pgd", "ssb-"), make_result(model, "pgd", "sbb-", eps=0.02)
    records = model, *results, make_matrix(model)

    def panel(layout):
        return shown(make_study(*records, layout=layout), *records).items[0].panels[0]

    (budgets,), (tradeoff,) = panel("budgets").curves, panel("tradeoff").curves
    assert (budgets.x, budgets.y) == ([0, 0.01, 0.02], [75, 50, 25])
    assert (tradeoff.x, tradeoff.y) == ([75], [50])
    assert panel("transfer").values[0][1] == pytest.approx(100 * (1 - 11 / 80))


@pytest.mark.parametrize("layout", ["budgets", "tradeoff"])
@pytest.mark.parametrize(("suite", "panels"), [("triage-v1", 1), ("triage", 1), ("fast-v1", 2)])
def test_the_worst_case_of_one_attack_is_not_drawn_twice(layout, suite, panels):
    model = paper_model()
    worst = make_result(model, "worst-case", "sb", suite=suite)
    records = model, make_result(model, "triage", "sb"), worst
    assert len(shown(make_study(*records, layout=layout), *records).items[0].panels) == panels


def test_every_layout_compiles_under_any_name_and_a_damaged_study_is_named(tmp_path, compiled):
    records = [*make_run(paper_model()), *make_run(paper_model("adp", label=AWKWARD))]
    layouts = {"table2": "table", "main": "transposed", "cost": "budgets", "empty": "table"}
    studies = [
        make_study(*records, name=name, layout=layout, title=AWKWARD, timing=True)
        for name, layout in layouts.items()
    ]
    studies[-1] = make_study(*make_run(paper_model("gal")), name="empty", layout="transfer")
    store = save(tmp_path, studies, *records)
    (store.studies / "cut.json").write_text("{")
    page = write_report(Collection.load([tmp_path]), store.report).read_text(encoding="utf-8")
    assert "cut.json" in page
    assert "<i>" not in page
    inputs = re.findall(r"\\input{(.*)\.tex}", (store.report / "main.tex").read_text())
    assert {"table2", "table2-published", "study-main", "study-cost"} <= set(inputs)
    assert "48.48" not in (store.report / "table2.tex").read_text()
    text = compiled(store.report)
    assert f"{AWKWARD}: accuracy" in text
    assert "48.48" in text


def test_a_sweep_is_in_its_settings_order_and_the_default_carries_its_value():
    models = [paper_model(settings={"tau2": value}) for value in (1.0, 1.6, 0.4)]
    records = [*models, *(make_result(model, "pgd", HALF) for model in models)]
    study = make_study(*records, published=None, notes=["Said once.", "Said once."])
    for entry, value in zip(study.blocks[0].entries[1:], (1.6, 0.4), strict=True):
        entry.facts["tau2"] = f"tau2={value}"
    (table,) = shown(study, *records).items
    assert [str(cell) for cell in table.columns[2:]] == ["tau2=0.4", "tau2=1.0", "tau2=1.6"]
    assert table.all_notes.count("Said once.") == 1
