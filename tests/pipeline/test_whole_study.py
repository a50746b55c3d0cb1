"""A study of several experiments on both backends, from its results to what a change reruns."""

import json

import numpy as np
import pytest
import xarray as xr

from snrbench import cli

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("study")]


def load(workspace, name):
    return xr.load_dataset(workspace.path / "results" / f"{name}.nc")


def test_every_dataset_describes_itself(finished):
    paths = list((finished.path / "results").rglob("*.nc"))
    assert len(paths) > 20
    for path in paths:
        dataset = xr.load_dataset(path)
        assert all({"long_name", "units"} <= set(v.attrs) for v in dataset.variables.values())
        assert {"config", "seed", "versions", "git_commit", "device"} <= set(dataset.attrs)
        assert dataset.attrs["format_version"] == 1


def test_the_papers_effect_shows_on_both_backends(finished):
    snr = load(finished, "toy/snr")
    assert snr.backend.values.tolist() == ["torch", "tfp"]
    assert snr.estimator.values.tolist() == ["iwae", "ciwae:beta=0.5"]
    assert list(json.loads(snr.attrs["config"])["experiments"]) == ["toy"]
    by_role = snr.snr.sel(estimator="iwae", M=1).groupby("role").mean()
    change = by_role.sel(K=30) / by_role.sel(K=1)
    assert (change.sel(role="theta") > 1).all()
    assert (change.sel(role="phi") < 1).all()
    assert (snr.bound.sel(M=1, K=30) > snr.bound.sel(M=1, K=1)).all()


def test_a_skipped_cell_is_nan(finished):
    snr = load(finished, "toy/snr")
    assert snr.replicates.sel(backend="tfp").values.tolist() == [[500, 500], [500, 0]]
    assert (snr.grad_mean.isnull() == (snr.replicates == 0)).all()


def test_training_and_the_snr_of_its_checkpoints(finished):
    training, snr = load(finished, "images/training"), load(finished, "images/snr")
    assert training.log_likelihood.dims == ("backend", "run", "seed")
    assert training.run.item() == snr.run.item() == "piwae-M2-K3-lr0.01"
    assert (training.estimator.item(), training.M.item(), training.K.item()) == ("piwae", 2, 3)
    assert (snr.train_estimator.item(), snr.train_M.item(), snr.train_K.item()) == ("piwae", 2, 3)
    assert (training.train_bound.diff("epoch") > 0).all()
    assert (training.log_likelihood > -64 * np.log(2)).all()
    assert snr.grad_mean.sizes["train_backend"] == snr.grad_mean.sizes["backend"] == 2
    assert np.isfinite(snr.grad_mean).all()
    assert snr.attrs["reference_K"] == 200
    assert np.isfinite(snr.bias).all()


def test_the_cross_check_passes(finished):
    for name in ("toy", "images"):
        crosscheck = load(finished, f"{name}/crosscheck")
        assert crosscheck.gradient_error.max(skipna=False) < 1e-9
        assert crosscheck.training_error.max() < 1e-6
        assert crosscheck.training_error.notnull().all("parameter").sum() >= 2
        assert (crosscheck.verdict.sel(estimator="iwae") == "agree").all()


def test_the_command_gives_the_workflows_cell(finished, tmp_path):
    checkpoint = (
        finished.path / load(finished, "images/training").checkpoint.sel(backend="tfp").item()
    )
    words = ["snr", "--model", "vae", "--params", str(checkpoint), "--out", str(tmp_path / "c.nc")]
    cli.app([*words, "-K", "4", "--replicates", "200", "--device", "cpu"], standalone_mode=False)
    expected = load(finished, "images/snr").sel(
        train_backend=["tfp"], backend=["torch"], estimator=["iwae"]
    )
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "c.nc").grad_std, expected.grad_std, 1e-4)


GATHER = {"collect_snr": 1, "compare_backends": 1, "render_page": 1}
TIME = GATHER | {"measure_cost": 1}
EVALUATE = {"evaluate_model": 2, "collect_training": 1, "render_page": 1}
TRAIN = {"train_model": 2, "measure_reference": 2, "measure_snr": 4} | EVALUATE | GATHER


@pytest.mark.parametrize(
    ("experiment", "section", "change", "jobs"),
    [
        ("toy", "snr", {"K": [30, 1]}, {}),
        ("toy", "snr", {"K": [1, 20, 30]}, {"measure_snr": 2} | TIME),
        ("toy", "snr", {"K": [1]}, TIME),
        ("toy", "snr", {"replicates": 99}, {"measure_snr": 6} | GATHER),
        (
            "toy",
            "model",
            {"offset": 0.2},
            {"measure_reference": 1, "measure_snr": 6, "probe_backend": 2} | TIME,
        ),
        ("images", "snr", {"K": [4, 5]}, {"measure_snr": 4} | TIME),
        ("images", "evaluate", {"samples": 99}, EVALUATE),
        ("images", "train", {"seeds": [0, 1]}, TRAIN),
        ("images", "train", {"learning_rate": 0.02}, TRAIN),
    ],
)
def test_a_change_reruns_exactly_what_depends_on_it(copy, experiment, section, change, jobs):
    copy.config["experiments"][experiment][section].update(change)
    assert copy.pending() == jobs


def test_raising_epochs_continues_the_run_and_keeps_its_measurements(copy):
    images = copy.config["experiments"]["images"]
    images["backends"] = ["torch"]
    images["snr"]["epochs"] = [2]
    images["train"]["epochs"] = 3
    before = load(copy, "images/training").sel(backend=["torch"])
    checkpoint = copy.path / before.checkpoint.item()
    written = checkpoint.stat().st_mtime_ns
    assert "rule measure_snr" not in copy.snakemake(
        "results/images/training.nc", "results/images/snr.nc"
    )
    after = load(copy, "images/training")
    xr.testing.assert_equal(after.train_bound.sel(epoch=[1, 2]), before.train_bound)
    assert after.sizes["epoch"] == 3
    assert checkpoint.stat().st_mtime_ns == written
    assert "measure_snr" not in copy.pending()


def test_a_disagreement_tops_the_report_and_fails_the_workflow(copy):
    copy.config["experiments"] = {"toy": copy.config["experiments"]["toy"]}
    (path,) = (copy.path / "results/toy/jobs/probe/tfp").glob("*.nc")
    probe = xr.load_dataset(path)
    probe.gradient.loc[{"estimator": "dreg"}][:, -4] *= 1 + 1e-7
    probe.to_netcdf(path)
    named = "(model gaussian), estimator dreg, gradients on the same noise: b"
    for _ in range(2):
        assert f"toy {named}" in copy.snakemake(succeeds=False)
    for page in ("index", "toy"):
        html = (copy.path / "reports" / f"{page}.html").read_text()
        assert html.index("The backends disagree") < html.index(named) < html.index("<h1>")
    assert (load(copy, "toy/crosscheck").verdict == "disagree").sum() == 1
