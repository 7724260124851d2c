import csv
import io
import json
import math

from reports.formats.flat_rows import (
    MATRIX_COLUMNS,
    RESULT_COLUMNS,
    matrix_rows,
    result_rows,
    to_csv,
    to_frame,
    to_json,
)
from tests.reports.factory import (
    AWKWARD,
    FLAG,
    collect,
    make_benchmark,
    make_data,
    make_matrix,
    make_model,
    make_result,
    make_training,
)


def test_a_row_says_what_was_measured_and_on_what():
    model = make_model(
        "fdt-hybrid",
        seed=2,
        changed={"fdt-hybrid.tau2": 0.9},
        data=make_data("svhn", official=False, split="val"),
        training=make_training(seconds=100, prerequisite_seconds=20),
        flags=[FLAG],
    )
    late = FLAG.model_copy(update={"code": "late"})
    changes = {"changed": {"pgd.steps": 5}, "shortened": True, "member_correct": [1, 2, 5]}
    result = make_result(model, "pgd-short", "sssb-", flags=[late, FLAG], **changes)
    (row,) = result_rows(collect(model, result))
    expected = {
        "id": result.id,
        "model": model.id,
        "defense": "fdt-hybrid",
        "dataset": "svhn",
        "seed": 2,
        "attack": "pgd-short",
        "eps": 0.01,
        "images": 5,
        "correct": 3,
        "accuracy": 0.6,
        "vulnerability": 0.2,
        "vulnerability_by_target": "4=0.2",
        "member_accuracies": "0.2;0.4;1",
        "changed": "fdt-hybrid.tau2=0.9;pgd.steps=5",
        "warnings": "zero-gradients;late",
        "shortened": True,
        "official": False,
        "split": "val",
        "training_seconds": 120,
    }
    assert {name: row[name] for name in expected} == expected
    assert (round(row["accuracy_low"], 3), round(row["accuracy_high"], 3)) == (0.231, 0.882)


def test_rows_keep_their_order_whatever_the_order_of_the_records():
    records = make_benchmark(["vanilla", "adp"], seeds=(0, 1), images=20)
    rows = result_rows(collect(*records))
    assert rows == result_rows(collect(*reversed(records)))
    assert [row["attack"] for row in rows[:3]] == ["clean", "worst-case", "worst-case"]


def test_every_format_gives_back_the_exact_label():
    model = make_model(label=AWKWARD + ', "x"\n', training=None)
    rows = result_rows(collect(model, make_result(model)))
    assert next(csv.DictReader(io.StringIO(to_csv(rows))))["label"] == model.label
    assert json.loads(to_json(rows)) == rows
    assert to_frame(rows).label.tolist() == [model.label]


def test_json_has_null_for_what_is_not_a_number():
    model = make_model(measures={"gradient_cosine": math.nan})
    text = to_json(result_rows(collect(model, make_result(model, "cw", distortion=math.inf))))
    (row,) = json.loads(text)
    assert row["gradient_cosine"] is None
    assert row["distortion"] is None


def test_no_rows_still_have_a_header():
    model = make_model()
    header = to_csv(result_rows(collect(model, make_result(model)))).splitlines()[0]
    assert to_csv([]) == header + "\n"
    assert ",".join(to_frame([]).columns) == header
    assert "fooling_rate" in to_csv([], MATRIX_COLUMNS)


def test_a_matrix_has_a_row_for_each_cell():
    model = make_model(members=2)
    rows = matrix_rows(collect(model, make_matrix(model, attacked=10, fooled=[[10, 5], [0, 10]])))
    cells = [(row["source"], row["target"], row["fooling_rate"], row["accuracy"]) for row in rows]
    assert cells == [(0, 0, 1, 0), (0, 1, 0.5, 0.5), (1, 0, 0, 1), (1, 1, 1, 0)]


def test_a_matrix_with_no_attacked_image_has_no_rate():
    model = make_model(members=2)
    rows = matrix_rows(collect(model, make_matrix(model, attacked=0, fooled=[[0, 0], [0, 0]])))
    assert {row["accuracy"] for row in rows} == {None}


def test_the_manual_explains_every_column(pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "reports.md").read_text(encoding="utf-8")
    assert [name for name in (*RESULT_COLUMNS, *MATRIX_COLUMNS) if f"`{name}`" not in manual] == []
