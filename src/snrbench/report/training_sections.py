"""What a page shows of training.nc, and of the SNR of its checkpoints."""

from typing import Any

import pandas as pd
import xarray as xr

from snrbench.report import charts, frames, published, training_charts, training_tables
from snrbench.report.charts import NATS
from snrbench.report.looks import Looks
from snrbench.report.training_charts import curve_chart
from snrbench.stats.tidy import tidy


def diverged(training: xr.Dataset) -> int:
    return int((training["diverged_step"] > 0).sum())


def headline(training: xr.Dataset) -> dict[str, Any]:
    return training.attrs | {
        "table": training_tables.score_table(training),
        "seeds": training.sizes["seed"],
        "rivals": training_tables.has_rivals(training),
    }


def details(training: xr.Dataset, looks: Looks) -> dict[str, Any]:
    curves = {
        ("Training set: the run's own L_K", NATS): training["train_bound"],
        ("Test set: IWAE-64", NATS): training["iwae_64_curve"],
    }
    samples = training.attrs["evaluation_samples"]
    evaluated = {
        ("Test set: log p(x)", NATS): training["log_likelihood_at"],
        ("Effective sample size", f"of {samples:,} samples"): training["ess_at"],
    }
    distances = {
        (name, "distance from the optimum"): training["distance"].sel(parameter=name)
        for name in (training["parameter"].values.tolist() if "distance" in training else [])
    }
    return {
        "curves": curve_chart(curves, looks),
        "evaluated": curve_chart(evaluated, looks)
        if training.sizes["evaluated_epoch"] > 1
        else None,
        "distance": curve_chart(distances, looks, log=True),
        "pairs": training_tables.pair_tables(training),
        "published": published.table_1(training),
    }


def checkpoints(snr: xr.Dataset, looks: Looks, layers: pd.DataFrame) -> dict[str, Any]:
    ratio = ((snr["noise"] / snr["noise_total"]) ** 2).to_dataset(name="value")
    share = tidy(frames.with_state(ratio, snr))
    return {
        "own": training_charts.snr_over_epochs(training_charts.own_gradients(layers, snr), looks),
        "epochs": training_charts.snr_over_epochs(layers, looks),
        "layers": training_charts.snr_by_layer(layers, looks),
        "share": charts.by_role(share, looks, "K", "sampling's share of the variance"),
    }
