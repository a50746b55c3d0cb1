"""The two promises, for the release at commit 140f9cd. README.md says how its files were made."""

import json
import re
import runpy
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import xarray as xr
from released import ATTRIBUTES, MARK, assert_holds, command, snakemake, unpack, upgrade

import snrbench

FILES = Path(__file__).with_name("140f9cd")
EXPERIMENTS, DATASETS = ("built_in", "own"), ("snr", "training", "crosscheck", "cost")
X = np.sin(np.arange(18.0).reshape(6, 3))


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """The working directory holds the user's files, and what the release stored."""
    folder = shutil.copytree(FILES / "study", tmp_path / "study")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def upgraded(study):
    """The study, in a folder from the release's `snrbench init`, after the upgrade step."""
    upgrade(unpack(FILES / "workflow.tar.gz", study))
    return study


# Promise 1: a program keeps working.


def measured_in_pytorch():
    import torch

    model = runpy.run_path("mine.py")["Model"](3)
    with torch.no_grad():
        for i, values in enumerate(model.parameters()):
            values.copy_(torch.arange(values.numel()).add(i).cos().view_as(values) / 3)
    own = runpy.run_path("estimators.py")
    estimators = ["iwae", "ciwae", "ciwae:0.5", "vimco", partial(own["blend"], share=0.9)]
    estimators += [own[name] for name in ("named_twin", "own_twin", "mirrored", "by_hand")]
    return snrbench.measure(
        model=model,
        x=torch.tensor(X),
        estimators=[*estimators, "estimators.py:blend:share=0.9"],
        M=range(1, 3),
        K=[1, 4],
        replicates=40,
        max_samples=4,
        batch_size=3,
        reference_K=20,
        cost=True,
        seed=7,
        device="cpu",
        dtype="float64",
    )


def measured_in_tfp():
    model = runpy.run_path("mine_tfp.py")["Model"](3)
    return snrbench.measure(model, X, "dreg", 2, 3, replicates=40, reference_K=None, device="cpu")


@pytest.mark.slow
def test_measure_and_charts_with_every_argument(monkeypatch):
    monkeypatch.setenv("SNRBENCH_CUDA_GRAPH", "1")  # which a CPU ignores
    snr = measured_in_pytorch()
    assert_holds(snr, xr.load_dataset(FILES / "calls/torch.nc"))
    charts = snrbench.charts(snr=snr)
    assert set(json.loads((FILES / "calls/charts.json").read_text())) <= set(charts)
    assert "vega-lite" in charts["snr_K"].to_dict()["$schema"]


@pytest.mark.slow
def test_measure_on_a_tfp_model():
    assert_holds(measured_in_tfp(), xr.load_dataset(FILES / "calls/tfp.nc"))


def test_the_defaults_of_measure_and_its_errors():
    model = runpy.run_path("mine.py")["Model"](3)
    snr = snrbench.measure(model, X[:1])
    assert [snr[dim].values.tolist() for dim in ("estimator", "M", "K")] == [
        ["iwae"],
        [1],
        [1, 10, 100],
    ]
    assert (snr.replicates == 1000).all()
    assert (snr.attrs["reference_K"], snr.attrs["seed"]) == (5000, 0)
    with pytest.raises(ValueError, match="iwea"):
        snrbench.measure(model, X, "iwea")


SNR_FLAGS = (
    "--model gaussian --backend torch --estimator iwae --estimator vr_iwae:0.3 -M 2 -K 3 "
    "--replicates auto --precision 0.001 --max-replicates 200 --batch-size 2 --seed 4 "
    "--device cpu --dtype float64"
)


def test_the_snr_command_with_every_flag():
    command("snr", "--params", FILES / "calls/problem.json", *SNR_FLAGS.split(), "--out", "c.nc")
    assert_holds(xr.load_dataset("c.nc"), xr.load_dataset(FILES / "calls/cell.nc"))


def test_the_commands_that_check_and_list():
    assert "mine.py:Model" in command("check", "mine.py:Model", "--data", "points.csv")
    assert "estimators.py:blend" in command("check", "estimators.py:blend")
    listed = command("estimators")
    names = "vae iwae ciwae piwae dreg stl rws rws_dreg vr_iwae vr_dreg jvi reinforce vimco ovis"
    assert all(f"`{name}" in listed for name in names.split())


