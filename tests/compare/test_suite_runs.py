"""The results that come with the package, and the suite run as a user would."""

import csv
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
import yaml
from helpers import ROOT
from scipy import stats
from stored import make, run_study
from workspace import snakemake

from snrbench import cli
from snrbench.compare.suite import stored
from snrbench.compare.suite.board import ranked
from snrbench.compare.suite.tasks import SIZES
from snrbench.core.errors import UserError
from snrbench.core.estimator_records import BUILT_IN
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.kinds.render_leaderboard import suite_page
from snrbench.pipeline.running.run import run_job
from snrbench.report.leaderboard import leaderboard_page
from snrbench.suite import models, points

AGAIN = "Make the stored results again, as docs/suite.md says"
MINE = """
import torch

def same(log_w):
    if log_w.shape[-2] == 1:
        raise ValueError("<b>M must be over 1</b>")
    v = log_w.softmax(-1)
    return v, v, -v

def wild(log_w):
    v = log_w.softmax(-1)
    return 1e38 * v, v, -v
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def board_job(**suite):
    return suite_page(load_study({"suite": suite}).config).board


def test_the_stored_results_are_whole_and_have_no_times():
    contents, board = stored.stored_contents(), stored.stored_results()
    assert contents and contents.estimators == tuple(BUILT_IN), AGAIN
    assert contents.tasks == {name: one.fingerprint for name, one in SIZES["small"].items()}, AGAIN
    assert not [name for name in board if "seconds" in name]
    # A run that is resumed lists each clean commit.
    assert {*map(len, board.attrs["git_commit"].split("; "))} == {40} and "/" not in board.attrs[
        "config"
    ]


def test_the_stored_places_follow_from_the_stored_scores():
    board = stored.stored_results()
    for name in board.task.values:
        kept = board.sel(task=name)
        xr.testing.assert_allclose(ranked(kept), kept)


def test_the_leaderboards_page_has_each_estimators_row(monkeypatch):
    monkeypatch.setattr("snrbench.report.pages.engine_runs", bool)  # Vega's script takes seconds
    board = stored.stored_results().sel(task=["mixture"]).assign(seconds=1e-3)
    page = leaderboard_page("leaderboard", board)
    text = next(text for name, text in page.exports.files() if name == "tables/tasks.csv")
    rows = {row["estimator"]: row for row in csv.DictReader(text.decode("utf-8-sig").splitlines())}
    own = board.sel(task="mixture", estimator="rws")
    own = own.isel(split=own.chosen.argmax("split"))
    assert set(rows) == set(BUILT_IN) and "don&#39;t allow" in page.html
    assert float(rows["rws"]["gain low"]) == own.gain_low
    assert float(rows["rws"]["SNR φ"]) == own.snr.sel(role="phi")
    assert rows["rws"]["beaten by standing"] == own.standing


def test_the_leaderboard_says_who_beats_yours(monkeypatch):
    monkeypatch.setattr("snrbench.report.pages.engine_runs", bool)
    board = stored.stored_results().sel(task=["vae"]).assign(seconds=1e-3)
    page = leaderboard_page("leaderboard", board.assign(yours=board.estimator == "vae"))
    text = next(text for name, text in page.exports.files() if name == "tables/tasks.csv")
    rows = [*csv.DictReader(text.decode("utf-8-sig").splitlines())]
    seeds = board.seed_log_likelihood.isel(split=board.chosen.argmax("split")).squeeze("task")
    yours, named = seeds.sel(estimator="vae").values, page.html.partition('id="task-vae"')[2]
    for row in (row for row in rows if row["test log p(x)"] and row["estimator"] != "vae"):
        theirs = seeds.sel(estimator=row["estimator"]).values
        wins = stats.ttest_rel(theirs, yours).pvalue < 0.05 and (theirs - yours).mean() > 0.01
        assert (row["against yours"] == "beats") == wins
        assert (f"<code>{row['estimator']}</code>" in named.partition("</p>")[0]) == wins
    assert "beats" in {row["against yours"] for row in rows} and "8×8 handwritten" in named


@pytest.mark.parametrize(
    ("file", "name", "given", "ours", "x"),
    [
        ("miwae", "Miwae", (10, 8), (10, 8, 1), points.tumours),
        ("item_response", "ItemResponse", (), (12,), points.answers),
    ],
)
def test_the_models_are_the_examples(file, name, given, ours, x):
    example = runpy.run_path(ROOT / "examples" / f"{file}.py")[name](*given)
    (model := getattr(models, name)(*ours)).load_state_dict(example.state_dict())
    x = torch.utils._pytree.tree_map(torch.tensor, x()["test"])
    z = example.q(x).sample()
    torch.testing.assert_close(model.q(x).log_prob(z), example.q(x).log_prob(z))
    torch.testing.assert_close(model.log_joint(x, z), example.log_joint(x, z))


@pytest.mark.slow
def test_every_built_in_still_has_its_stored_gradients():
    """A user's run checks the baseline alone."""
    (task,) = board_job(tasks="gaussian-near", stored=False).tasks
    found = xr.load_dataset(make(*task.gradients))
    kept = stored.stored_results().sel(task=task.name, estimator=found.estimator)
    for name in ("snr", "snr_total", "bias"):
        np.testing.assert_allclose(found[name], kept[name], 0.01, 1e-3, err_msg=AGAIN)


