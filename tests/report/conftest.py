import shutil

import pytest
from browsing import CHROMIUM, settled, tab
from playwright.sync_api import sync_playwright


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
    with tab(browser) as page:

        def visit(name, folder=reports):
            page.goto((folder / f"{name}.html").as_uri())
            page.evaluate("document.querySelectorAll('.more').forEach(it => { it.open = true })")
            return settled(page)

        yield visit
