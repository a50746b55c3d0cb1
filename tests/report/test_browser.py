"""The report, in a real browser with no network."""

import base64
import csv
import re
import zlib

import numpy as np
import pytest
import xarray as xr
import yaml
from browsing import (
    IN_A_BROWSER,
    PHONE,
    assert_nothing_is_cut_off,
    assert_the_answer_is_on_the_first_screen,
    figure,
    marks,
    pick,
    settled,
    texts,
)

from snrbench.pipeline.commands.partial import write_partial
from snrbench.pipeline.config.load import load_study
from snrbench.report.looks import looks_of

pytestmark = IN_A_BROWSER


@pytest.mark.parametrize(
    ("name", "charts"), [("index", 4), ("toy", 13), ("images", 10), ("sweep", 2), ("narrow", 10)]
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
        if not chart.locator("a[href*=histograms], a[href^=sweep]").count():
            rows = [row for row in marks(chart, "symbol") if "estimator" in row]
            assert all(row["fill"] == looks[row["estimator"]].colour for row in rows)
    unseen = """all => all.map(getComputedStyle).filter(
        it => [it.fill, it.stroke].every(paint => /none|0, 0, 0, 0/.test(paint))).length"""
    assert page.locator(".role-legend-symbol path").evaluate_all(unseen) == 0
    assert page.locator(".contents a").all_inner_texts() == page.locator("h2").all_inner_texts()
    assert all(heading.endswith("?") for heading in page.locator("h2").all_inner_texts())
    assert_the_answer_is_on_the_first_screen(page)
    for link in set(page.locator("a").evaluate_all("all => all.map(a => a.getAttribute('href'))")):
        file, _, anchor = link.partition("#")
        content = (reports / (file or f"{name}.html")).read_bytes()
        assert f'id="{anchor}"'.encode() in content if anchor else content
        assert content.startswith(b"%PDF") == file.endswith(".pdf")


def test_the_index_gives_what_the_datasets_hold(visit, reports):
    page = visit("index")
    toy, images = page.inner_text("header"), page.inner_text("[data-name=images]")
    narrow = page.inner_text("[data-name=narrow]")
    fit = xr.load_dataset(reports / "toy/snr.nc").sel(
        backend="torch", estimator="iwae", M=1, part="phi", quantity="snr"
    )
    said = re.search(r"network \(φ\) falls as K to the power −(\S+) ± (\S+)\.\s", toy).groups()
    half = (fit.K_exponent_high - fit.K_exponent).item()
    assert [*map(float, said)] == pytest.approx([-fit.K_exponent.item(), half], abs=half / 19)
    own = xr.load_dataset(reports / "images/snr.nc").sel(backend="torch", train_backend="torch")
    value = float(re.search(r"(\S+) for the encoder \(φ\)", images)[1])
    assert value == pytest.approx(own.snr_mean.sel(estimator="iwae", part="phi").item(), rel=0.02)
    assert ["backends agree" in text for text in (toy, images, narrow)] == [True, True, False]
    assert "A VAE with 2 Gaussian latents and a Bernoulli likelihood, on scikit-learn's" in images
    assert "no power of K to quote" in page.inner_text("[data-name=sweep] li:last-child")


def test_a_sentence_links_its_words_to_meanings_on_the_page(visit):
    page = visit("toy")
    words = page.locator(".answer a.word").all_inner_texts()
    assert words[:5] == ["iwae", "SNR", "inference network", "K", "power"]
    page.locator(".answer a", has_text="SNR").click()
    assert page.locator(":target").inner_text().startswith("SNRSignal-to-noise ratio")
    hidden = "all => all.filter(a => document.getElementById(decodeURI(a.hash.slice(1))).hidden)"
    assert page.locator("a.word").evaluate_all(hidden) == []
    assert page.locator("#word-vimco").is_hidden() or "vimco" in page.text_content("main")
    assert (
        "95% interval comes within 0.05 of the theory's"
        in page.locator(".model .note").first.inner_text()
    )


def test_a_menu_changes_its_chart_and_what_it_exports(visit, reports):
    page = visit("toy")
    chart = figure(page, "snr_K")
    assert len(marks(chart, "symbol")) == 16  # roles × estimators × backends × K
    # At K = 1 the two estimators are one gradient.
    shifts = {row["estimator"]: row["shift"] for row in marks(chart, "symbol") if row["K"] == 1}
    assert abs(shifts["iwae"] - shifts["ciwae:beta=0.5"]) >= 8
    for menu, choice, left in [("M", "2", 8), ("backend", "tfp", 4), ("estimator", "iwae", 2)]:
        pick(chart, **{menu: choice})
        assert len(marks(chart, "symbol")) == left
    with page.expect_download() as saved:
        chart.get_by_role("link", name="SVG").click()
    assert "estimator: iwae; backend: tfp; M = 2" in texts(saved.value.path())
    assert "M = 1" in texts(reports / "toy/figures/snr_K.svg")
    page.evaluate("() => { window.print = () => {} }")
    chart.get_by_role("link", name="PDF").click()
    page.locator("#printed svg").wait_for(state="attached")
    page.emulate_media(media="print")
    assert "estimator: iwae; backend: tfp; M = 2" in page.inner_text("body")
    assert page.locator("h1").is_hidden()
    printed = page.pdf(prefer_css_page_size=True)
    ((width, height),) = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)", printed)
    assert float(width) > 1.5 * float(height)
    assert b"/FontName" in printed  # a blank page has no font


