"""The page in a real browser."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from distill.report import write_report
from tests.distill.report import studies
from tests.distill.report.boxes import Box, clipped, covering, overlapping
from tests.distill.report.studies import AWKWARD

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH")]

MEASURE = """nodes => nodes.map(node => {
    const box = node.getBoundingClientRect();
    return [node.innerHTML.match(/<!--(.*?)-->/)?.[1] ?? node.textContent, box.left, box.top, box.right, box.bottom];
}).filter(box => box[3] > box[1])"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@contextmanager
def opened(browser, results, folder):
    """Fails on any console message, and on any request but for the page itself."""
    write_report(results, folder)
    path, errors, requests = folder / "report.html", [], []
    with browser.new_context(viewport={"width": 1280, "height": 800}, offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
    assert errors == []
    assert requests == [path.as_uri()]
    assert path.stat().st_size < 2e6


def boxes(page, selector):
    """Of those that are shown."""
    return [Box(*box) for box in page.eval_on_selector_all(selector, MEASURE)]


def tips(page):
    return "\n".join(page.locator("#pareto .wide .point title").all_text_contents())


def assert_legible(page, results):
    """Every point is drawn, and no label is overlapped, clipped or over a point, on a phone and on a desk."""
    page.check("#pareto-details")
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        (frame,) = boxes(page, "#pareto svg")
        labels, markers = boxes(page, "#pareto .text"), boxes(page, "#pareto .point")
        assert len(labels) > 10 and len(markers) == len(results.points)
        assert overlapping(labels) == []
        assert clipped(labels, frame) == []
        assert covering(labels, markers) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_fourteen_models_stay_legible_and_failures_are_flagged(browser, tmp_path):
    with opened(browser, studies.crowded(), tmp_path) as page:
        assert_legible(page, studies.crowded())
        assert page.inner_text(".notice.failed").startswith("1 step failed")


def test_first_screen_says_what_to_deploy_and_the_page_responds(browser, tmp_path):
    results = studies.typical()
    with opened(browser, results, tmp_path) as page:
        assert page.inner_text("main").startswith("Deploy tinybert-int8")
        rows = [row.split("\t") for row in page.locator("#before-after tbody tr").all_inner_texts()]
        assert [row[1:] for row in rows] == [
            *(["0.858", "0.844", "-0.014"], ["3.2", "72", "22×"]),
            *(["5 in int8", "129", "26×"], ["432 MB", "19 MB", "23× smaller"]),
        ]
        assert page.inner_text("#given-up") == "Given up: 0.014 of test Pearson (0.858 to 0.844)."
        assert page.inner_text("#command").startswith("distill score bundles/tinybert-int8 ")
        assert boxes(page, "#model-labelled")[0].y1 < boxes(page, "nav")[0].y1 < 800
        assert "model-labelled" in page.inner_html("#pareto .wide")
        assert "Candidates reranked: 129" in tips(page)

        assert len(boxes(page, "#pareto .point")) == 7
        assert_legible(page, results)

        assert not page.is_visible("#worst-pairs table")
        page.click("nav >> text=Worst pairs")
        page.wait_for_selector("#worst-pairs table")


def test_names_and_sentences_stay_text(browser, tmp_path):
    with opened(browser, studies.awkward(), tmp_path) as page:
        assert_legible(page, studies.awkward())
        for selector in ("#before-after", "#points", "#worst-pairs td.prose >> nth=-2", "#failures"):
            assert AWKWARD in page.text_content(selector), selector
        assert page.locator("b, script").count() == 0
        assert AWKWARD in tips(page)


def test_a_run_with_no_points_shows_its_failures(browser, tmp_path):
    with opened(browser, studies.all_failed(), tmp_path) as page:
        assert page.inner_text("h1") == "Nothing fits"
        assert page.inner_text("#failures li") == "minilm failed at train: The disk is full."
