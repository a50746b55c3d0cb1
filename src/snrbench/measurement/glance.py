"""The few numbers that a monitor records at one step."""

from typing import Any

import numpy as np

from snrbench.backends.noise import Noise
from snrbench.backends.protocol import WEIGHT_SUMMARIES, Backend
from snrbench.core.estimators import Estimator
from snrbench.core.models import ROLES, SHARED
from snrbench.measurement.problem import Cell, Problem
from snrbench.measurement.sampling import Measurement

MEANINGS = {f"snr_{role}": (f"mean SNR of {role}", "1") for role in (*ROLES, SHARED)} | {
    "ess": ("effective sample size of a group's K weights", "1"),
    "bound": ("L_K on the batch, per point", "nats"),
    "zero_weights": ("share of the samples to which the model gives no density", "1"),
    "kl": ("KL of a latent unit's q from its prior, averaged over the batch", "nats"),
    "kl_total": ("sum of the latent units' KLs", "nats"),
    "collapsed_units": ("number of latent units whose KL is under 0.01 nats", "1"),
    "step": ("training steps taken", "1"),
}


def glance(
    backend: Backend, problem: Problem, estimator: Estimator, cell: Cell, key: int
) -> dict[str, float]:
    found: dict[str, Any] = {}
    with np.errstate(all="ignore"):
        measured = Measurement(problem, Noise(backend, key), [estimator], cell)
        (signal,) = measured.signals([estimator])
        for role in (role for role in (*ROLES, SHARED) if role in problem.roles):
            ends = signal.summaries(problem.parts[role])["snr_mean"]
            found |= dict(
                zip((f"snr_{role}{end}" for end in ("", "_low", "_high")), ends, strict=True)
            )
        weights = dict(zip(WEIGHT_SUMMARIES, measured.weights.summary().mean, strict=True))
    found |= {"ess": weights["ess"], "bound": -np.inf if measured.unbounded else weights["bound"]}
    return {k: float(v) for k, v in (found | {"zero_weights": weights["dead"]}).items()}
