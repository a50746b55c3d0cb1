"""Opening pages in a real browser with no network, and reading what they draw."""

import os
import shutil
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# In CI a missing browser is a failure.
IN_A_BROWSER = [
    pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="needs Chromium"),
    pytest.mark.xdist_group("study"),
    pytest.mark.slow,
]
PHONE, DESK = {"width": 390, "height": 844}, {"width": 1280, "height": 800}


def settled(page):
    """Once the page has answered the last change, and drawn every chart."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.wait_for_function("!document.querySelector('[aria-busy=true], .chart:empty')")
    return page


@contextmanager
def tab(browser):
    """One in which any message, error or request to the network fails the test."""
    page, problems = browser.new_page(offline=True, viewport=DESK), []
    local = "file:", "blob:", "data:"
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request))
    yield page
    page.close()
    assert problems == []


def figure(page, name):
    return page.locator(f"#chart-{name}")


def pick(chart, **choices):
    for menu, choice in choices.items():
        chart.locator(f"select[name=pick_{menu}]").select_option(choice)
    settled(chart.page)


def marks(chart, kind):
    """The rows of data that a chart shows as this kind of mark, each with its fill and place."""
    rows = "all => all.map(({__data__: it}) => ({...it.datum, fill: it.fill, x: it.x, y: it.y}))"
    return chart.locator(f".role-mark.mark-{kind}:not([aria-hidden]) > *").evaluate_all(rows)


def texts(svg):
    return [text.text for text in ElementTree.parse(svg).iterfind(".//{*}text")]


def assert_the_answer_is_on_the_first_screen(page):
    answer, trust, chart = (
        page.locator(f"header {one}") for one in (".answer", ".trust", ".chart")
    )
    assert len(answer.inner_text().split()) < 70
    boxes, height = (
        [one.bounding_box() for one in (answer, trust, chart)],
        page.viewport_size["height"],
    )
    assert all(box["y"] + min(box["height"], 300) < height for box in boxes)


def assert_nothing_is_cut_off(page):
    page.evaluate("document.querySelectorAll('details').forEach(one => { one.open = true })")
    settled(settled(page))
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    cut = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.innerText)"
    assert page.locator(".scroll").evaluate_all(cut) == []
    scales = "all => all.map(svg => svg.clientWidth / svg.getAttribute('width'))"
    assert min(page.locator("svg.marks").evaluate_all(scales)) > 0.8
