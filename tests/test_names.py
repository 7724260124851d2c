import ast
from collections import Counter

from attacks.builtin import ATTACKS
from defenses import DEFENSES


def test_no_two_classes_share_a_name(pytestconfig):
    names = Counter(
        node.name
        for package in ("bench", "attacks", "defenses", "reports")
        for path in (pytestconfig.rootpath / package).rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef)
    )
    assert "Ensemble" in names
    assert [name for name, count in names.items() if count > 1] == []


# Vanilla is the baseline that warm starts, surrogates and the gate's check of twins are built on.
METHODS = {*ATTACKS, *DEFENSES, "fdt"} - {"vanilla", "transfer", "curve"}
ABOUT_METHODS = {
    "bench/__init__.py",  # The public names.
    "bench/foreign/zoo.py",  # RobustBench imports a module of that name.
    "bench/measure/protocol.py",  # The suites.
    "bench/studies/pictures.py",  # The FDT paper's figure 4.
    "reports/analysis/grouping.py",  # The order of a table's rows.
    "reports/analysis/titles.py",
    "reports/model/palette.py",
    "reports/records/migrations.py",
    "reports/sections/published.py",  # The FDT paper's numbers.
    "reports/sections/terms.py",  # The glossary.
}


def test_general_code_names_no_defense_and_no_attack(pytestconfig):
    root, named = pytestconfig.rootpath, set()
    for path in (*root.glob("bench/**/*.py"), *root.glob("reports/**/*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            word = node.value if isinstance(node, ast.Constant) else None
            module = getattr(node, "module", None) or ""
            if word in METHODS or module.startswith("defenses.fdt"):
                named.add(path.relative_to(root).as_posix())
    assert named <= ABOUT_METHODS