@pytest.mark.slow
def test_a_newcomers_run(tmp_path, capsys, monkeypatch):
    cli.app(["init", "--suite", "."], standalone_mode=False)
    Path("mine.py").write_text(MINE)
    suite = {"estimators": ["mine.py:same", "mine.py:wild"], "tasks": "gaussian-near"}
    Path("config/suite.yaml").write_text(yaml.safe_dump({"suite": suite}))
    snakemake("--cores", "2", folder=tmp_path)
    assert "Nothing to be done" in snakemake("--dry-run", folder=tmp_path)

    board = xr.load_dataset("results/leaderboard.nc").isel(task=0)
    assert board.stored.values.tolist() == [True] * len(BUILT_IN) + [False] * 2
    assert ((board.seconds > 0) == (board.declined == "")).sel(estimator=list(BUILT_IN)).all()
    # As iwae with groups, it must get what iwae got, although it trained alone and not in a stack.
    own, iwae = (board.sel(estimator=one, split="M4-K4") for one in ("mine.py:same", "iwae"))
    assert own.chosen and own.learning_rate == iwae.learning_rate
    np.testing.assert_allclose(own.seed_log_likelihood, iwae.seed_log_likelihood, atol=1e-4)
    np.testing.assert_allclose(own.snr, iwae.snr, rtol=1e-3)
    assert board.standing.sel(estimator="mine.py:wild") == "diverged"

    page = Path("reports/leaderboard.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;M must be over 1" in page and "diverged at every rate" in page
    with Path("reports/leaderboard/tables/tasks.csv").open(encoding="utf-8-sig") as file:
        rows = {row["estimator"]: row for row in csv.DictReader(file)}
    assert float(rows["mine.py:same"]["test log p(x)"]) == own.log_likelihood
    cli.app(["status"], standalone_mode=False)
    cli.app(["report"], standalone_mode=False)
    assert "Jobs still to finish: 0" in capsys.readouterr().out

    # The same run, if the package's likelihoods were a tenth of a nat too low.
    shutil.copytree(stored.FOLDER, "wrong")
    monkeypatch.setattr(stored, "FOLDER", tmp_path / "wrong")
    wrong = stored.stored_results()
    wrong["seed_log_likelihood"] -= 0.1
    wrong.to_netcdf(stored.FOLDER / stored.RESULTS)
    job = board_job(**suite)
    for needed in job.needs:
        make(needed)
    with pytest.raises(UserError, match=r"don't hold on this machine.*\+0.100 nats.*stored: false"):
        run_job(job.rule, job.to_json())


@pytest.mark.slow
def test_runs_with_checkpoints_give_what_a_stack_does(monkeypatch):
    few = {"epochs": 2, "rates": (1e-3, 1e-2), "seeds": (1, 2), "replicates": 20}
    few |= {"validation_samples": 64, "test_samples": 64, "reference_K": 64}
    task, boards = replace(SIZES["small"]["belief-network"], **few), []
    for long in (False, True):
        monkeypatch.setitem(SIZES, "full", {"belief-network": replace(task, long=long)})
        run_study(load_study({"device": "cpu", "suite": {"size": "full", "against": "dreg"}}))
        boards.append(xr.load_dataset("results/leaderboard.nc").isel(task=0))
    assert len(list(Path("results").rglob("epoch-2.nc"))) == 2 * (2 + 2)
    assert boards[1].standing.values.tolist() == ["declined", "level"]
    for name in ("tuning_log_likelihood", "seed_log_likelihood"):
        np.testing.assert_allclose(boards[0][name], boards[1][name], atol=0.05)
    html = leaderboard_page("leaderboard", boards[1].expand_dims("task")).html
    assert "discrete latents don&#39;t allow" in html
