import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console

from reports.model.palette import BUILT_IN
from reports.summary import print_summary
from tests.reports.factory import (
    AWKWARD,
    FLAG,
    collect,
    make_benchmark,
    make_data,
    make_model,
    make_result,
    make_run,
)


def printed(*records, width=80):
    output = io.StringIO()
    print_summary(collect(*records), Console(file=output, width=width, color_system=None))
    return output.getvalue()


@pytest.mark.parametrize(("defenses", "width"), [(1, 80), (2, 80), (11, 80), (11, 60), (11, 200)])
def test_every_number_and_name_fits_the_width(defenses, width):
    names = list(BUILT_IN)[:defenses]
    text = printed(*make_benchmark(names, seeds=(0, 1), images=40), width=width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert "…" not in text
    assert all(name in text for name in names)
    attacks = text[: text.index("Worst-case accuracy")]
    assert len(re.findall(r"\d+\.\d ± \d+\.\d", attacks)) == 16 * defenses


def test_clean_and_the_worst_case_come_first():
    lines = printed(*make_run(make_model())).splitlines()
    starts = [line.split()[0] for line in lines if re.match("[a-z]", line)]
    assert starts[:4] == ["clean", "worst-case", "worst-case", "fgsm"]


@pytest.mark.parametrize("label", [AWKWARD, "[bold red]x[/oops]", ":smile:", "防御"])
def test_labels_are_text(label):
    text = printed(*make_run(make_model(label=label, flags=[FLAG])))
    assert text.count(label) == 4  # The attacks, two rankings and the warning.


def test_a_label_cannot_steer_the_terminal():
    assert "\x1b" not in printed(*make_run(make_model(label="a\x1b[2Jb")))


def test_long_labels_and_suites_wrap_and_lose_nothing():
    model = make_model(label="Z" * 150)
    suite = "fgsm+bim+mim+pgd+mora+mora-mt+autoattack+spsa+transfer"
    text = printed(model, make_result(model, "worst-case", suite=suite))
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("Z") == 2 * 150
    assert text.count("autoattack") == 2


def test_a_warning_is_said_once_with_its_places_and_advice():
    records = [r for seed in (0, 1) for r in make_run(make_model("gal", seed), flags=[FLAG])]
    text = " ".join(printed(*records).split())
    assert text.count(FLAG.message) == text.count(FLAG.advice) == 1
    assert text.count("pgd at ε = 0.02") == 1


def test_every_table_marks_unofficial_and_validation_data():
    text = printed(*make_run(make_model(data=make_data(official=False, split="val"))))
    assert " ".join(text.split()).count("‡ Unofficial data. § Validation split.") == 3


def test_no_result_prints_nothing():
    assert printed(make_model()) == ""