def test_the_sentences_the_pointer_and_a_tap_follow_the_backend(visit):
    chart = figure(page := visit("toy"), "snr_K")
    pick(chart, estimator="iwae")
    rows, symbols = marks(chart, "symbol"), chart.locator(".role-mark.mark-symbol > *")
    place = next(i for i, row in enumerate(rows) if (row["backend"], row["K"]) == ("torch", 30))
    symbols.nth(place).hover(force=True)
    assert "torch" in (said := page.inner_text("#vg-tooltip-element")) and "null" not in said
    page.mouse.move(0, 0)
    symbols.nth(place).dispatch_event("click")
    assert page.inner_text("#vg-tooltip-element.visible") == said
    pick(plane := figure(page, "plane"), backend="tfp")
    assert "measured on tfp" in page.locator(".model .note:visible").first.inner_text()
    pick(plane, backend="torch")
    assert {row["backend"] for row in marks(chart, "symbol")} == {"torch", "tfp"}
    pick(plane, phi_layer="b")
    page.evaluate("() => { window.print = () => {} }")
    plane.get_by_role("link", name="PDF").click()
    bar = page.locator("#printed .role-legend-gradient path")
    name = re.fullmatch(r"url\((#.*)\)", bar.get_attribute("fill"))[1]
    assert page.locator(name).count() == page.locator(f"#printed {name}").count() == 1


def test_a_link_saves_its_file_from_disk(visit, reports):
    page = visit("sweep")
    for link in page.locator("a[download]:not([href$=svg]):visible").all():
        with page.expect_download() as saved:
            link.click()
        stored = reports / link.get_attribute("href")
        assert saved.value.path().read_bytes() == stored.read_bytes()
        assert saved.value.suggested_filename == stored.name.replace("config", "sweep")
    assert page.url.endswith("sweep.html")


def test_a_menu_that_leaves_one_value_keeps_both_axes(visit):
    page = visit("toy")
    places = "all => all.map(({__data__: it}) => [it.text, it.x, it.y])"
    for chart in page.locator("figure:has(select[name=pick_M])").all():
        pick(chart, M="2")  # which was measured at K = 1 alone
        for axis in chart.locator(".role-axis[aria-label^=X-axis]").all():
            (first, left, _), (last, right, _) = axis.locator(".role-axis-label text").evaluate_all(
                places
            )
            assert (first, last) == ("1", "30") and right - left > 100
        assert all(row["x"] < 50 for row in marks(chart, "symbol"))
        for axis in chart.locator(".role-axis[aria-label^=Y-axis]").all():
            ticks = axis.locator(".role-axis-label text").evaluate_all(places)
            assert len({y for *_, y in ticks}) == len(ticks)
    assert figure(page, "weights").locator(".role-axis[aria-label^=X-axis]").count() == 2


