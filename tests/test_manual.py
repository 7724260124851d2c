import ast
import re
from pathlib import Path

import pytest

from bench.studies.study import read_study
from defenses import DEFENSES
from docs.tables.measurements import Measurements
from docs.tables.pages import ROOT, rewritten_pages

RESULTS = ROOT / "docs/results.md"


def test_its_tables_are_what_the_records_say():
    for page, text in rewritten_pages().items():
        assert page.read_text("utf-8") == text, f"{page.name}: run `python -m docs.tables`"


def warning_codes(source):
    tree = ast.parse(source)
    assignments = (node for node in tree.body if isinstance(node, ast.Assign))
    constants = {ast.unparse(node.targets[0]): node.value for node in assignments}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if ast.unparse(call.func) in ("Finding", "StoredFinding", "masking"):
            for code in (*call.args[:1], *(k.value for k in call.keywords if k.arg == "code")):
                if isinstance(code := constants.get(ast.unparse(code), code), ast.Constant):
                    yield code.value


def test_it_lists_every_warning_once():
    packages = ("attacks", "bench", "defenses", "reports")
    files = (file for package in packages for file in (ROOT / package).rglob("*.py"))
    codes = {code for file in files for code in warning_codes(file.read_bytes())}
    listed = re.findall(r"(?m)^\| `(.*?)` \|", (ROOT / "docs/warnings.md").read_text("utf-8"))
    assert sorted(listed) == sorted(codes)


@pytest.mark.parametrize(("dataset", "name"), [("svhn", "SVHN"), ("cifar10", "CIFAR-10")])
def test_every_defense_has_a_committed_worst_case_or_the_results_say_that_it_lacks(dataset, name):
    measured = Measurements(ROOT / "results")
    assert not measured.collection.damaged
    said = re.search(rf"Not yet measured on {name}: (.*?)\.", RESULTS.read_text("utf-8"), re.DOTALL)
    lacking = [each for each in DEFENSES if not measured.results(measured.models(each, dataset))]
    assert lacking == re.findall(r"`(.*?)`", said[1] if said else "")


def test_the_recipe_from_scratch_is_the_measured_one_without_the_released_weights():
    measured, from_scratch = (
        read_study(ROOT / f"results/{name}.toml").model_dump(
            exclude={"title", "description", "variant"}
        )
        for name in ("recipe", "recipe-from-scratch")
    )
    assert from_scratch == measured | {"init": (), "epochs": None}


def test_the_committed_weights_answer_as_the_ensemble_that_we_trained(cli, real_data, no_report):
    real_data("cifar10.npz")
    weights = ROOT / "results/weights/fdt-hybrid.safetensors"
    cli(f"eval '{weights}' --dataset cifar10 --attack clean --images 200")
    measured = Measurements(ROOT / "results")
    [recorded] = measured.results(measured.studied("from-scratch"), "clean", 10_000)
    [scored] = Measurements(Path("runs")).collection.results
    assert scored.predicted == recorded.predicted[:200]


def test_the_readmes_python_example_gives_the_linear_models_exact_robust_accuracy(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    exec(next(block for block in blocks if "bench.evaluate" in block), scope := {})

    layer, x, y = scope["model"][1], scope["images"][:200].flatten(1), scope["labels"][:200]
    towards = layer.weight[None] - layer.weight[y, None]  # Each class's lead over the true one.
    worst = (x[:, None] + 2 / 255 * towards.sign()).clamp(0, 1)
    leads = (worst * towards).sum(-1) + layer.bias - layer.bias[y, None]
    exact = [int((scores.argmax(1) == y).sum()) for scores in (layer(x), leads)]
    assert scope["rows"].correct.tolist() == pytest.approx(exact, abs=1)
    assert exact[1] > 150


def test_its_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [ROOT / "README.md", ROOT / "results/README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)
