"""The page in a real browser."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, sync_playwright

from clinsim.report import recommendation
from clinsim.report.chart import plan_chart
from clinsim.report.compression_tables import tables
from clinsim.report.page import to_html
from clinsim.results import Results
from tests.clinsim.report import studies
from tests.clinsim.report.boxes import Box, clipped, covering, overlapping
from tests.clinsim.report.studies import AWKWARD

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH")

MEASURE = """nodes => nodes.map(node => {
    const box = node.getBoundingClientRect();
    return [node.textContent, box.left, box.top, box.right, box.bottom];
})"""


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@contextmanager
def opened(browser: Browser, results: Results, folder: Path) -> Iterator[Page]:
    """Fails on any console message, and on any request but for the page itself."""
    path = folder / "report.html"
    filled = [table for table in tables(results) if table.rows]
    path.write_text(to_html(results, plan_chart(results), filled, None), encoding="utf-8")
    errors: list[str] = []
    requests: list[str] = []
    with browser.new_context(viewport={"width": 1280, "height": 900}, offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        if results.points:
            page.wait_for_selector("#chart[data-drawn]")
        yield page
    assert errors == []
    assert requests == [path.as_uri()]


def boxes(page: Page, selector: str) -> list[Box]:
    return [Box(*box) for box in page.eval_on_selector_all(selector, MEASURE)]


def hover_text(page: Page, point_id: str) -> str:
    find = "id => chart.data.findIndex(trace => trace.ids?.includes(id))"
    trace = page.evaluate(find, point_id)
    index = page.evaluate("([trace, id]) => chart.data[trace].ids.indexOf(id)", [trace, point_id])
    page.evaluate(
        "([curveNumber, pointNumber]) => Plotly.Fx.hover(chart, [{curveNumber, pointNumber}])", [trace, index]
    )
    return " ".join(page.locator(".hovertext .line").all_text_contents())


def assert_legible(page: Page, results: Results) -> None:
    """Every point is drawn, and no label is overlapped, clipped or over a point, on a phone and on a desk."""
    assert page.evaluate("chart.data.flatMap(trace => trace.ids ?? []).length") == len(results.points)
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 900})
        frame = boxes(page, "#chart")[0]
        page.wait_for_selector(f"#chart .main-svg[width='{frame.x1 - frame.x0:g}']")
        labels = [box for box in boxes(page, "#chart text") if box.text]
        markers = boxes(page, "#chart .point")
        assert len(labels) > 10 and len(markers) > len(results.points)
        assert overlapping(labels + boxes(page, ".legend span, .legend h3")) == []
        assert clipped(labels, frame) == []
        assert covering(labels, markers) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_thirteen_ladders_stay_legible_and_failures_are_flagged(browser: Browser, tmp_path: Path) -> None:
    with opened(browser, studies.crowded(), tmp_path) as page:
        assert_legible(page, studies.crowded())
        assert page.inner_text(".notice.failed").startswith("1 step failed")


def test_first_screen_says_what_to_deploy_and_the_page_responds(browser: Browser, tmp_path: Path) -> None:
    results = studies.typical()
    with opened(browser, results, tmp_path) as page:
        assert_legible(page, results)
        assert " ".join(page.inner_text("main").split()).startswith(recommendation(results))
        assert page.inner_text("#bundle") == "bundles/tinybert-int8"
        assert boxes(page, "#model-labelled")[0].y1 < boxes(page, "#chart")[0].y1 < 900
        assert "model-labelled" in (page.text_content("#chart") or "")
        assert "Candidates reranked: 129" in hover_text(page, "tinybert-int8")

        assert not page.is_visible("#worst-pairs table")
        page.click("#worst-pairs summary")
        assert page.is_visible("#worst-pairs table")

        page.click(".legend button >> nth=0")
        hidden = page.evaluate("chart.data.flatMap(trace => trace.visible === false ? trace.ids ?? [] : [])")
        assert hidden == [point.id for point in results.points if point.role == "teacher"]


def test_names_and_sentences_stay_text(browser: Browser, tmp_path: Path) -> None:
    with opened(browser, studies.awkward(), tmp_path) as page:
        assert_legible(page, studies.awkward())
        for selector in ("#recommendation", ".legend", "#points", "#worst-pairs td.prose >> nth=-2", "#failures"):
            assert AWKWARD in (page.text_content(selector) or ""), selector
        assert page.locator("main b").count() == 0
        assert AWKWARD in " ".join(page.locator(".annotation-text .line").all_text_contents())
        assert AWKWARD in hover_text(page, "own-int8")


def test_a_run_with_no_points_shows_its_failures(browser: Browser, tmp_path: Path) -> None:
    with opened(browser, studies.all_failed(), tmp_path) as page:
        assert page.inner_text("#recommendation").startswith("Nothing fits")
        assert page.inner_text("#failures li") == "minilm failed at train: The disk is full."
