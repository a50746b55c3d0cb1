"""The report, in a real browser with no network."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# In CI a missing browser is a failure.
pytestmark = [
    pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="needs Chromium"),
    pytest.mark.xdist_group("workflow"),
]


@pytest.fixture(scope="module")
def reports(finished, tmp_path_factory):
    """The folder on its own, as if it had been sent to someone."""
    return shutil.copytree(finished.path / "reports", tmp_path_factory.mktemp("sent") / "reports")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def visit(browser, reports):
    page, problems = browser.new_page(offline=True), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request))

    def visit(name):
        page.goto((reports / f"{name}.html").as_uri())
        page.wait_for_function(
            "[...document.querySelectorAll('.chart')].every(c => c.querySelector('svg.marks'))"
        )
        return page

    yield visit
    page.close()
    assert problems == []


@pytest.mark.parametrize(
    ("name", "charts"), [("index", 3), ("toy", 12), ("images", 10), ("sweep", 1), ("narrow", 10)]
)
def test_every_chart_draws_and_every_link_leads_somewhere(visit, reports, name, charts):
    page = visit(name)
    assert page.locator(".chart").count() == charts
    for chart in page.locator(".chart").all():
        assert chart.locator(".role-mark path[aria-label]").count() >= 2
    links = [a.get_attribute("href") for a in page.locator("a:not(.vega-actions a)").all()]
    assert links
    assert all((reports / link.partition("#")[0]).is_file() for link in links)


def test_a_menu_changes_its_chart(visit):
    chart = visit("toy").locator(".chart").first
    points = chart.locator(".role-mark.mark-symbol path")
    assert points.count() == 16  # roles × estimators × backends × K
    chart.locator("select").select_option("2")
    points.nth(8).wait_for(state="detached")
    assert points.count() == 8


@pytest.mark.parametrize(
    ("name", "caution"),
    [("sweep_dim-1000", "collapse at K = 10"), ("narrow", "heavy-tailed"), ("sweep_dim-1", None)],
)
def test_a_page_says_where_the_law_doesnt_apply(visit, name, caution):
    notes = visit(name).locator(".caution").all_inner_texts()
    assert len(notes) == bool(caution)
    assert all(caution in note and "intervals don't apply" in note for note in notes)