def test_a_guide_belongs_to_a_line_that_shows(visit):
    chart = figure(visit("toy"), "snr_K")
    for estimator, power in {"iwae": -0.5, "ciwae:beta=0.5": 0.5}.items():
        pick(chart, estimator=estimator, backend="tfp")
        theta, phi = (row for row in marks(chart, "rule") if "end" in row)
        assert (theta["power"], phi["power"]) == (0.5, power)
        assert phi["end"] == pytest.approx(marks(chart, "symbol")[-1]["value"], rel=1e-5)


def test_back_and_a_reload_keep_the_choices_and_their_data(visit):
    page = visit("sweep")
    pick(figure(page, "snr_K"), estimator="stl")
    page.get_by_role("link", name="dim = 1000").click()
    page.get_by_role("link", name="The sweep sweep").wait_for()
    for move in (page.go_back, page.reload):
        move()
        chart = figure(settled(page), "snr_K")
        assert chart.locator("select[name=pick_estimator]").input_value() == "stl"
        assert {row["estimator"] for row in marks(chart, "symbol")} == {"stl"}
    page.locator(".contents a").first.click()
    pick(chart, estimator="iwae")
    page.go_back()
    assert {row["estimator"] for row in marks(figure(settled(page), "snr_K"), "symbol")} == {"stl"}


def test_a_model_of_images_shows_them_and_has_an_encoder(visit, reports):
    page = visit("images")
    assert "φ, the encoder" in figure(page, "snr_K").inner_text()
    stored = xr.load_dataset(reports / "images/training.nc").sel(backend="torch").squeeze()
    images = page.locator("img:visible").all()
    for image, kind in zip(images, ("test", "reconstructed", "sampled"), strict=True):
        assert image.evaluate("it => [it.naturalWidth, it.naturalHeight]") == [89, 8]
        png = base64.b64decode(image.get_attribute("src").partition(",")[2])
        shown = np.frombuffer(zlib.decompress(png[41:-16]), np.uint8).reshape(8, 10, 9)[..., 1:]
        assert (shown.swapaxes(0, 1) == stored[f"{kind}_image"]).all() and shown.std() > 10


def test_the_plane_shows_the_picked_layer(visit, reports):
    chart = figure(visit("toy"), "plane")
    pick(chart, estimator="ciwae:beta=0.5", backend="tfp", phi_layer="b")
    snr = xr.load_dataset(reports / "toy/snr.nc").snr_mean
    wanted = snr.sel(estimator="ciwae:beta=0.5", backend="tfp", part="b").to_series().dropna()
    shown = {(r["M"], r["K"]): r["value"] for r in marks(chart, "rect") if "phi_layer" in r}
    assert shown == pytest.approx(wanted.to_dict(), rel=1e-6)
    assert {line["budget"] for line in marks(chart, "rule")} == {1, 2, 30}


def test_a_page_is_laid_out_again_for_a_phone(visit):
    page = visit("images")
    assert_nothing_is_cut_off(page)
    page.set_viewport_size(PHONE)
    assert_nothing_is_cut_off(page)
    assert_the_answer_is_on_the_first_screen(page)
    card = page.locator("table.cards:has-text('IWAE-64') tr").nth(1)
    name, _, score = (cell.bounding_box() for cell in card.locator("td").all()[:3])
    assert 0 < score["y"] - name["y"] < 60 and score["x"] + score["width"] < PHONE["width"]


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
    lanes = set()
    for M in "12":
        pick(figure(page, "snr_K"), M=M)
        lanes |= {row["state"] for row in marks(figure(page, "snr_K"), "symbol") if "top" in row}
    assert lanes == {"zero", "declined", "missing", "diverged"}
    chart = figure(page, "plane")
    cells = marks(chart, "rect")
    pick(chart, estimator=TEXT)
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
    page = visit(name)
    notes = page.locator(".doubts").all_inner_texts()
    assert len(notes) == page.locator(".trust.caution").count() == bool(caution)
    assert all(caution in note and "intervals don't apply" in note for note in notes)
    if name == "sweep_dim-1000":
        assert "model: {variance: 0.5, offset: 0.001}" in notes[0]
        # The axis runs from one sample to all K, so a collapse lies at its foot.
        assert all(row["y"] > 200 for row in marks(figure(page, "weights"), "symbol")[:2])
