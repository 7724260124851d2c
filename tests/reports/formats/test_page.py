import csv
import io
import random
import re
import shutil
from xml.etree import ElementTree

import pytest

import bench
from reports.analysis.selection import Selection
from reports.build import write_report
from reports.formats.tex_text import escape
from reports.records.collection import Collection
from tests.reports.factory import AWKWARD, FLAG, FOREIGN, collect, frontier_store, make_benchmark

RANKING_NAME = "ranking-svhn-val-linf-0-01-fast-v1"
RANKING, ACCURACY = f"#table-{RANKING_NAME}", "#table-accuracy-svhn-val"
MINE, VARIANT = "a-b-i-50-i", "FDT-hybrid, no allocation"
RANKED = ["FDT-hybrid", VARIANT, AWKWARD, FOREIGN, "Vanilla"]


@pytest.fixture
def page(browser, report, tmp_path):
    yield from opened(browser, shutil.copy(report / "index.html", tmp_path / "index.html"))


@pytest.fixture
def frontier_page(browser, tmp_path, no_drawing):
    yield from opened(browser, bench.report(frontier_store(tmp_path / "store")))


def opened(browser, path):
    """Any error or request of the page's own fails the test."""
    address = path.as_uri()
    tab, problems, requests = browser.new_page(permissions=["clipboard-read"]), [], []
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(address)
    yield tab
    tab.close()
    assert problems == []
    assert {url.partition("#")[0] for url in requests if not url.startswith("data:")} == {address}


