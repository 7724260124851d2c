"""A number's command gives that number; and `bench report` writes the reader's choice."""

import csv
import json
import re

import numpy as np
import PIL.Image
import pytest

import bench
from tests.reports.factory import make_benchmark, make_data, make_model, make_run, write_store

pytestmark = pytest.mark.usefixtures("no_drawing")


def page_data(page):
    return json.loads(re.search(r'application/json">(.*)</script>', page.read_text("utf-8"))[1])


def copied_command(page):
    page.get_by_role("button", name="Copy").first.click()
    page.get_by_role("button", name="Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()").removeprefix("bench ")


def test_a_command_copied_from_the_page_gives_the_number_beside_it(browser, cli, tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    flags = "--defense gaussian-noise --set gaussian-noise.sigma=0.2 --preset smoke --members 2"
    flags += " --seeds 0,1 --attack fgsm,mora --eps 20/255 --images 40 --save-adversarial"
    cli(f"""run {flags} --name "it's $mine" --out {first}""")
    page, shown = browser.new_page(permissions=["clipboard-read"]), []
    page.goto((first / "report" / "index.html").as_uri())
    headings = page.locator(".answer table").first.locator("thead th").all_text_contents()
    for heading, attack in (("Clean", "clean"), ("Worst case", "worst-case")):
        number = page.locator(f"tbody tr > :nth-child({headings.index(heading) + 1}) button").first
        number.click()
        cli(f"{copied_command(page)} --out {again}")
        page.keyboard.press("Escape")
        rows = bench.results(again).query(f"attack == '{attack}'")
        assert sorted(rows.seed) == [0, 1]
        assert f"{100 * rows.accuracy.mean():.1f}" == number.inner_text()
        shown.append(float(number.inner_text()))
    assert shown[0] > shown[1]

    with (first / "report" / "images.csv").open(encoding="utf-8") as file:
        index = list(csv.DictReader(file))
    broken = bench.results(first).eval("vulnerability * images").sum()
    assert len(index) == round(broken) > 0
    with np.load(first / index[-1]["npz"]) as saved:
        row, picture = int(index[-1]["row"]), PIL.Image.open(first / "report" / index[-1]["png"])
        clean, _, result = np.hsplit(np.array(picture)[..., 0] / 255, 3)
        assert clean == pytest.approx(saved["clean"][row, 0], abs=0.002)
        assert result == pytest.approx(saved["adversarial"][row, 0], abs=0.002)
        assert index[-1]["predicted"] == str(saved["predicted"][row]) != index[-1]["label"]


@pytest.fixture
def store(tmp_path):
    svhn, defenses = make_data("svhn"), ["vanilla", "dverge", "pgd-at", "fdt-hybrid"]
    records = [
        *make_benchmark(defenses, images=20),
        *make_benchmark(defenses, images=20, data=svhn),
    ]
    records += make_run(make_model("fdt-hybrid", label="no allocation", data=svhn), images=20)
    return write_store(tmp_path / "store", *records).root


def test_a_choice_is_written_in_the_order_given(cli, store, tmp_path):
    flags = (
        "--defense fdt-hybrid,dverge --defense PGD-AT --dataset svhn --attack fast,mim --eps 0.02"
    )
    cli(f"report {flags} --out {store} --to paper")
    with (tmp_path / "paper" / "accuracy-svhn.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header[3:-1] == ["FDT-hybrid", "DVERGE", "PGD-AT"]
    assert [row[:2] for row in rows if row[0] != "seeds"] == [
        ["clean", ""],
        ["worst-case (fast-v1)", "0.02"],
        ["mim", "0.02"],
    ]
    texts = "".join(path.read_text("utf-8") for path in (tmp_path / "paper").glob("*.tex"))
    texts += (tmp_path / "paper" / "results.csv").read_text("utf-8")
    assert not re.search("(?i)vanilla|cifar-?10", texts)
    assert not (store / "report").exists()


def test_renaming_changes_names_everywhere_and_no_number(cli, store, tmp_path):
    cli(f"report --out {store}")
    cli(f"report --out {store} --rename fdt-hybrid=Ours --rename 'dverge=D, ε=0.07' --to paper")
    before, after = (
        (folder / "accuracy-svhn.md").read_text("utf-8")
        for folder in (store / "report", tmp_path / "paper")
    )
    assert "| Ours, no allocation |" in after
    assert after == before.replace("FDT-hybrid", "Ours").replace("DVERGE", "D, ε=0.07")
    assert "--rename fdt-hybrid=Ours" in page_data(tmp_path / "paper" / "index.html")["command"]


@pytest.mark.parametrize("name", ["no allocation", "fdt-hybrid-no-allocation"])
def test_a_variant_is_chosen_by_its_label_or_its_key(store, tmp_path, name):
    page = bench.report(store, defense=name, to=tmp_path / "paper")
    (dataset,) = page_data(page)["datasets"]
    assert [each["name"] for each in dataset["defense"]] == ["FDT-hybrid, no allocation"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"defense": "dverg"}, "--defense dverg. The records have: dverge, fdt-hybrid, "),
        ({"dataset": "mnist"}, "The records have: cifar10, svhn."),
        ({"attack": "standard"}, "No result has --attack standard"),
        ({"eps": "8/255"}, "--eps 8/255. The records have: 0.01, 0.02."),
        ({"eps": "big"}, "--eps takes numbers"),
        ({"defense": " "}, "--defense: it is empty"),
        ({"defense": "dverge", "to": None}, "Give a folder with --to"),
        ({"rename": {"dverg": "x"}}, "There is no dverg to rename. The records have: dverge, "),
        ({"rename": {"dverge": " "}}, "dverge has no new name"),
        ({"rename": {"dverge": "PGD-AT"}}, "would be called PGD-AT"),
        ({"to": __file__, "defense": "dverge"}, "--to takes a folder"),
    ],
    ids=str,
)
def test_a_choice_that_cannot_be_met_is_refused(store, tmp_path, choice, message):
    with pytest.raises(bench.InputError, match=re.escape(message)):
        bench.report(store, **{"to": tmp_path / "paper"} | choice)
    assert not (tmp_path / "paper").exists()
