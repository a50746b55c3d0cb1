"""An audit in words, for a terminal and for a notebook."""

import math
from html import escape
from typing import Any

import xarray as xr
from tabulate import tabulate

_ROLES = {"theta": "θ (the generative model)", "phi": "φ (the encoder)"}
_ROLES["shared"] = "the shared parameters"
_NEEDED = {"verdict", "matches", "bias", "bias_low", "bias_high", "snr", "built_in_snr", "scale"}
_NEEDED |= {"value", "bound", "replicates"}


class AuditResult(xr.Dataset):
    """A dataset that prints as its findings. `xarray.Dataset(result)` prints as usual."""

    __slots__ = ()

    def __repr__(self) -> str:
        if not _is_whole(self):
            return super().__repr__()
        return "\n".join([*sentences(self), "", _table(self, "simple")])

    def _repr_html_(self) -> str:
        if not _is_whole(self):
            return super()._repr_html_()
        return "".join(f"<p>{escape(one)}</p>" for one in sentences(self)) + _table(self, "html")


def _is_whole(audit: xr.Dataset) -> bool:
    return set(audit) >= _NEEDED and len(audit.dims) == 2 and "K" in audit.attrs


def _percent(share: Any) -> str:
    share = float(share)
    return "∞" if math.isinf(share) else f"{share:.{1 if share < 0.1 else 0}%}"


def _bias(row: xr.Dataset) -> str:
    if row["verdict"] == "biased":
        low, high = _percent(row["bias_low"]), _percent(row["bias_high"])
        return f"{_percent(row['bias'])} ({low} to {high})"
    return "unknown" if math.isinf(row["bias_high"]) else f"under {_percent(row['bias_high'])}"


def sentences(audit: xr.Dataset) -> list[str]:
    K, lines = audit.attrs["K"], []
    for role in (role for role in _ROLES if role in audit["part"].values):
        row = audit.sel(part=role)
        subject, like = f"The gradient of {_ROLES[role]}", row["matches"].item()
        if row["verdict"] == "unbiased":
            lines.append(
                f"{subject} is unbiased: any bias is {_bias(row)}. It behaves like {like}."
            )
        elif row["verdict"] == "unresolved":
            lines.append(
                f"{subject} is unresolved: no bias was found, but one of "
                f"{_percent(audit.attrs['tolerance'])} was not ruled out. Raise replicates, or "
                "audit a model that is further from its optimum."
            )
        elif like:
            lines.append(
                f"{subject} is that of {like}, which is biased at K = {K}, by {_bias(row)}."
            )
        else:
            lines.append(
                f"{subject} is biased by {_bias(row)}. No built-in estimator has its mean."
            )
    scale, rows = float(audit["scale"]), audit.attrs["rows"]
    how = {rows: "sums over the rows", 1: "averages over the rows"}
    form = how.get(scale, f"is {scale:.3g} times a mean over the rows")
    lines.append(
        f"A bias is a share of the length of ∇L_K, at K = {K}. The loss was taken as one that "
        f"{form}, and {int(audit['replicates']):,} gradients were drawn."
    )
    excess, error = -float(audit["value"] + audit["bound"]), 4 * audit.attrs["value_error"]
    if abs(excess - math.log(K)) < error < math.log(K) / 2:
        lines.append(f"Minus the loss is log {K} above L_K. Subtract that before you report it.")
    return lines


def _table(audit: xr.Dataset, form: str) -> str:
    header = ["part", "verdict", "bias", "matches", "SNR"]
    header += [f"{name}'s SNR" for name in audit["estimator"].values]
    rows = []
    for row in (audit.isel(part=i) for i in range(audit.sizes["part"])):
        snrs = (f"{value:.3g}" for value in (row["snr"].item(), *row["built_in_snr"].values))
        rows.append(
            [row["part"].item(), row["verdict"].item(), _bias(row), row["matches"].item(), *snrs]
        )
    return str(tabulate(rows, header, form, disable_numparse=True))