def settle(page):
    """The page follows its address in an event, which comes before the next frame but one."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def visit(page, address):
    page.evaluate("address => { location.hash = address }", address)
    settle(page)


def every_view(page):
    for address in page.locator("nav a").evaluate_all("links => links.map(link => link.hash)"):
        visit(page, address)
        page.evaluate("document.querySelectorAll('main details').forEach(d => d.open = true)")
        yield address


def column(page, table, number):
    cells = page.locator(f"{table} tbody tr > :nth-child({number})").all_text_contents()
    return [text.strip() for text in cells]


def exported(page, table, kind):
    with page.expect_download() as download:
        page.locator(table).get_by_role("button", name=kind, exact=True).click()
    return download.value.path().read_text("utf-8")


def values(text):
    def value(field):
        return round(float(field), 4) if re.fullmatch(r"-?[\d.]+", field) else field

    rows = csv.DictReader(io.StringIO(text))
    return [[(name, value(field)) for name, field in row.items() if field] for row in rows]


def test_the_first_screen_has_one_datasets_answer_and_explains_its_terms(page):
    assert "FDT-hybrid keeps" in page.locator(".verdict").inner_text()
    assert column(page, RANKING, 2) == RANKED
    assert page.locator(".verdict").count() == page.locator("main .plot").count() == 1
    assert page.locator(".plot").bounding_box()["y"] < 400
    assert all(t in page.locator(".terms").inner_text() for t in ("2.55/255", "MORA", "plug-in"))
    page.get_by_label("Ranked by").select_option("linf-0-02-fast-v1")
    settle(page)
    assert "ε = 0.02" in page.locator(".verdict").inner_text()
    page.get_by_label("Dataset").select_option("cifar10-val")
    settle(page)
    assert "none is here" in page.locator("main").inner_text()


def test_every_view_shows_labels_as_text_and_links_to_files_that_exist(page, report):
    seen = ""
    for _ in every_view(page):
        seen += page.locator("main").inner_text()
        assert page.locator("i").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        links = page.locator("main a").evaluate_all("all => all.map(a => a.getAttribute('href'))")
        assert [link for link in links if not (report / link).is_file()] == []
        assert not re.findall(".{,80}(?:NaN|undefined|null)", page.locator("main").inner_html())
    assert FLAG.advice in seen
    assert "perturbation" in seen


def test_the_filter_is_in_the_address_and_tables_and_figures_follow(page):
    page.locator("#defense summary").click()
    for name in ("Vanilla", AWKWARD):
        page.locator("#defense").get_by_label(name).check()
        settle(page)
    assert page.url.endswith(f"defense=vanilla,{MINE}")
    page.reload()
    assert (column(page, RANKING, 1), column(page, RANKING, 2)) == (["2", "4"], RANKED[2::2])
    assert "FDT-hybrid keeps" in page.locator(".verdict").inner_text()
    assert page.locator(".plot g[data-series]").count() == 2

    visit(page, f"view=can-i-trust-it&defense=vanilla,{MINE}&attack=pgd,bim&eps=0.02")
    assert page.locator(f"{ACCURACY} thead th").all_text_contents()[3:] == ["Vanilla", AWKWARD]
    assert column(page, ACCURACY, 1)[:3] == ["clean", "bim", "pgd"]
    assert set(column(page, ACCURACY, 2)) == {"", "0.02"}
    visit(page, "view=curves&defense=vanilla&attack=pgd&eps=0.02")
    assert page.locator(".plot .point").count() == 2
    page.get_by_role("button", name="Show all").click()
    settle(page)
    assert page.locator(".plot").count() == 6
    page.get_by_role("button", name="Hide variants").click()
    settle(page)
    assert page.locator(".plot").first.locator("text.name").count() == len(RANKED) - 1


@pytest.mark.parametrize(
    "defenses", [[], ["vanilla", "fdt-hybrid-no-allocation", MINE], ["fdt-hybrid"]], ids=str
)
def test_the_pages_exports_are_the_commands(page, report, tmp_path, monkeypatch, defenses):
    monkeypatch.setattr("reports.formats.drawing.pdf", lambda *_: b"")
    chosen = Selection(defenses, ["svhn-val"], ["fast", "pgd"], [0.01])
    files = write_report(Collection.load([report.parent]), tmp_path / "to", selection=chosen).parent
    address = f"defense={','.join(defenses)}&attack=fast,pgd&eps=0.01"
    visit(page, address)
    verdict = page.locator(".verdict").inner_text()
    for view, table in (("", RANKING), ("can-i-trust-it", ACCURACY)):
        visit(page, f"{address}&view={view}")
        path = files / table.removeprefix("#table-")
        assert values(exported(page, table, "CSV")) == values(path.with_suffix(".csv").read_text())
        texts = exported(page, table, "Markdown"), path.with_suffix(".md").read_text("utf-8")
        assert sorted(texts[0].split("\n\n")) == sorted(texts[1].split("\n\n"))
    assert escape(verdict) in (files / "main.tex").read_text()


def test_exported_latex_compiles_and_is_in_the_order_shown(page, compiled, tmp_path):
    visit(page, f"defense=vanilla,{MINE},fdt-hybrid")
    page.locator(RANKING).get_by_role("button", name="Gap to first").dblclick()
    (tmp_path / "main.tex").write_text(
        r"\documentclass{article}\usepackage{graphicx}"
        rf"\begin{{document}}{exported(page, RANKING, 'LaTeX')}\end{{document}}",
        encoding="ascii",
    )
    text = compiled(tmp_path, bibliography=False)
    assert text.index("Vanilla") < text.index("50%") < text.index("FDT-hybrid")
    assert "ller" not in text


NUMBERS = """all => all.map(each => {
    const item = each.closest('figure, details')?.id;
    if (!each.matches('td')) return `${item} ${(each.querySelector('title') ?? each).textContent}`;
    const names = [...each.parentNode.querySelectorAll('th')].map(cell => cell.textContent);
    return `${item} ${names} ${each.closest('table').rows[0].cells[each.cellIndex].textContent}`
        + ` ${each.textContent}`;
})"""


def test_every_number_under_any_filter_is_that_of_the_whole_page(frontier_page):
    page, rng = frontier_page, random.Random(0)

    def shown(address):
        visit(page, address)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")  # It shows every view at once.
        found = page.locator("td.number:not(:empty), .point, .verdict").evaluate_all(NUMBERS)
        return {each for each in found if "none is here" not in each}

    rankings = page.locator("#ranking option").evaluate_all("all => all.map(o => o.value)")
    whole = {number for ranking in rankings for number in shown(f"ranking={ranking}")}
    options = {
        kind: page.locator(f"#{kind} input").evaluate_all("all => all.map(box => box.value)")
        for kind in ("defense", "attack", "eps")
    } | {"variants": ["hidden"] * 2}
    for _ in range(10):
        kinds = rng.sample(sorted(options), rng.randint(1, 2))
        address = "&".join(f"{k}={','.join(rng.sample(options[k], 2))}" for k in kinds)
        assert set() < shown(address) < whole, address


def test_hiding_variants_keeps_the_verdict_the_best_model_and_the_frontier(frontier_page):
    page = frontier_page
    verdict = page.locator(".verdict").inner_text()
    page.get_by_role("button", name="Hide variants").click()
    assert page.locator(".verdict").inner_text() == verdict
    assert "65.0" in page.locator("table").first.inner_text()
    assert page.locator("table").first.locator("tbody tr").count() == 4
    page.get_by_role("link", name="Studies").click()
    settle(page)
    assert len(column(page, "#table-frontier-tries", 1)) == 8


def test_back_returns_to_the_sorting_and_the_focus(page):
    page.locator(RANKING).get_by_role("button", name="Clean").click()
    order = column(page, RANKING, 2)
    page.get_by_role("link", name="Classes").click()
    settle(page)
    page.locator(".evidence").first.click()
    page.go_back()
    settle(page)
    assert column(page, RANKING, 2) == order != RANKED
    assert page.locator(":focus").inner_text() == "Clean"
    page.reload()
    assert column(page, RANKING, 2) == order


def test_sorting_goes_down_then_up_then_back(page):
    header = page.locator(RANKING).get_by_role("button", name="Gap to first")
    header.click()
    assert column(page, RANKING, 2) == [*RANKED[1:], RANKED[0]]  # An empty cell stays last.
    header.click()
    assert column(page, RANKING, 2) == RANKED[::-1]
    page.keyboard.press("Enter")
    assert column(page, RANKING, 2) == RANKED
    page.locator(RANKING).get_by_role("button", name="Defense").click()
    assert column(page, RANKING, 2) == [AWKWARD, "FDT-hybrid", VARIANT, FOREIGN, "Vanilla"]


def test_a_number_opens_the_records_of_all_its_seeds_and_the_whole_command(page):
    headers = page.locator(f"{RANKING} thead th").all_text_contents()
    for heading, attack in (("Worst case", "fast-v1 at ε = 0.01"), ("Clean", "clean")):
        number = page.locator(
            f"{RANKING} tbody tr > :nth-child({headers.index(heading) + 1}) button"
        )
        number.first.click()
        titles = [title.rpartition(":") for title in page.locator("dialog h3").all_inner_texts()]
        assert [title[0] for title in titles] == [f"FDT-hybrid, {attack}, seed {n}" for n in (0, 1)]
        mean = sum(float(title[2]) for title in titles) / 2
        assert float(number.first.inner_text()) == pytest.approx(mean, abs=0.051)
        page.get_by_role("button", name="Copy").first.click()
        page.get_by_role("button", name="Copied").wait_for()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied == "bench run --defense fdt-hybrid --seeds 0,1"
        page.keyboard.press("Escape")


def test_every_measured_number_has_evidence(page):
    bare = """cells => cells
        .filter(cell => /\\d\\.\\d/.test(cell.textContent) && !cell.querySelector('.evidence, em'))
        .map(cell => cell.textContent)"""
    for _ in every_view(page):
        assert page.locator(".numbers td.number").evaluate_all(bare) == []
    visit(page, "view=curves")
    page.locator(".plot .point").last.click(force=True)
    assert "bench run" in page.locator("dialog").inner_text()


def test_on_a_phone_every_table_keeps_its_names_and_shows_its_numbers(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    measure = """tables => tables.map(table => {
        const [name, first, ...others] = table.tBodies[0].rows[0].cells;
        const edges = cell => cell.getBoundingClientRect();
        const shown = edges(first).right <= 390;
        table.parentNode.scrollLeft = 1e6;
        const last = others.at(-1) ?? first;
        return shown && edges(name).left >= 0 && edges(last).left >= edges(name).right - 1;
    })"""
    tables = []
    for _ in every_view(page):
        tables += page.locator("table.numbers").evaluate_all(measure)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert len(tables) > 7
    assert all(tables)


def test_a_wide_window_hides_no_column(browser, tmp_path, no_drawing):
    names = "vanilla adp gal dverge trs fdt-random fdt-target fdt-hybrid fdt-released pgd-at"
    records = make_benchmark([*names.split(), "gaussian-noise"])
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto(write_report(collect(*records), tmp_path / "wide").as_uri())
    hidden = "grids => grids.map(grid => grid.scrollWidth - grid.clientWidth)"
    assert {n for _ in every_view(page) for n in page.locator(".scroll").evaluate_all(hidden)} == {
        0
    }


def test_the_keyboard_reaches_everything_in_a_few_steps(page):
    stops = "() => [...document.querySelectorAll('a, button, select, summary')]"
    for _ in every_view(page):
        assert page.evaluate(f"{stops}.filter(e => e.tabIndex >= 0 && !e.hidden).length") < 25
    page.goto(page.url.partition("#")[0])
    for key in [*["Tab"] * 9, "ArrowRight", "ArrowRight", "ArrowDown", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    assert page.locator("dialog h2").inner_text() == f"{VARIANT} · Worst case"


CONTRASTS = """() => {
    const pen = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true});
    const luminance = colour => {
        pen.fillStyle = colour;
        pen.fillRect(0, 0, 1, 1);
        const linear = [...pen.getImageData(0, 0, 1, 1).data].map(c => c / 255)
            .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
    };
    const paper = luminance(getComputedStyle(document.body).backgroundColor);
    return [...document.querySelectorAll('.plot :is(path:not(.gridline), text), .swatch path')]
        .map(each => [getComputedStyle(each), each.matches('text, .marker:not(.hollow)')])
        .map(([style, filled]) => style.opacity < 1 ? paper
            : luminance(filled ? style.fill : style.stroke))
        .map(ink => Math.max(ink / paper, paper / ink));
}"""
COLLISIONS = """plots => plots.flatMap(plot => {
    const names = [...plot.querySelectorAll('text.name')];
    const boxes = names.map(name => name.getBBox());
    const meet = (a, b) => a.x + 1 < b.x + b.width && b.x + 1 < a.x + a.width
        && a.y + 2 < b.y + b.height && b.y + 2 < a.y + a.height;
    const covered = names.filter((_, i) => boxes.slice(0, i).some(box => meet(box, boxes[i])));
    const unnamed = plot.querySelectorAll('g[data-series]').length - names.length;
    return [...covered.map(name => name.textContent), ...Array(unnamed).fill('unnamed')];
})"""


@pytest.fixture(scope="module")
def real_page(browser, pytestconfig, tmp_path_factory):
    """The page of the project's own results, which is crowded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reports.formats.drawing.pdf", lambda *_: b"")
        path = bench.report(pytestconfig.rootpath / "results", to=tmp_path_factory.mktemp("real"))
    yield from opened(browser, path)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_series_is_named_and_has_a_contrast_of_three_to_one(real_page, scheme):
    real_page.emulate_media(color_scheme=scheme)
    for view in ("which-is-best", "curves", "training", "studies"):
        visit(real_page, f"dataset=svhn&view={view}")
        assert min(real_page.evaluate(CONTRASTS)) >= 3
        assert real_page.locator(".plot:not(.small)").evaluate_all(COLLISIONS) == []
        lines = "plots => plots.map(plot => plot.querySelectorAll('.line[d]').length)"
        assert max(real_page.locator(".plot").evaluate_all(lines)) <= 6


