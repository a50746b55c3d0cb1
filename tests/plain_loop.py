"""A plain autograd loop, and the test that a measurement agrees with it in mean and in spread."""

import math

import numpy as np
import torch
from scipy import stats

import snrbench

R = 400


def bound(log_w):
    """The mean over the points of L_K, for log w [K, points]."""
    return (log_w.logsumexp(0) - math.log(len(log_w))).mean()


def doubly(log_p, log_q, z):
    """dreg's objective. `log_q` must have q's parameters held fixed."""
    v = (log_p - log_q).detach().softmax(0)
    z.register_hook(lambda slope: slope * v.view(*v.shape, *[1] * (z.dim() - v.dim())))
    return (v * (log_p - log_q)).sum(0).mean()


def looped(objective, parameters, count=R):
    """Each named parameter's gradients [count, entries]."""
    torch.manual_seed(1)
    # Checking each distribution's arguments would take much of the loop's time.
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        rows = [torch.autograd.grad(objective(), dict(parameters)) for _ in range(count)]
    finally:
        torch.distributions.Distribution.set_default_validate_args(True)
    return {name: np.stack([row[name].flatten() for row in rows]) for name in rows[0]}


def measured(model, x, estimators, K=3, replicates=R, **options):
    options = {"reference_K": None, "device": "cpu"} | options
    return snrbench.measure(model, x, estimators, K=K, replicates=replicates, **options)


def distance(snr, estimator, gradients):
    """The largest gap of a mean and of a log std, in standard errors."""
    cell = snr.sel(estimator=estimator).squeeze(["backend", "M", "K"])
    assert set(gradients) == set(cell.parameter.values)
    plain = np.concatenate([gradients[name] for name in dict.fromkeys(cell.parameter.values)], 1)
    std, ours = plain.std(0, ddof=1), cell.grad_std.values
    alive = std > 1e-4 * std.max()  # a bias before a batch normalisation has only rounding
    assert (ours[~alive] < 1e-3 * std.max()).all()
    plain, cell, std, ours = plain[:, alive], cell.isel(coordinate=alive), std[alive], ours[alive]
    counts = len(plain), int(cell.replicates)
    error = np.sqrt(std**2 / counts[0] + ours**2 / counts[1])
    kurtosis = np.maximum(stats.kurtosis(plain, fisher=False), cell.grad_kurtosis.values)
    log_error = np.sqrt((kurtosis - 1) / 4 * (1 / counts[0] + 1 / counts[1]))
    of_mean = abs(plain.mean(0) - cell.grad_mean.values) / error
    return of_mean.max(), (abs(np.log(std / ours)) / log_error).max()


def assert_agrees(snr, estimator, gradients):
    assert np.max(distance(snr, estimator, gradients)) < 4.5
