"""The report, in a real browser with no network."""

import csv
import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import xarray as xr
import yaml
from playwright.sync_api import sync_playwright

from snrbench.config.load import load_study
from snrbench.jobs.publish import write_partial
from snrbench.report.looks import looks_of

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# In CI a missing browser is a failure.
pytestmark = [
    pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="needs Chromium"),
    pytest.mark.xdist_group("study"),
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

    def visit(name, folder=reports):
        page.goto((folder / f"{name}.html").as_uri())
        page.wait_for_function(
            "[...document.querySelectorAll('.chart')].every(c => c.querySelector('svg.marks'))"
        )
        return page

    yield visit
    page.close()
    assert problems == []


def figure(page, name):
    return page.locator(f"figure:has(a[href$='/{name}.svg'])")


def marks(chart, kind):
    """The rows of data that a chart draws as this kind of mark, each with its fill."""
    rows = "all => all.map(({__data__: item}) => ({...item.datum, fill: item.fill}))"
    return chart.locator(f".role-mark.mark-{kind} > *").evaluate_all(rows)


def texts(svg):
    return [text.text for text in ElementTree.parse(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize(
    ("name", "charts"), [("index", 3), ("toy", 13), ("images", 10), ("sweep", 1), ("narrow", 10)]
)
def test_every_chart_draws_and_every_link_leads_somewhere(visit, reports, name, charts):
    page = visit(name)
    assert page.locator("figure").count() == charts
    looks = looks_of(["iwae", "ciwae:beta=0.5", "piwae", "dreg"])
    for chart in page.locator("figure").all():
        assert chart.locator(".role-mark path[aria-label]").count() >= 2
        assert (
            chart.locator(".role-axis-title").count() == chart.locator(".role-axis-label").count()
        )
        assert len(chart.locator("figcaption").inner_text()) > 80
        assert not re.search("(?<!state): undefined", chart.locator(".chart").inner_html())
        assert '"tooltip"' in chart.locator("script").text_content()
        if name != "sweep" and not chart.locator("a[href*=histograms]").count():
            rows = [row for row in marks(chart, "symbol") if "estimator" in row]
            assert all(row["fill"] == looks[row["estimator"]].colour for row in rows)
    for link in page.locator("a").evaluate_all("all => all.map(a => a.getAttribute('href'))"):
        file, _, anchor = link.partition("#")
        content = (reports / file).read_bytes()
        assert f'id="{anchor}"'.encode() in content if anchor else content
        assert content.startswith(b"%PDF") == file.endswith(".pdf")


def test_the_index_gives_what_the_datasets_hold(visit, reports):
    toy, images, narrow, *_ = visit("index").locator(".findings").all_inner_texts()
    fit = xr.load_dataset(reports / "toy/snr.nc").sel(
        backend="torch", estimator="iwae", M=1, part="phi", quantity="snr"
    )
    power = f"{fit.K_exponent:+.3f} ± {fit.K_exponent_high - fit.K_exponent:.3f}".replace("-", "−")
    assert re.search(rf"and {re.escape(power)} \(theory −0.5: [a-z ]+\) for φ", toy)
    assert "Within 30 samples a point, the forecast puts" in toy
    score = xr.load_dataset(reports / "images/training.nc").log_likelihood.sel(backend="torch")
    assert f"log p(x) of −{-score.item():.2f}" in images
    assert ["The backends agree" in text for text in (toy, images, narrow)] == [True, True, False]


def test_a_menu_changes_its_chart_and_what_it_exports(visit, reports):
    page = visit("toy")
    chart = figure(page, "snr_K")
    points = chart.locator(".role-mark.mark-symbol path")
    assert points.count() == 16  # roles × estimators × backends × K
    # At K = 1 the two estimators are one gradient.
    shifts = {row["estimator"]: row["shift"] for row in marks(chart, "symbol") if row["K"] == 1}
    assert abs(shifts["iwae"] - shifts["ciwae:beta=0.5"]) >= 8
    for menu, choice, left in [("M", "2", 8), ("backend", "tfp", 4), ("estimator", "iwae", 2)]:
        chart.locator(f"select[name=pick_{menu}]").select_option(choice)
        points.nth(left).wait_for(state="detached")
        assert points.count() == left
    with page.expect_download() as saved:
        chart.get_by_role("link", name="SVG").click()
    assert "estimator: iwae; backend: tfp; M = 2" in texts(saved.value.path())
    assert "M = 1" in texts(reports / "toy/figures/snr_K.svg")
    page.evaluate("() => { window.print = () => {} }")
    chart.get_by_role("link", name="PDF").click()
    page.locator("#printed svg").wait_for(state="attached")
    printed = page.pdf(prefer_css_page_size=True)
    ((width, height),) = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)", printed)
    assert float(width) > 1.5 * float(height)


def test_the_plane_shows_the_picked_layer(visit, reports):
    chart = figure(visit("toy"), "plane")
    for menu, choice in [("estimator", "ciwae:beta=0.5"), ("backend", "tfp"), ("phi_layer", "b")]:
        chart.locator(f"select[name=pick_{menu}]").select_option(choice)
    chart.get_by_text("layer of φ: b").wait_for()
    snr = xr.load_dataset(reports / "toy/snr.nc").snr_mean
    wanted = snr.sel(estimator="ciwae:beta=0.5", backend="tfp", part="b").to_series().dropna()
    shown = {(r["M"], r["K"]): r["value"] for r in marks(chart, "rect") if "phi_layer" in r}
    assert shown == pytest.approx(wanted.to_dict(), rel=1e-6)
    assert {line["budget"] for line in marks(chart, "rule")} == {1, 2, 30}


def test_a_narrow_window_needs_no_sideways_scroll_or_small_print(visit):
    page = visit("sweep")
    page.set_viewport_size({"width": 380, "height": 700})
    visit("images")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    scales = "all => all.map(svg => svg.clientWidth / svg.getAttribute('width'))"
    assert min(page.locator("svg.marks").evaluate_all(scales)) > 0.8


def test_a_pages_config_asks_for_what_was_run(copy):
    copy.config = yaml.safe_load((copy.path / "reports/sweep/config.yaml").read_bytes())
    assert copy.config["experiments"]["sweep"]["model"]["dim"] == [1, 1000]
    images = yaml.safe_load((copy.path / "reports/images/config.yaml").read_bytes())
    copy.config["experiments"]["images"] = images["experiments"]["images"] | {
        "backends": images["backends"]
    }
    assert copy.pending() == {}


TEXT = "=1+1</script><img src=x onerror=alert(1)>$(x)'\",\\&%"
STATES = {
    ("iwae", 1, 1): "zero",
    ("iwae", 1, 30): "unresolved",
    ("iwae", 2, 1): "missing",
    ("iwae", 2, 30): "diverged",
    (TEXT, 1, 1): "declined",
    (TEXT, 1, 30): "measured",
    (TEXT, 2, 1): "missing",
    (TEXT, 2, 30): "diverged",
}


@pytest.fixture(scope="module")
def partial(finished, tmp_path_factory):
    """With a cell in each state, and an estimator, a tensor and a log named `TEXT`."""
    snr = xr.load_dataset(finished.path / "results/toy/snr.nc").sel(backend=["torch"])
    snr = snr.assign_coords(
        {
            dim: snr[dim].copy(data=np.where(snr[dim] == old, TEXT, snr[dim].values.tolist()))
            for dim, old in [("estimator", "ciwae:beta=0.5"), ("part", "b"), ("parameter", "b")]
        }
    )
    snr["stopped_by"] = snr.stopped_by.copy(data=[[["count", "count"], ["missing", "diverged"]]])
    snr["declined"] = xr.where((snr.estimator == TEXT) & (snr.K == 1), TEXT, snr.declined)
    snr.replicates.loc[{"M": 2}] = 0
    for end in ("", "_low", "_high"):
        values = snr[f"snr_mean{end}"]
        values.loc[{"M": 2}] = values.loc[{"estimator": TEXT, "K": 1}] = np.nan
        values.loc[{"estimator": "iwae", "M": 1, "K": 1}] = 0
    snr.snr_mean_low.loc[{"estimator": "iwae", "M": 1, "K": 30}] = 0
    folder = tmp_path_factory.mktemp("partial")
    missing = {
        name: [("Later", "waiting", ""), (TEXT, "failed", TEXT)] for name in ("toy", "images")
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(finished.path)
        write_partial(folder, load_study(finished.config), {"toy": {"snr": snr}}, missing)
    return folder


@pytest.mark.parametrize("name", ["index", "images"])
def test_a_partial_report_lists_its_unfinished_jobs(visit, partial, name):
    page = visit(name, partial)
    assert "This report is partial" in page.locator(".partial").inner_text()
    jobs = page.locator(".partial li").all_inner_texts()
    assert jobs[-2:] == [f"{TEXT}: failed, {TEXT}", "Later: waiting"]
    assert "There is no result yet" in page.inner_text("body")
    assert "backends agree" not in page.inner_text("body")


def test_each_state_looks_its_own_and_a_label_stays_text(visit, partial):
    page = visit("toy", partial)
    assert page.locator("img").count() == 0
    lanes = {row["state"] for row in marks(figure(page, "snr_K"), "text") if "top" in row}
    assert lanes == {"zero", "declined", "missing", "diverged"}
    chart = figure(page, "plane")
    cells = marks(chart, "rect")
    chart.locator("select[name=pick_estimator]").select_option(TEXT)
    chart.get_by_text(f"estimator: {TEXT};").wait_for()
    cells += marks(chart, "rect")
    assert {(c["estimator"], c["M"], c["K"]): c["state"] for c in cells} == STATES
    fills = {cell["state"]: cell["fill"] for cell in cells}
    assert len(set(fills.values())) == 6

    assert TEXT in texts(partial / "toy/figures/snr_K.svg")
    assert any(TEXT in text for text in texts(partial / "toy/figures/histograms_K.svg") if text)
    with (partial / "toy/tables/cells.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["estimator"] for row in rows} == {"iwae", f"'{TEXT}"}
    assert {row["state"] for row in rows} == set(STATES.values())


@pytest.mark.parametrize(
    ("name", "caution"),
    [("sweep_dim-1000", "collapse at K = 10"), ("narrow", "heavy-tailed"), ("sweep_dim-1", None)],
)
def test_a_page_says_where_the_law_doesnt_apply(visit, name, caution):
    notes = visit(name).locator(".caution").all_inner_texts()
    assert len(notes) == bool(caution)
    assert all(caution in note and "intervals don't apply" in note for note in notes)