def test_names_in_menus_are_short_and_distinct_and_hold_no_hash(real_page):
    for dataset in real_page.locator("#dataset option").evaluate_all("o => o.map(e => e.value)"):
        visit(real_page, f"dataset={dataset}&view=which-is-best")
        for menu in ("#dataset option", "#ranking option", "#defense label"):
            names = real_page.locator(menu).all_text_contents()
            assert len(set(names)) == len(names)
            assert not re.search(r"\b(?=\d*[a-f])[0-9a-f]{6,}\b", " ".join(names))
        assert max(map(len, names), default=0) <= 45


@pytest.mark.parametrize(
    ("words", "found"),
    [("transfer matrix", ".heatmap"), ("resnet20 ranking", "tr:has-text('60 epochs')")],
)
def test_a_search_leads_to_another_view_or_dataset(real_page, words, found):
    visit(real_page, "dataset=svhn&view=classes")
    real_page.get_by_label("Search").fill(words)
    real_page.locator(".hits button").first.click()
    assert real_page.locator(found).first.is_visible()


def test_a_models_summary_has_the_rankings_number_and_prints_on_one_page(browser, page, report):
    number = page.locator(f"{RANKING} tbody tr").nth(2).locator(".evidence").first.inner_text()
    visit(page, "view=for-your-paper")
    summary = browser.new_page()
    link = page.get_by_role("link", name=AWKWARD, exact=True)
    summary.goto((report / link.get_attribute("href")).as_uri())
    assert all(text in summary.inner_text("body") for text in (AWKWARD, number, FLAG.message))
    assert b"/Count 1\n" in summary.pdf(prefer_css_page_size=True)


def test_a_filtered_figure_is_downloaded_as_shown(page):
    visit(page, "view=curves&defense=vanilla")
    picture = exported(page, "#figure-budgets-svhn-val", "SVG")
    assert "Vanilla" in "".join(ElementTree.fromstring(picture).itertext())
    assert "FDT" not in picture
    assert page.locator("#figure-budgets-svhn-val a").count() == 0


def test_printing_gives_every_view_and_cuts_off_no_table(page):
    page.set_viewport_size({"width": 680, "height": 800})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("section").count() == 10
    assert page.locator("main details:not([open])").count() == 0
    assert max(page.locator("table").evaluate_all("all => all.map(t => t.offsetWidth)")) <= 680
