"""What a page shows of training.nc, and of the SNR of its checkpoints."""

from typing import Any

import pandas as pd
import xarray as xr

from snrbench.report import charts, frames, published, training_charts, training_tables
from snrbench.report.charts import NATS
from snrbench.report.findings import ranked_runs, run_words
from snrbench.report.images import galleries
from snrbench.report.looks import Looks
from snrbench.report.menus import Chart
from snrbench.report.standings import standings_chart
from snrbench.report.training_charts import curve_chart
from snrbench.stats.tidy import ends, tidy


def bound_chart(training: xr.Dataset, looks: Looks) -> Chart | None:
    curves = {
        ("Training set: the run's own L_K", NATS): training["train_bound"],
        ("Test set: IWAE-64", NATS): training["iwae_64_curve"],
    }
    return curve_chart(curves, looks)


def distance_chart(training: xr.Dataset, looks: Looks) -> Chart | None:
    distances = {
        (name, "distance from the optimum"): training["distance"].sel(parameter=name)
        for name in (training["parameter"].values.tolist() if "distance" in training else [])
    }
    return curve_chart(distances, looks, log=True)


def score_chart(training: xr.Dataset, looks: Looks) -> Chart | None:
    """Each run's test score less that of the best, seed by seed."""
    rows, words = [], run_words(training)
    for backend in training["backend"].values.tolist():
        ranked = ranked_runs(training, backend).index
        for run in ranked:
            pair = training.sel(backend=backend, run=run, baseline=ranked[0])
            gap = (float(pair[key]) for key in ends("log_likelihood_difference"))
            rows.append((words[run], pair["estimator"].item(), backend, *gap))
    frame = pd.DataFrame(rows, columns=["choice", "estimator", "backend", "value", "low", "high"])
    title, x_title = (
        "The train section's runs",
        f"test {training_tables.score_name(training)} less the highest, nats",
    )
    return standings_chart(frame, looks, title, x_title) if rows else None


def headline(training: xr.Dataset) -> dict[str, Any]:
    return training.attrs | {
        "table": training_tables.score_table(training),
        "seeds": training.sizes["seed"],
        "rivals": training_tables.has_rivals(training),
    }


def details(training: xr.Dataset, looks: Looks) -> dict[str, Any]:
    samples = training.attrs["evaluation_samples"]
    evaluated = {
        (f"Test set: {training_tables.score_name(training)}", NATS): training["log_likelihood_at"],
        ("Effective sample size", f"of {samples:,} samples"): training["ess_at"],
    }
    return {
        "curves": bound_chart(training, looks),
        "evaluated": curve_chart(evaluated, looks)
        if training.sizes["evaluated_epoch"] > 1
        else None,
        "distance": distance_chart(training, looks),
        "distances": training_tables.distance_table(training) if "distance" in training else None,
        "standings": score_chart(training, looks),
        "latents": training_tables.latents(training),
        "galleries": galleries(training),
        "pairs": training_tables.pair_tables(training),
        "published": published.table_1(training),
    }


def own_chart(snr: xr.Dataset, looks: Looks, layers: pd.DataFrame) -> Chart | None:
    own = training_charts.own_gradients(layers, snr)
    return training_charts.snr_over_epochs(own, looks, frames.role_titles(snr))


def checkpoints(snr: xr.Dataset, looks: Looks, layers: pd.DataFrame) -> dict[str, Any]:
    ratio = ((snr["noise"] / snr["noise_total"]) ** 2).to_dataset(name="value")
    share, titles = tidy(frames.with_state(ratio, snr)), frames.role_titles(snr)
    return {
        "own": own_chart(snr, looks, layers),
        "epochs": training_charts.snr_over_epochs(layers, looks, titles),
        "layers": training_charts.snr_by_layer(layers, looks, titles),
        "share": charts.by_role(share, looks, titles, "K", "sampling's share of the variance"),
    }
