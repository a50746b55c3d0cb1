"""The two promises, for the release at commit 1adfd97. README.md says how its files were made."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from released import ATTRIBUTES, MARK, assert_holds, command, snakemake, unpack, upgrade
from safetensors.numpy import load_file

import snrbench

FILES = Path(__file__).with_name("1adfd97")
EXPERIMENTS = ("trial", "buffers", "buffers_tfp", "nvil", "stopped")
X = np.sin(np.arange(18.0).reshape(6, 3))


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := unpack(FILES / "study.tar.xz", tmp_path / "study"))
    return folder


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := unpack(FILES / "suite.tar.xz", tmp_path / "suite"))
    return folder


@pytest.fixture
def later(tmp_path):
    """What the release made from the study afterwards."""
    return unpack(FILES / "later.tar.xz", tmp_path / "later")


def checkpoint(experiment, backend="torch"):
    (path,) = Path("results", experiment, "runs", backend).glob("*/*-*.nc")
    return path


def contents(pattern, folder=Path()):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob(pattern)}


def assert_has_the_values(found, path):
    stored = xr.load_dataset(path)
    for name, values in found.items():
        np.testing.assert_allclose(values, stored[name], 1e-6, err_msg=name)


# Promise 1: a program keeps working.


def test_a_loop_that_starts_from_a_stored_run(study):
    import torch

    def my_loss(model, x):
        return snrbench.loss(model=model, x=x, estimator="dreg", M=1, K=3)

    torch.manual_seed(0)
    model, x = runpy.run_path("normed.py")["Model"](3), torch.tensor(X, dtype=torch.float32)
    run = "dreg-M2-K3-lr0.02"
    snrbench.load_weights(model=model, path=study, x=x, experiment="buffers", run=run, seed=3)
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    monitor = snrbench.Monitor(model, "dreg", M=1, K=3, every=20, replicates=40, seed=1)
    for step in range(21):
        optimiser.zero_grad()
        my_loss(model, x).backward()
        optimiser.step()
        assert ("snr_phi" in monitor.step(x, step)) == (step in (0, 20))
    history = monitor.history()
    assert history.bound.sel(step=20) > history.bound.sel(step=0)
    assert "vega-lite" in monitor.chart().to_dict()["$schema"]


# Promise 2: stored files open whole.


def test_the_stored_datasets_and_checkpoints_open(study, suite):
    paths = [*study.glob("results/*/*.nc"), *study.glob("results/*/runs/*/*/*-*.nc")]
    paths.append(suite / "results/leaderboard.nc")
    kinds = {"advice", "training", "leaderboard", "epoch", "step"}
    assert {path.stem.partition("-")[0] for path in paths} == kinds
    for path in paths:
        stored = xr.load_dataset(path)
        assert stored.attrs["format_version"] == 1
        assert set(stored.attrs) >= ATTRIBUTES


def test_a_pytorch_model_gets_its_buffers_and_constants(study):
    model = snrbench.load_weights(
        runpy.run_path("normed.py")["Model"](3), study / "results/buffers"
    )
    assert model.encoder[1].num_batches_tracked == 8
    assert_has_the_values(model.state_dict(), checkpoint("buffers"))


def test_a_tfp_model_gets_its_buffers(study):
    model = runpy.run_path("normed_tfp.py")["Model"](3)
    snrbench.load_weights(model, study, experiment="buffers_tfp")
    found = {"encoder": model.encoder, "decoder": model.decoder}
    found |= {f"norm.{one.name}": one for one in model.norm.weights}
    assert "norm.moving_mean" in found
    assert_has_the_values(found, checkpoint("buffers_tfp", "tfp"))


@pytest.mark.parametrize("backend", ["torch", "tfp"])
def test_a_run_with_nvil_is_exported_without_the_estimators_state(study, backend):
    command("export", checkpoint("nvil", backend), "--out", "w.safetensors")
    assert load_file("w.safetensors").keys() == {"logits", "means", "A", "b"}
    assert_has_the_values(load_file("w.safetensors"), checkpoint("nvil", backend))


def test_the_trials_recommended_run_is_exported(study):
    command("export", study, "--experiment", "trial", "--out", "w.safetensors")
    best = xr.load_dataset("results/trial/advice.nc").checkpoint.item()
    assert "decoder.0.weight" in load_file("w.safetensors")
    assert_has_the_values(load_file("w.safetensors"), best)


@pytest.mark.parametrize(
    ("name", "backend", "flags"),
    [
        ("buffers", "torch", "--model normed.py:Model --reference-K 20"),
        ("nvil", "tfp", "--model gmm --estimator vimco"),
    ],
    ids=["buffers", "nvil"],
)
def test_a_stored_checkpoint_is_measured(study, later, name, backend, flags):
    flags += " -K 3 --replicates 40 --dtype float64 --out c.nc"
    command("snr", "--params", checkpoint(name, backend), *flags.split())
    assert_holds(xr.load_dataset("c.nc"), xr.load_dataset(later / f"calls/{name}.nc"))


@pytest.mark.slow
def test_the_study_goes_on_without_training_again(study, later):
    """The stopped run finishes, and those of `nvil` and `buffers_tfp` get a third epoch."""
    stopped = xr.load_dataset(checkpoint("stopped"))
    stopped.train_bound[0] = MARK
    stopped.to_netcdf(checkpoint("stopped"))
    pattern = "results/*/runs/*/*/epoch-*.nc"
    before, advice = contents(pattern), xr.load_dataset("results/trial/advice.nc")
    command("report", study)
    assert "dreg-M2-K3" in Path("partial-report/buffers.html").read_text(encoding="utf-8")

    upgrade(study)
    longer = "{train: {epochs: 3}}"
    snakemake("--config", f"experiments={{nvil: {longer}, buffers_tfp: {longer}}}")

    after = contents(pattern)
    # As the changelog says, a trial races in another way: a choice that was dropped early goes on.
    added = after.keys() - before.keys() - contents(pattern, later).keys()
    assert {(path.parts[1], path.parts[4][:10]) for path in added} == {("trial", "iwae-M2-K1")}
    assert [path for path in before if after[path] != before[path]] == []
    for path in contents("results/**/*.nc", later):
        new, old = xr.load_dataset(path), xr.load_dataset(later / path)
        if "stopped" in path.parts:
            assert new.train_bound.loc[{"epoch": 1}] == MARK
            new.train_bound.loc[{"epoch": 1}] = old.train_bound.loc[{"epoch": 1}]
        assert_holds(new, old)
    (kept,) = Path("results/trial").glob("revision-*/advice.nc")
    assert xr.load_dataset(kept).identical(advice)
    finalists = advice.choice[advice.log_likelihood.notnull().squeeze("budget")].values
    now, scores = (
        xr.load_dataset("results/trial/advice.nc"),
        ["log_likelihood", "validation_log_likelihood"],
    )
    assert len(finalists) == 3
    assert_holds(now.sel(choice=finalists), advice[scores].sel(choice=finalists))
    assert all(Path("reports", f"{page}.html").is_file() for page in ("index", *EXPERIMENTS))


@pytest.mark.slow
def test_the_suite_makes_its_page_without_training_again(suite):
    pattern = "results/*/jobs/tun*/*/*.nc"  # the suite's short runs have no checkpoints
    before, board = contents(pattern), xr.load_dataset("results/leaderboard.nc")
    upgrade(suite, "--suite")
    snakemake()
    # Version 2 has more estimators, and its stored results are checked by one more baseline job.
    after, now = contents(pattern), xr.load_dataset("results/leaderboard.nc")
    assert before.items() < after.items() and len(after) == len(before) + 1
    # The user's own results hold. What compares them with the package's is of the new version.
    relative = ["place", "settings", "check_shift", "gain", "gain_low", "gain_high"]
    assert_holds(now, board.sel(estimator=board.yours).drop_vars(relative))
    assert "my_estimator.py:wake" in Path("reports/leaderboard.html").read_text(encoding="utf-8")
