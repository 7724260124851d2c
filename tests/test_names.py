import ast
from collections import Counter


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
