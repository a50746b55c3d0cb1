"""The size and drawing time of the pages of the paper's studies, without running those.

    python -m benchmarks.report_pages results pages

`results` is the default study's. Its datasets are tiled to the shapes of the paper's, so the
numbers on these pages mean nothing.
"""

import shutil
import statistics
import sys
from pathlib import Path

import numpy as np
import xarray as xr
import yaml
from playwright.sync_api import sync_playwright

from snrbench.pipeline.commands.partial import write_partial
from snrbench.pipeline.config.load import Study, load_study
from snrbench.pipeline.grid import Grid
from snrbench.store.files import read_dataset
from snrbench.store.layout import MISSING

CONFIGS = Path(__file__).parents[1] / "config"
DRAWN = "!document.querySelector('[aria-busy=true], .chart:empty')"


def tiled(dataset, **axes):
    """Jittered, since a page stores equal tables once."""
    places = {dim: np.arange(len(labels)) % dataset.sizes[dim] for dim, labels in axes.items()}
    dataset = dataset.isel(places).assign_coords({dim: list(v) for dim, v in axes.items()})
    rng = np.random.default_rng(0)
    cells = [dim for dim in ("run", "seed", "epoch", "estimator", "M") if dim in axes]
    jitter = xr.DataArray(rng.uniform(0.99, 1.01, [len(axes[dim]) for dim in cells]), dims=cells)
    for name, values in list(dataset.items()):
        if values.dtype.kind == "f" and set(cells) <= set(values.dims) and "exponent" not in name:
            dataset[name] = values * jitter
    return dataset


def planned_only(snr, cells):
    planned = xr.DataArray(
        [[(M, K) in cells for K in snr["K"].values] for M in snr["M"].values], dims=("M", "K")
    )
    return snr.assign(
        {
            name: values.where(planned, MISSING.get(values.dtype.kind, ""))
            for name, values in snr.items()
            if {"M", "K"} <= set(values.dims)
        }
    )


def along_runs(trainings, prefix=""):
    runs = {one.recipe.label: one.recipe for one in trainings}
    keys = ("estimator", "M", "K", "learning_rate")
    return list(runs), {prefix + k: ("run", [getattr(r, k) for r in runs.values()]) for k in keys}


def snr_of(grid, source):
    snr = grid.experiment.snr
    axes = {"backend": grid.config.backends, "estimator": snr.estimators, "M": snr.M, "K": snr.K}
    source = source.isel(M=[0])
    if not grid.trainings:
        return tiled(source, **axes)
    # One coordinate for each tensor, since a page shows only their means.
    model = grid.experiment.model.build(784)
    tensors = list(model.shapes)
    roles = [model.role(name) for name in tensors]
    runs, settings = along_runs(grid.measured, "train_")
    axes |= {"train_backend": grid.config.backends, "run": runs, "epoch": grid.snr_epochs}
    source = source.isel(coordinate=slice(len(tensors)))
    return tiled(source, **axes, part=["theta", "phi", *tensors]).assign_coords(
        **settings, parameter=("coordinate", tensors), role=("coordinate", roles)
    )


def training_of(grid, source):
    runs, settings = along_runs(grid.trainings)
    axes = {"backend": grid.config.backends, "run": runs, "baseline": runs, "seed": grid.seeds}
    epochs = range(1, grid.experiment.train.epochs + 1)
    made = tiled(source, **axes, epoch=epochs, evaluated_epoch=grid.evaluated_epochs)
    return made.assign_coords(settings).assign_attrs(config=grid.config.to_json())


def study_of(name):
    """With the digits in place of MNIST, which would have to be downloaded."""
    given = yaml.safe_load((CONFIGS / f"{name}.yaml").read_bytes())
    for experiment in given["experiments"].values():
        experiment.pop("data", None)
    return load_study(given)


def write(study: Study, results: Path, folder: Path):
    datasets = {}
    for name in study.config.experiments:
        grid = Grid(study.config.only(name))
        images = grid.experiment.model.name == "vae"
        own = datasets[name] = {}
        if grid.experiment.snr:
            source = results / ("digits" if images else "gaussian")
            snr = snr_of(grid, read_dataset(source / "snr.nc"))
            own["snr"] = planned_only(snr, grid.experiment.snr.cells)
            cells = {dim: snr[dim].values for dim in ("estimator", "M", "K")}
            own["cost"] = tiled(read_dataset(source / "cost.nc").isel(M=[0]), **cells)
        if grid.experiment.train:
            source = results / ("digits" if images else "optimise")
            own["training"] = training_of(grid, read_dataset(source / "training.nc"))
    write_partial(folder, study, datasets, {})


def seconds_to_draw(browser, path):
    """From opening the file until the last chart is drawn, with nothing cached."""
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(path.resolve().as_uri())
        return (
            page.wait_for_function(f"{DRAWN} && performance.now()", polling=50).json_value() / 1000
        )


def main(results: Path, folder: Path):
    names = ("paper", "paper-gaussian")
    for name in names:
        write(study_of(name), results, folder / name)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-component-update"],
        )
        for path in (path for name in names for path in sorted((folder / name).glob("*.html"))):
            seconds = statistics.median(seconds_to_draw(browser, path) for _ in range(3))
            print(
                f"{path.relative_to(folder)}: {path.stat().st_size / 1e6:.1f} MB, {seconds:.1f} s"
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
