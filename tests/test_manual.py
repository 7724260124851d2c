import re

import pytest

from defenses import DEFENSES
from docs.tables.measurements import Measurements
from docs.tables.pages import ROOT, rewritten_pages


def test_its_tables_are_what_the_records_say():
    for page, text in rewritten_pages().items():
        assert page.read_text("utf-8") == text, f"{page.name}: run `python -m docs.tables`"


@pytest.mark.parametrize("dataset", ["svhn", "cifar10"])
def test_every_defense_has_a_committed_worst_case(dataset):
    measured = Measurements(ROOT / "results")
    assert not measured.collection.damaged
    assert [name for name in DEFENSES if not measured.results(measured.models(name, dataset))] == []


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
