import shutil

import pytest

from tests.reports.factory import AWKWARD, FLAG, FOREIGN

RANKING = "#table-ranking-svhn-val-linf-0-01-fast-v1"
RANKED = ["fdt-hybrid", AWKWARD, FOREIGN, "vanilla"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, report, tmp_path):
    """The page, away from its folder. Any error or request of its own fails the test."""
    address = shutil.copy(report / "index.html", tmp_path / "index.html").as_uri()
    tab, problems, requests = browser.new_page(), [], []
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(address)
    yield tab
    tab.close()
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [address]


def column(page, table, number):
    cells = page.locator(f"{table} tbody tr > :nth-child({number})").all_text_contents()
    return [text.strip() for text in cells]


def test_the_page_opens_with_the_answer_and_shows_everything(page):
    assert "fdt-hybrid keeps" in page.locator(".finding").first.inner_text()
    assert column(page, RANKING, 2) == RANKED
    assert page.locator("i").count() == 0
    assert FLAG.advice in page.locator("#section-warnings").inner_text()
    assert page.locator("section").count() == 9
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_sorting_goes_down_then_up_then_back(page):
    header = page.locator(RANKING).get_by_role("button", name="Gap to first")
    header.click()
    assert column(page, RANKING, 2) == [*RANKED[1:], RANKED[0]]  # An empty cell stays last.
    header.click()
    assert column(page, RANKING, 2) == RANKED[::-1]
    header.press("Enter")
    assert column(page, RANKING, 2) == RANKED


def test_numbers_sort_by_value_and_names_by_the_alphabet(page):
    table = "#table-accuracy-svhn-val"
    page.locator(table).get_by_role("button", name="vanilla").click()
    values = [float(text) for text in column(page, table, 7)[:-1]]
    assert values == sorted(values, reverse=True)
    assert min(values) < 10 < max(values)
    page.locator(table).get_by_role("button", name="Attack").click()
    assert column(page, table, 1) == sorted(column(page, table, 1))


def test_a_number_leads_to_its_command(page, report):
    page.locator(f"{RANKING} tbody a").first.click()
    record = page.locator("tr:target")
    record.wait_for()
    assert "worst-case" in record.inner_text()
    assert "bench run --defense fdt-hybrid --seeds 0" in record.inner_text()
    links = page.evaluate("[...document.links].map(link => link.getAttribute('href'))")
    anchors = set(page.evaluate("[...document.querySelectorAll('[id]')].map(e => '#' + e.id)"))
    assert [link for link in links if link not in anchors and not (report / link).is_file()] == []


def test_a_phone_scrolls_only_the_tables_sideways(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
