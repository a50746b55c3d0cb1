"""The paper's Table 1, beside ours."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr

from snrbench.core.estimators import labelled
from snrbench.data.sources import stands_in
from snrbench.report.entries import Entry, Table, plain
from snrbench.report.training_tables import over_seeds

# Rainforth et al. (2018), as replications quote it (madhubabuv/TightIWAE): IWAE-64, log p(x), and
# their difference, for each estimator, M and K.
TABLE_1 = {
    ("iwae", 1, 64): ("IWAE", "−86.11 ± 0.10", "−84.52 ± 0.02", "−1.59"),
    ("piwae", 8, 8): ("PIWAE (8, 8)", "−85.74 ± 0.07", "−84.46 ± 0.06", "−1.28"),
    ("iwae", 8, 8): ("MIWAE (8, 8)", "−85.69 ± 0.04", "−84.97 ± 0.10", "−0.72"),
    ("ciwae:beta=0.5", 1, 64): ("CIWAE β = 0.5", "−86.08 ± 0.08", "−85.24 ± 0.08", "−0.84"),
    ("iwae", 64, 1): ("VAE", "−86.69 ± 0.08", "−86.21 ± 0.19", "−0.47"),
    ("iwae", 4, 16): ("MIWAE (4, 16)", "", "−84.56", ""),
    ("ciwae:beta=0.05", 1, 64): ("CIWAE β = 0.05", "", "−84.57", ""),
}
_NETWORK = {"stochastic_layers": 1, "latent": 50, "hidden": [200, 200], "likelihood": "bernoulli"}
_SCHEDULE = {"epochs": 3280, "schedule": "burda", "batch_size": 20}
_RATE = 1e-3


def stand_in(experiment: Mapping[str, Any]) -> str | None:
    """The published set that the data are named after, if they are not that set."""
    data = experiment.get("data", {})
    return data["name"] if stands_in(data.get("name"), data.get("fingerprint")) else None


def _quoted(text: str) -> Entry:
    numbers = [float(part.replace("−", "-")) for part in text.split(" ± ") if part]
    return Entry(text, **dict(zip(("value", "sd"), numbers, strict=False)))


def table_1(training: xr.Dataset) -> dict[str, Any] | None:
    """For the paper's model and data: the table, and how our settings differ from the paper's."""
    (experiment,) = json.loads(training.attrs["config"])["experiments"].values()
    if experiment.get("data", {}).get("name") != "mnist":
        return None
    if not _NETWORK.items() <= experiment["model"].items():
        return None
    rows = []
    for wanted, (name, *published) in TABLE_1.items():
        for _, run in training.groupby("run"):
            run = run.squeeze("run")
            estimator, M, K = (run[key].item() for key in ("estimator", "M", "K"))
            if labelled(estimator).gradient_key(M, K) != wanted or run["learning_rate"] != _RATE:
                continue
            for backend in run["backend"].values.tolist():
                own = run.sel(backend=backend)
                ours = [over_seeds(own, score) for score in ("iwae_64", "log_likelihood")]
                ours.append(plain(-float(own["iwae_64_gap"].mean()), ".2f"))
                pairs = zip(ours, map(_quoted, published), strict=True)
                rows.append([name, backend, *(entry for pair in pairs for entry in pair)])

    facts = {f"train.{key}": (experiment["train"][key], value) for key, value in _SCHEDULE.items()}
    facts["the number of training points"] = training.attrs["training_points"], 60_000
    facts["the number of test points"] = training.attrs["evaluation_points"], 10_000
    facts["evaluate.samples"] = training.attrs["evaluation_samples"], 5000
    differences = [
        f"{what} is {ours}, not {its}" for what, (ours, its) in facts.items() if ours != its
    ]
    scores = ("IWAE-64", "log p(x)", "IWAE-64\n− log p(x)")
    header = [
        "run",
        "backend",
        *(f"{who}{score}" for score in scores for who in ("", "published\n")),
    ]
    return {"table": Table(header, rows, 2), "differences": differences} if rows else None
