"""A model's log p(x) and its latents, in words."""

from collections import Counter
from html import escape

import numpy as np
import xarray as xr

from snrbench.core.models import Array
from snrbench.report.entries import number, to_error, with_error
from snrbench.report.words import counted
from snrbench.training.evaluation import COLLAPSED_KL

_NEEDED = {"log_p", "log_p_high", "log_p_se", "method", "reason", "elbo", "active_units"}


class EvaluationResult(xr.Dataset):
    """A dataset that prints as a few sentences. `xarray.Dataset(result)` prints as usual."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "\n".join(sentences(self)) if _is_whole(self) else super().__repr__()

    def _repr_html_(self) -> str:
        if not _is_whole(self):
            return super()._repr_html_()
        return "".join(f"<p>{escape(one)}</p>" for one in sentences(self))


def _is_whole(found: xr.Dataset) -> bool:
    return set(found) >= _NEEDED and "point" in found.dims and "tolerance" in found.attrs


def collapse(kl: Array) -> str:
    """From each unit's KL."""
    count, units = int((kl < COLLAPSED_KL).sum()), counted(len(kl), "latent unit")
    if count == len(kl):
        return (
            f"The latents have collapsed: no unit's KL reaches {COLLAPSED_KL} nats, so q ignores "
            "x. Try a KL warm-up, or a weaker decoder."
        )
    total = f"The KL is {number(kl.sum(), '.3g')} nats over {units}"
    if not count:
        return f"{total}, and none has collapsed."
    have = "has" if count == 1 else "have"
    return f"{total}. Of those, {count:,} {have} collapsed, to a KL under {COLLAPSED_KL}."


def headline(found: xr.Dataset) -> tuple[str, str]:
    """The value, and whether it is settled."""
    K, value, reason = found.attrs["K"], float(found["log_p"]), found["reason"].item()
    half = float(found["log_p_high"]) - value if np.isfinite(value) else 0
    shown = with_error(value, half) if half else number(value, ".4f").replace("inf", "∞")
    subject = f"L_{K} is" if K else "log p(x) is at least" if reason else "log p(x) is"
    lead = f"{subject} {shown} nats a point, over {counted(found.sizes['point'], 'point')}."
    if reason:
        return lead, f"That is a lower bound on log p(x), and is not settled: {reason}."
    return lead, f"That is settled: it is within {found.attrs['tolerance']:g} nats of log p(x)."


def details(found: xr.Dataset) -> list[str]:
    methods, error = Counter(found["method"].values.tolist()), float(found["log_p_se"])
    by = " and ".join(f"{how} for {n:,}" if len(methods) > 1 else how for how, n in methods.items())
    lines = [f"It is by {by}. Any ± is a 95% interval for these very points."]
    if np.isfinite(error):
        lines[0] += f" The standard error over the points is {to_error(error, error)}."
    lines.append(f"The ELBO is {number(float(found['elbo']), '.2f').replace('inf', '∞')}.")
    if "kl" in found and found["kl"].ndim:
        lines[-1] += f" {collapse(found['kl'].values)}"
    if np.isfinite(active := float(found["active_units"])):
        lines[-1] += f" Active units, whose mean varies with x: {active:,.0f}."
    return lines


def sentences(found: xr.Dataset) -> list[str]:
    notes = found.attrs.get("model_notes", "").splitlines()
    return [" ".join(headline(found)), *details(found), *notes]
