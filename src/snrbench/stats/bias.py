"""How far an estimator is from the gradient that it stands for."""

import numpy as np

from snrbench.core.models import Array
from snrbench.stats.intervals import Interval, interval
from snrbench.stats.signal import Signal

TARGETS = ("L_K", "log_p", "own")  # the last is the objective that the estimator means to follow


def against(signal: Signal, target_resamples: Array, part: Array) -> dict[str, Interval]:
    """The bias, cosine and error over `part`, against a target gradient [resamples, C]."""
    mean, target = signal.mean_resamples.take(part, 1), target_resamples.take(part, 1)
    std = signal.std_resamples.take(part, 1)
    if not len(part):
        mean = target = std = np.full((len(mean), 1), np.nan)
    bias, length, target_length = (_norm(v) for v in (mean - target, mean, target))
    with np.errstate(invalid="ignore"):  # a zero target has no direction
        u, v = mean / length[:, None], target / target_length[:, None]
    # The interval is made for the angle, which is nearly linear in the errors. The cosine isn't.
    angle = interval(2 * np.arctan2(_norm(u - v), _norm(u + v)), signal.t, most=np.pi)
    cosine = Interval(np.cos(angle.value), np.cos(angle.high), np.cos(angle.low))
    target_norm = interval(target_length, signal.t)
    if np.isfinite(angle.value) and 0 in (target_norm.low, interval(length, signal.t).low):
        cosine = cosine._replace(low=np.array(-1.0), high=np.array(1.0))
    variance = _norm(std) ** 2
    return {
        "bias": interval(bias, signal.t),
        "cosine": cosine,
        "mse": interval(bias**2 + variance, signal.t),
        "target_norm": target_norm,
    }


def _norm(resamples: Array) -> Array:
    return np.asarray(np.sqrt(np.vecdot(resamples, resamples)))
