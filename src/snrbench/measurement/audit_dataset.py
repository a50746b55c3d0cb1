"""An audit's findings, as a dataset along `part`."""

import math
from typing import Any

import numpy as np
import xarray as xr

from snrbench.core.estimators import Estimator
from snrbench.measurement.audit import TARGET, Audit
from snrbench.stats.intervals import critical_value
from snrbench.stats.moments import Moments
from snrbench.stats.signal import Series, Signal
from snrbench.store.layout import describe

_VARIABLES = {
    "verdict": ("unbiased, biased or unresolved, against the gradient of L_K", "1"),
    "matches": ("a built-in estimator with the same mean, or empty", "1"),
    "bias": ("length of the bias, as a share of that of the gradient of L_K", "1"),
    "snr": ("mean SNR of the loss's gradient", "1"),
    "built_in_snr": ("mean SNR of a built-in estimator of the gradient of L_K", "1"),
    "scale": ("the factor by which the loss exceeds a mean over the rows", "1"),
    "value": ("mean of the loss, divided by scale", "nats"),
    "bound": ("mean of L_K over the rows", "nats"),
    "replicates": ("gradients drawn", "1"),
}
_ENDS = ("", "_low", "_high")


def audit_dataset(audit: Audit) -> xr.Dataset:
    """A role with no parameters is left out."""
    gaps, compared, parts = audit.found.gaps[TARGET], audit.families[TARGET], audit.problem.parts
    matches = {part: audit.match(part, audit.tolerance) for part in gaps}

    def series(moments: Moments, scale: float = 1) -> Series:
        summary, (of_mean, of_log_std) = moments.summary(), moments.deviations(0)
        return Series(summary.mean[0] / scale, summary.std[0] / scale, of_mean / scale, of_log_std)

    def snr(own: Series, same_mean: list[Estimator], part: str) -> Any:
        """Its mean is taken from the quietest estimator that has the same one."""
        others = [own, *(series(audit.ours[one]) for one in same_mean)]
        quietest = min(others, key=lambda one: np.sum(one.std[parts[part]] ** 2))
        signal = Signal(own, quietest, np.array(True), critical_value(audit.theirs.count))
        with np.errstate(all="ignore"):
            return signal.summaries(parts[part])["snr_mean"]

    theirs = series(audit.theirs, audit.found.scale)
    own = np.array([snr(theirs, [*matches[part]], part) for part in gaps])
    built_in = np.array(
        [[snr(series(audit.ours[one]), compared, part) for part in gaps] for one in compared]
    )
    value, bound = audit.values.summary().mean
    variables: dict[str, Any] = {
        "verdict": ("part", [*map(audit.verdict, gaps)]),
        "matches": ("part", [found[0].label if found else "" for found in matches.values()]),
        "scale": audit.found.scale,
        "value": value / audit.found.scale,
        "bound": bound,
        "replicates": audit.theirs.count,
    }
    for i, end in enumerate(_ENDS):
        variables[f"bias{end}"] = "part", [float(gap[i]) for gap in gaps.values()]
        variables[f"snr{end}"] = "part", own[:, i]
        variables[f"built_in_snr{end}"] = ("estimator", "part"), built_in[..., i]
    error = math.hypot(*audit.values.summary().std / [audit.found.scale, 1])
    attributes = {"M": audit.M, "K": audit.K, "tolerance": audit.tolerance}
    attributes |= {"rows": len(audit.problem.x), "same_noise": int(audit.paired)}
    attributes["value_error"] = error / math.sqrt(audit.theirs.count)
    coordinates = {"part": list(gaps), "estimator": [one.label for one in compared]}
    return describe(xr.Dataset(variables, coordinates, attributes), _VARIABLES)