def test_downloads_go_to_the_folder_in_the_environment(study, monkeypatch):
    monkeypatch.setenv("SNRBENCH_DATA", str(study / "downloads"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=study)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        data = {"name": "mnist", "mirrors": f"http://127.0.0.1:{server.server_port}/empty"}
        config = {"experiments": {"e": {"model": "mine.py:Model", "data": data}}}
        Path("download.json").write_text(json.dumps(config))
        with pytest.raises(RuntimeError, match="404"):
            command("check", "download.json")
        server.shutdown()
    assert (study / "downloads/mnist").is_dir()


def test_every_config_key_plans_the_same_runs(upgraded, monkeypatch):
    """A run's folder is named by a digest of its settings, so it shows what each key meant."""
    shutil.copytree(FILES / "every-key", ".", dirs_exist_ok=True)
    shutil.rmtree("results")
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "0")  # for the profile to count
        planned = snakemake("-n", "--configfile", "config.yaml", "--profile", "profiles/gpus")
    found = set(re.findall(r"results/[\w-]+/runs/\w+/[^/\s]+", planned))
    assert found == set((FILES / "every-key/runs.txt").read_text().split())
    flags = ["--config", "gpu=false", "--directory", ".", "--cores", "3", "--no-probe"]
    assert "train_model" in command("plan", "--configfile", "config.yaml", *flags)


# Promise 2: stored files open whole.


@pytest.mark.parametrize("name", ["own", pytest.param("built_in", marks=pytest.mark.slow)])
def test_the_stored_files_open_and_chart(name):
    paths = list(Path("results", name).rglob("*.nc"))
    assert {path.stem.partition("-")[0] for path in paths} >= {*DATASETS, "epoch", "step"}
    for path in paths:
        stored = xr.load_dataset(path)
        assert stored.attrs["format_version"] == 1
        assert set(stored.attrs) >= ATTRIBUTES
    assert "snr_K" in snrbench.charts(xr.load_dataset(f"results/{name}/snr.nc"))


@pytest.mark.parametrize(("name", "model"), [("built_in", "vae"), ("own", "mine.py:Model")])
def test_a_stored_checkpoint_is_measured(name, model):
    (checkpoint,) = Path("results", name).glob("runs/*/*/epoch-2.nc")
    flags = ["-K", "3", "--replicates", "40", "--reference-K", "20", "--dtype", "float64"]
    command("snr", "--model", model, "--params", checkpoint, *flags, "--out", "c.nc")
    assert_holds(xr.load_dataset("c.nc"), xr.load_dataset(FILES / f"calls/{name}.nc"))


@pytest.mark.slow
def test_the_study_goes_on_to_the_same_files(upgraded):
    """In each experiment, one run goes on from its checkpoint and the other starts afresh."""
    # Seed 0 had finished two of its three epochs, and seed 1 was stopped in the second.
    resumed = {"built_in": ("epoch-2.nc", 0), "own": ("step-6.nc", 1)}
    for name, (kept, _) in resumed.items():
        for path in list(Path("results", name).rglob("*.nc")):
            stored = xr.load_dataset(path)
            path.unlink()
            if path.name == kept:
                stored.train_bound[0] = MARK
                stored.to_netcdf(path)
    # The user's model runs on PyTorch alone, since tracing it in TFP takes minutes.
    snakemake("--configfile", "config.yaml", "--config", "experiments={own: {backends: torch}}")

    for name, kind in product(EXPERIMENTS, DATASETS):
        path = Path("results", name, f"{kind}.nc")
        if name == "own" and kind == "crosscheck":
            continue
        new, old = xr.load_dataset(path), xr.load_dataset(FILES / "study" / path)
        if name == "own":
            old = old.sel(
                {dim: ["torch"] for dim in ("backend", "train_backend") if dim in old.dims}
            )
        if kind == "training":
            first = {"backend": "torch", "seed": resumed[name][1], "epoch": 1}
            assert new.train_bound.loc[first] == MARK
            new.train_bound.loc[first] = old.train_bound.loc[first]
        assert_holds(new, old)
        assert Path("reports", name, path.name).is_file()
    assert all(Path("reports", f"{page}.html").is_file() for page in ("index", *EXPERIMENTS))
    assert "done" in command("status", upgraded)
    command("report", upgraded)
    assert Path("partial-report/index.html").is_file()
    Path("small.yaml").write_text("{backends: torch, experiments: {e: {model: gmm, snr: {K: 2}}}}")
    assert "hours" in command("plan", "--configfile", "small.yaml", "--probe")
