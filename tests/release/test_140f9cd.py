"""The two promises, for the release at commit 140f9cd. README.md says how its files were made.

These tests pass on that commit, and must pass unchanged on every later one. So they use the public
interface alone, and nothing from the other tests. A later version may add to a dataset.
"""

import json
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import entry_points
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import xarray as xr

import snrbench

FILES = Path(__file__).with_name("140f9cd")
EXPERIMENTS, DATASETS = ("built_in", "own"), ("snr", "training", "crosscheck", "cost")
ATTRIBUTES = {"format_version", "revision", "config", "seed", "versions", "git_commit"}
ATTRIBUTES |= {"device", "kernel"}
# Times differ from run to run, and rounding may move a gradient into a histogram's next bin.
UNREPEATABLE = {"seconds", "seconds_q1", "seconds_q3", "histogram"}
X = np.sin(np.arange(18.0).reshape(6, 3))


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """The working directory holds the user's files, and what the release stored."""
    folder = shutil.copytree(FILES / "study", tmp_path / "study")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def command(monkeypatch, capsys):
    """The `snrbench` command, in this process. It gives what was printed."""

    def run(*words):
        (script,) = entry_points(group="console_scripts", name="snrbench")
        monkeypatch.setattr(sys, "argv", ["snrbench", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            script.load()()
        if stop.value.code:
            raise RuntimeError(stop.value.code)
        return capsys.readouterr().out

    return run


def snakemake(workflow, *words):
    line = [sys.executable, "-m", "snakemake", *words, "--cores", "all"]
    line += ["--configfile", Path("config.yaml").resolve(), "--directory", Path.cwd()]
    done = subprocess.run(line, cwd=workflow, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def released_workflow(tmp_path):
    """A folder from the release's `snrbench init`. Upgrading the package doesn't change it."""
    with tarfile.open(FILES / "workflow.tar.gz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


def assert_holds(new, old):
    """`new` has every variable of `old`, with its dimensions, units and values."""
    assert set(old.attrs) <= set(new.attrs)
    new = new.sel({dim: old[dim].values for dim in old.indexes})
    for name, expected in old.variables.items():
        found = new[name].variable
        assert (found.dims, found.attrs["units"]) == (expected.dims, expected.attrs["units"]), name
        if name in UNREPEATABLE:
            continue
        if expected.dtype.kind == "f":
            # The noise is drawn in float32, which another processor rounds differently.
            scale = np.abs(expected.values[np.isfinite(expected.values)]).max(initial=1e-3)
            np.testing.assert_allclose(found, expected, 0, 1e-4 * scale, err_msg=name)
        elif name == "declined" or name.endswith("_reason"):  # a reason may be reworded
            assert ((found.values == "") == (expected.values == "")).all(), name
        else:
            assert found.values.tolist() == expected.values.tolist(), name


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


def test_measure_and_charts_with_every_argument(monkeypatch):
    monkeypatch.setenv("SNRBENCH_CUDA_GRAPH", "1")  # which a CPU ignores
    snr = measured_in_pytorch()
    assert_holds(snr, xr.load_dataset(FILES / "calls/torch.nc"))
    charts = snrbench.charts(snr=snr)
    assert set(json.loads((FILES / "calls/charts.json").read_text())) <= set(charts)
    assert "vega-lite" in charts["snr_K"].to_dict()["$schema"]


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


def test_the_snr_command_with_every_flag(command):
    command("snr", "--params", FILES / "calls/problem.json", *SNR_FLAGS.split(), "--out", "c.nc")
    assert_holds(xr.load_dataset("c.nc"), xr.load_dataset(FILES / "calls/cell.nc"))


def test_the_commands_that_check_and_list(command):
    assert "mine.py:Model" in command("check", "mine.py:Model", "--data", "points.csv")
    assert "estimators.py:blend" in command("check", "estimators.py:blend")
    listed = command("estimators")
    names = "vae iwae ciwae piwae dreg stl rws rws_dreg vr_iwae vr_dreg jvi reinforce vimco ovis"
    assert all(f"`{name}" in listed for name in names.split())


def test_downloads_go_to_the_folder_in_the_environment(command, study, monkeypatch):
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


def planned_runs(workflow, *words):
    """A run's folder is named by a digest of its settings, so it shows what each key meant."""
    shutil.copytree(FILES / "every-key", ".", dirs_exist_ok=True)
    shutil.rmtree("results")
    return set(re.findall(r"results/[\w-]+/runs/\w+/[^/\s]+", snakemake(workflow, "-n", *words)))


def test_every_config_key_plans_the_same_runs_from_a_released_workflow(released_workflow, command):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "0")  # for the profile to count
        found = planned_runs(released_workflow, "--profile", released_workflow / "profiles/gpus")
    assert found == set((FILES / "every-key/runs.txt").read_text().split())
    flags = ["--config", "gpu=false", "--directory", ".", "--cores", "3", "--no-probe"]
    assert "train_model" in command("plan", "--configfile", "config.yaml", *flags)


@pytest.mark.slow
def test_a_released_workflow_runs_a_study_to_the_same_files(released_workflow, command, study):
    shutil.rmtree("results")
    # The user's model runs on PyTorch alone, since tracing it in TFP takes minutes.
    snakemake(released_workflow, "--config", "experiments={own: {backends: torch}}")
    for name, kind in ((name, kind) for name in EXPERIMENTS for kind in DATASETS):
        path = Path("results", name, f"{kind}.nc")
        old = xr.load_dataset(FILES / "study" / path)
        if name == "own" and kind == "crosscheck":
            continue
        if name == "own":
            old = old.sel(
                {dim: ["torch"] for dim in ("backend", "train_backend") if dim in old.dims}
            )
        assert_holds(xr.load_dataset(path), old)
        assert Path("reports", name, path.name).is_file()
    assert all(Path("reports", f"{page}.html").is_file() for page in ("index", *EXPERIMENTS))
    assert "done" in command("status", study)
    command("report", study)
    assert Path("partial-report/index.html").is_file()
    Path("small.yaml").write_text("{backends: torch, experiments: {e: {model: gmm, snr: {K: 2}}}}")
    line = [sys.executable, "-m", "snrbench", "plan", "--configfile", "small.yaml", "--probe"]
    assert "hours" in subprocess.check_output(line, text=True)


# Promise 2: stored files open whole.


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_stored_files_open_and_chart(name):
    paths = list(Path("results", name).rglob("*.nc"))
    assert {path.stem.partition("-")[0] for path in paths} >= {*DATASETS, "epoch", "step"}
    for path in paths:
        stored = xr.load_dataset(path)
        assert stored.attrs["format_version"] == 1
        assert set(stored.attrs) >= ATTRIBUTES
    assert "snr_K" in snrbench.charts(xr.load_dataset(f"results/{name}/snr.nc"))


@pytest.mark.parametrize(("name", "model"), [("built_in", "vae"), ("own", "mine.py:Model")])
def test_a_stored_checkpoint_is_measured(command, name, model):
    (checkpoint,) = Path("results", name).glob("runs/*/*/epoch-2.nc")
    flags = ["-K", "3", "--replicates", "40", "--reference-K", "20", "--dtype", "float64"]
    command("snr", "--model", model, "--params", checkpoint, *flags, "--out", "c.nc")
    assert_holds(xr.load_dataset("c.nc"), xr.load_dataset(FILES / f"calls/{name}.nc"))


def test_a_run_goes_on_from_a_stored_checkpoint_without_training_again(command, tmp_path):
    """Seed 0 had finished two of its three epochs, and seed 1 was stopped in the second."""
    mark = -12345.0  # in the first epoch's bound, where training again would overwrite it
    for path in Path("results").glob("*/runs/*/*/*.nc"):
        checkpoint = xr.load_dataset(path)
        checkpoint.train_bound[0] = mark
        checkpoint.to_netcdf(path)
    for collected in Path("results").glob("*/*.nc"):  # an unfinished study has none
        collected.unlink()
    command("init", tmp_path / "workflow")
    targets = [f"results/{name}/training.nc" for name in EXPERIMENTS]
    snakemake(tmp_path / "workflow", *targets, "--config", "backends=torch")
    for target in targets:
        new, old = (xr.load_dataset(root / target) for root in (Path(), FILES / "study"))
        assert new.train_bound.sel(epoch=1).values.tolist() == [[[mark, mark]]]
        assert_holds(new, old.sel(backend=["torch"], epoch=[2, 3]))
