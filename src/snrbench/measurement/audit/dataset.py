"""An audit's findings, as a dataset along `part`."""

from typing import Any

import numpy as np
import xarray as xr

from snrbench.measurement.audit.hypotheses import Hypothesis
from snrbench.measurement.audit.value import Offset
from snrbench.measurement.audit.verdicts import TARGET, Verdicts
from snrbench.stats.intervals import critical_value
from snrbench.stats.moments import Moments
from snrbench.stats.signal import Series, Signal
from snrbench.store.layout import describe

_VARIABLES = {
    "verdict": ("unbiased, biased or unresolved, against the objective that was asked for", "1"),
    "matches": ("a built-in estimator with the same mean, or empty", "1"),
    "bias": ("length of the bias, as a share of that of the gradient of L_K", "1"),
    "snr": ("mean SNR of the loss's gradient", "1"),
    "built_in_snr": ("mean SNR of a built-in estimator of the gradient of L_K", "1"),
    "role": ("theta, phi or shared", "1"),
    "exact": ("whether the fitted objective gives the loss's very gradients", "1"),
    "form": ("the estimator of the fitted objective", "1"),
    "slip": ("the names of the known slips that fit", "1"),
    "term": ("the term that differs: likelihood, kl, or a fixed one that has no noise", "1"),
    "target_K": ("the K that the verdict is against", "1"),
    "part_K": ("fitted K", "1"),
    "part_M": ("fitted M", "1"),
    "part_kl_weight": ("fitted weight of the KL", "1"),
    "part_scale": ("fitted scale", "1"),
    "fitted_K": ("K of the bound that the loss follows", "1"),
    "fitted_M": ("groups of K samples that the loss averages", "1"),
    "fitted_kl_weight": ("the loss's weight on the KL", "1"),
    "scale": ("the factor by which the loss exceeds a mean over the rows", "1"),
    "value": ("mean of the loss, divided by scale", "nats"),
    "bound": ("mean of L_K over the rows", "nats"),
    "offset": ("value, less minus the fitted objective", "nats"),
    "value_verdict": ("unbiased, biased or unresolved, of the value", "1"),
    "replicates": ("gradients drawn", "1"),
}
_ENDS = ("", "_low", "_high")


def _fitted(fit: Hypothesis) -> dict[str, Any]:
    return {
        "exact": int(fit.exact),
        "form": fit.estimator.label,
        "slip": " ".join(slip.name for slip in fit.slips),
        "part_K": fit.K,
        "part_M": fit.reading.samples // fit.K,
        "part_kl_weight": float(fit.estimator.kl_weight),
    }


def _along_part(rows: dict[str, dict[str, Any]]) -> xr.Dataset:
    names = next(iter(rows.values()))
    columns = {name: ("part", [row[name] for row in rows.values()]) for name in names}
    return xr.Dataset(columns, {"part": list(rows)})


def of_value(fit: Hypothesis, K: int, found: Offset) -> xr.Dataset:
    """For a function with no gradient. Its one part is its value, whose bias is in nats."""
    row = {"verdict": found.verdict, "role": "value", "target_K": K, "part_scale": fit.scale}
    ends = found.nats, found.nats - found.error, found.nats + found.error
    row |= {f"bias{end}": value for end, value in zip(_ENDS, ends, strict=True)}
    dataset, bound = _along_part({"value": row | _fitted(fit)}), found.objective
    return dataset.assign(value=found.nats - bound, bound=bound, replicates=found.calls)


def of_gradients(found: Verdicts) -> xr.Dataset:
    compared, rows = found.families[TARGET], {}
    terms = {role: found.term(role) for role in found.fits}

    def series(moments: Moments, scale: float = 1) -> Series:
        summary, (of_mean, of_log_std) = moments.summary(), moments.deviations(0)
        return Series(summary.mean[0] / scale, summary.std[0] / scale, of_mean / scale, of_log_std)

    def snr(own: Series, same_mean: list[Series], part: str) -> Any:
        """Its mean is taken from the quietest estimator that has the same one."""
        columns = found.parts[part]
        own, *others = (Series(*(v[..., columns] for v in one)) for one in (own, *same_mean))
        quietest = min([own, *others], key=lambda one: np.sum(one.std**2))
        signal = Signal(own, quietest, np.array(True), critical_value(found.theirs.count))
        with np.errstate(all="ignore"):
            return signal.summaries(np.arange(len(columns)))["snr_mean"]

    theirs = series(found.theirs, found.scale)
    ours = {one: series(moments) for one, moments in found.ours.items()}
    target = [ours[one] for one in compared]
    same_mean = [*target, *map(series, found.sharp)]
    for part, gap in found.gaps[TARGET].items():
        role, matches = found.role_of[part], found.match(part, found.tolerance)
        row: dict[str, Any] = {"verdict": found.verdict(part), "role": role, "term": terms[role]}
        row |= {"matches": matches[0].label if matches else "", "target_K": found.K}
        same = [ours[one] for one in matches if one in ours and not found.known[role]]
        own = snr(theirs, same_mean if row["verdict"] == "unbiased" else same, part)
        row |= {f"bias{end}": float(gap[i]) for i, end in enumerate(_ENDS)}
        row |= {f"snr{end}": float(own[i]) for i, end in enumerate(_ENDS)}
        rows[part] = row | _fitted(found.fits[role]) | {"part_scale": found.scale}
    built_in = np.array([[snr(one, same_mean, part) for part in rows] for one in target])
    dataset = _along_part(rows).assign_coords(estimator=[one.label for one in compared])
    for i, end in enumerate(_ENDS):
        dataset[f"built_in_snr{end}"] = ("estimator", "part"), built_in[..., i]
    value, bound = found.values.summary().mean
    dataset.attrs = {"M": found.M, "same_noise": int(found.paired)}
    return dataset.assign(value=value / found.scale, bound=bound, replicates=found.theirs.count)


def joined(pieces: list[xr.Dataset], value: Offset) -> xr.Dataset:
    """Where θ and φ differ, the fitted scalars are φ's, and the value is θ's."""
    found = xr.concat(pieces, "part", "minimal", "minimal", "override", join="outer")
    is_role = found["part"] == found["role"]
    found = found.isel(part=np.argsort(~is_role.values, kind="stable"))
    first, last = found.isel(part=0), found.isel(part=min(1, int(is_role.sum()) - 1))
    found = found.assign({f"fitted_{k}": last[f"part_{k}"].item() for k in ("K", "M", "kl_weight")})
    found = found.assign(scale=first["part_scale"].item(), offset=value.nats)
    found["value_verdict"] = value.verdict
    found["replicates"] = max(int(one["replicates"]) for one in pieces)
    found.attrs |= pieces[-1].attrs | {"K": last["target_K"].item(), "value_error": value.error}
    return describe(found.assign_attrs(constant_offset=int(value.constant)), _VARIABLES)
