"""What a page shows of training.nc, and of the SNR of its checkpoints."""

from typing import Any

import xarray as xr

from snrbench.report import charts, frames, published, training_charts, training_tables
from snrbench.report.charts import NATS
from snrbench.report.training_charts import curve_chart


def headline(training: xr.Dataset, brief: bool) -> dict[str, Any]:
    return training.attrs | {
        "table": training_tables.score_table(training, brief),
        "seeds": training.sizes["seed"],
        "rivals": training_tables.has_rivals(training),
        "diverged": int((training["diverged_step"] > 0).sum()),
    }


def details(training: xr.Dataset) -> dict[str, Any]:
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
        "curves": curve_chart(curves),
        "evaluated": curve_chart(evaluated) if training.sizes["evaluated_epoch"] > 1 else None,
        "distance": curve_chart(distances, log=True),
        "pairs": training_tables.pair_tables(training),
        "published": published.table_1(training),
    }


def checkpoints(snr: xr.Dataset) -> dict[str, Any]:
    frame = training_charts.checkpoint_frame(snr)
    share = frames.tidy(((snr["noise"] / snr["noise_total"]) ** 2).to_dataset(name="value"))
    return {
        "own": training_charts.snr_over_epochs(training_charts.own_gradients(frame), "run"),
        "epochs": training_charts.snr_over_epochs(frame, "estimator"),
        "layers": training_charts.snr_by_layer(frame),
        "share": charts.by_role(share, "K", "sampling's share of the variance"),
    }
