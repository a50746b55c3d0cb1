"""Pages with several seeds, a trial, bad weights and a failed cross-check, and the LaTeX."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr
from browsing import (
    IN_A_BROWSER,
    PHONE,
    assert_nothing_is_cut_off,
    assert_the_answer_is_on_the_first_screen,
    figure,
    marks,
    pick,
    settled,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from stored import make

from snrbench.compare.suite.stored import stored_results
from snrbench.pipeline.commands.partial import write_partial
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.report import exports, findings
from snrbench.report.entries import Table
from snrbench.report.latex import as_latex
from snrbench.report.leaderboard_tables import entries, task_tables
from snrbench.report.words import findings_of

pytestmark = IN_A_BROWSER

RUNS = [{"estimator": "vae", "M": 4}, {"estimator": "iwae", "K": 4}, {"estimator": "dreg", "K": 4}]
VAE = "vae-M4-K1-lr0.05"
CELLS = {"M": [1, 2], "K": [1, 10], "grid": "axes", "replicates": 40}
TRIAL = {"epochs": 2, "seeds": [0, 1], "estimators": ["dreg"], "learning_rate": 0.01}
EXPERIMENTS = {
    "race": {
        "model": {"name": "gaussian", "dim": 2, "points": 8, "offset": 0.3, "variance": 0.7},
        "train": {"runs": RUNS, "epochs": 24, "learning_rate": 0.05, "seeds": [0, 1]},
        "snr": CELLS | {"estimators": ["vae", "iwae"], "runs": RUNS[:2], "seeds": [0]},
        "evaluate": {"samples": 64},
    },
    "trial": {
        "model": {"name": "vae", "latent": 2, "hidden": 4},
        "data": {"path": "images.npy"},
        "train": {"runs": RUNS[:2], "epochs": 1, "seeds": [0, 1]},
        "evaluate": {"samples": 64},
        "advice": {"samples": 2, "trial": TRIAL | {"score_samples": 64, "score_points": 20}},
    },
}


@pytest.fixture(scope="module")
def hard(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hard")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        np.save("images.npy", np.random.default_rng(0).random((40, 64)))
        study = load_study({"backends": "torch", "device": "cpu", "experiments": EXPERIMENTS})
        found = {
            name: {
                k: xr.load_dataset(make(job)) for k, job in dataset_jobs(study.config, name).items()
            }
            for name in EXPERIMENTS
        }
        snr = found["race"]["snr"]
        snr["pareto_k"] = xr.where(snr.run == VAE, 0.6, 0.1) + 0 * snr.pareto_k
        snr.ess.loc[{"run": VAE, "M": 1, "K": 10}] = 1.1
        snr["fit_steps"] = xr.where((snr.declined == "") & (snr.estimator == "iwae"), 1500, 0)
        check = found["race"]["crosscheck"] = xr.load_dataset(
            finished.path / "results/toy/crosscheck.nc"
        )
        check["verdict"] = check.verdict.astype(object)
        check.verdict.loc[{"check": "gradient", "estimator": "dreg", "parameter": "b"}] = "disagree"
        doubtful = (check.parameter == "A") & (check.K == 30) & (check.moments_verdict != "")
        check["moments_verdict"] = xr.where(doubtful, "inconclusive", check.moments_verdict)
        patch.chdir(finished.path)  # which has Vega's script
        patch.setattr(exports, "engine_runs", bool)  # the figures' files take most of the time
        write_partial(folder, study, found, {})
    return folder


@pytest.mark.parametrize("name", ["index", *EXPERIMENTS])
def test_each_page_fits_a_desk_and_a_phone(visit, hard, name):
    page = visit(name, hard)
    assert page.locator("[role=alert].disagree").count() == (name != "trial")
    assert_the_answer_is_on_the_first_screen(page)
    assert_nothing_is_cut_off(page)
    page.set_viewport_size(PHONE)
    assert_nothing_is_cut_off(page)


def test_a_trial_leads_with_its_choice_and_the_gains(visit, hard):
    page, advice = visit("trial", hard), xr.load_dataset(hard / "trial/advice.nc").isel(budget=0)
    winner = advice.isel(choice=advice.recommended.argmax("choice"))
    assert page.inner_text(".answer").startswith(
        f"Within 2 samples a point, use {winner.estimator.item()} with"
    )
    shown = sorted(row["value"] for row in marks(figure(page, "gains"), "symbol"))
    assert shown == pytest.approx(sorted(advice.gain.dropna("choice").values), abs=1e-6)
    pick(curves := figure(page, "curves"), estimator="vae", seed="0")  # one epoch, so one value
    ticks = curves.locator(".role-axis[aria-label^=Y-axis] .role-axis-label").first.locator("text")
    value = marks(curves, "symbol")[0]["value"]
    labels = [float(text.replace("−", "-")) for text in ticks.all_text_contents()]
    assert len(labels) > 1 and labels == pytest.approx([value] * len(labels), rel=1e-3)
    training = xr.load_dataset(hard / "trial/training.nc").squeeze("backend")
    scores = training.log_likelihood.mean("seed").values
    best, behind = marks(figure(page, "standings"), "symbol")
    assert (best["value"], behind["value"]) == pytest.approx(
        (0, scores.min() - scores.max()), abs=1e-6
    )
    assert behind["low"] < behind["value"] < behind["high"]


def test_the_page_names_the_nearest_run_and_marks_every_line_at_the_last_epoch(visit, hard):
    page = visit("race", hard)
    last = xr.load_dataset(hard / "race/training.nc").distance.isel(epoch=-1).squeeze("backend")
    phi = ((last.sel(parameter=["A", "b"]) ** 2).sum("parameter") ** 0.5).mean("seed")
    nearest = phi.idxmin().item().partition("-")[0]
    assert page.inner_text(".answer").startswith(
        f"On average: for the inference network (φ), {nearest} with"
    )
    winners = last.sel(parameter="mu").idxmin("run").values
    assert len(set(winners)) > 1 and "The seeds don't all agree" in page.inner_text(".answer")
    ends = [row for row in marks(figure(page, "distance"), "symbol") if row["epoch"] == 24]
    assert sorted(row["value"] for row in ends) == pytest.approx(sorted(last.values.flat), rel=1e-6)


def test_a_warning_names_its_run_and_marks_only_what_rests_on_it(visit, hard):
    page = visit("race", hard)
    warning = page.inner_text(".doubts")
    assert f"The weights of the run {VAE} collapse at K = 10." in warning
    assert f"The weights of the run {VAE} are heavy-tailed at K = 10." in warning
    line = page.inner_text(".doubts code")
    assert line == 'snr: {runs: [{estimator: "iwae", M: 1, K: 4}], epochs: [24]}'
    chart = figure(page, "snr_K")
    assert "Yellow" not in chart.inner_text()  # it opens on a sound run
    pick(chart, run=VAE)
    assert "no power of K to quote" in page.locator(".findings:visible").first.inner_text()
    assert {(r["estimator"], r["K"]) for r in marks(chart, "symbol") if r["warning"]} == {
        ("iwae", 10)
    }
    assert "Yellow: the weights collapse and are heavy-tailed" in chart.inner_text()
    assert "collapsed, heavy tails" in (hard / "race/tables/choices_1.csv").read_text("utf-8")
    page.get_by_role("link", name="show them").click()
    page.wait_for_url("**/race.html?run=*")
    assert "Yellow" not in settled(page).locator("main").inner_text()


def test_one_choice_of_run_serves_the_whole_page(visit, hard):
    page = visit("race", hard)
    pick(figure(page, "weights"), run=VAE)
    charts = page.locator("figure:has(select[name=pick_run])")
    assert charts.count() > 10
    for chart in charts.all():
        assert f"run: {VAE};" in chart.locator(".chart").inner_text()
    shown = "all => all.filter(it => it.open ?? !it.hidden).map(it => it.dataset.title)"
    titles = page.locator(".model[data-title]").evaluate_all(shown)
    assert len(titles) > 5 and all(title.startswith(VAE) for title in titles)


def test_the_page_says_what_was_fitted_skipped_and_inconclusive(visit, hard):
    page = visit("race", hard)
    assert (
        "parameters of iwae were fitted for 1,500 steps, with the model held still"
        in page.inner_text("header")
    )
    assert_nothing_is_cut_off(page)
    text = page.inner_text("main")
    assert "inconclusive: A (K = 30)" in text and re.search(r"DISAGREE: \S+\nin b", text)
    reasons = page.inner_text("#nan")
    assert "Here grid: axes keeps only" in reasons and "max_samples keeps" not in reasons
    assert "M: 2\nK: 10" in reasons


@given(st.integers(0, 10**6), st.sampled_from([0, 0.005, 0.05, 1]), st.sampled_from([0, 0.2]))
def test_no_run_is_called_best_without_evidence(hard, seed, spread, lost):
    """Over ties, diverged seeds and a single seed."""
    training, random = xr.load_dataset(hard / "race/training.nc"), np.random.default_rng(seed)
    training = training.isel(seed=slice(1 + seed % 2)).squeeze("backend").expand_dims("backend")
    scores = spread * random.normal(size=(3, 1)) + 0.002 * random.normal(size=(3, 1 + seed % 2))
    scores[random.random(scores.shape) < lost] = np.nan
    training["log_likelihood"] = ("backend", "run", "seed"), scores[None]
    answer = findings.best_run(training)
    if len(scored := scores[~np.isnan(scores).all(1)]) > 1:
        first, *others = scored[np.argsort(-np.nanmean(scored, 1))]
        leads = [first - one for one in others]
        sure = all(one.size > 1 and stats.ttest_1samp(one, 0).pvalue < 0.05 for one in leads)
        claimed = "none trained" not in answer.lead
        assert claimed == bool(answer.best) == (sure and all(one.mean() > 0.01 for one in leads))


@pytest.mark.parametrize("name", ["race", "trial"])
def test_the_index_repeats_a_headline_whole(visit, hard, name):
    answer = " ".join(visit(name, hard).inner_text(".answer").split())
    assert answer in " ".join(visit("index", hard).inner_text("main").split())
    assert answer in " ".join(findings_of(hard / "index.html").split())


@pytest.mark.skipif(not shutil.which("pdflatex") and "CI" not in os.environ, reason="needs LaTeX")
def test_every_table_compiles_and_fits_an_articles_page(reports, hard, tmp_path):
    tables = [path.read_text("utf-8") for one in (reports, hard) for path in one.glob("*/*/*.tex")]
    cells = ["[*x", "W" * 300, "m_%$#&{}~^\\<>| " * 200, "θ ± ∞ − φ·β × ‖∇L_K‖ ≥ ≤ α é", "0" * 40]
    odd = Table([*cells[:2], *cells[3:]] * 3, [cells[1:] * 3, *[[cells[0]] * 12] * 70], names=2)
    assert len(tables) > 50
    board = stored_results().assign(seconds=1e-3)
    tasks = task_tables((rows := entries(board))[rows["chosen"]], 5)
    papers = [as_latex({"": one}) for one in tasks.values()]
    assert all(one.count(r"\toprule") == 1 and "gain" in one for one in papers)
    tables += [rf"\begin{{table}}{one}\end{{table}}\clearpage" for one in papers]
    body = "\n\n".join([*tables, as_latex({"A title " * 30: odd})])
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{start}\n{body}\n\\end{{document}}\n", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert re.findall("Overfull.*|Float too large.*", done.stdout) == []
