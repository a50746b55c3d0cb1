"""Why a result holds each of its NaNs.

Each kind of dataset has a list of causes, read from the dataset's own variables. The first cause
that covers a NaN is its reason. So the reasons of a file from an earlier version are known too.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from snrbench.stats.intervals import FEWEST_REPLICATES

ATTRIBUTE = "nan_reasons"
SKIPPED = "the cell is skipped, by grid or by max_samples"
UNKNOWN = "the cause is not known. Please report this"

_ALL, _ENDS = ".*", r".*_(low|high)"
_EXPONENTS = r"[KM]_exponent(_low|_high|_first|_last)?"
_EXACT = r"snr_exact|grad_(mean|std)_exact"
_OF_GRADIENT = r"(?!bound|ess|largest_weight|zero_weights|log_p|pareto_k).*"
_OF_SPREAD = r"snr.*|signal.*|noise.*|grad_skewness|grad_kurtosis"


class Cause(NamedTuple):
    names: str  # a pattern for the variables that it can explain
    where: xr.Variable | bool
    reason: str


class Missing(NamedTuple):
    name: str
    where: xr.Variable  # true at the NaNs that have this reason
    reason: str


def missing_values(dataset: xr.Dataset) -> Iterator[Missing]:
    """Each NaN of a result, once."""
    kind = next((causes for name, causes in _KINDS.items() if name in dataset), lambda _: ())
    causes = [one for one in kind(dataset) if np.any(getattr(one.where, "values", one.where))]
    for name, variable in dataset.variables.items():
        if variable.dtype.kind != "f" or not (left := np.isnan(variable.values)).any():
            continue
        for names, where, reason in (*causes, Cause(_ALL, True, UNKNOWN)):
            if not re.fullmatch(names, str(name)):
                continue
            if (here := left & _on_the_dims(where, variable)).any():
                yield Missing(str(name), xr.Variable(variable.dims, here), reason)
                if not (left := left & ~here).any():
                    break


def with_reasons(dataset: xr.Dataset) -> xr.Dataset:
    """Give each variable that holds NaN the reasons, one on each line. Call it after `describe`."""
    reasons: dict[str, dict[str, None]] = {}
    for name, _, reason in missing_values(dataset):
        reasons.setdefault(name, {})[reason] = None
    for name, own in reasons.items():
        dataset.variables[name].attrs[ATTRIBUTE] = "\n".join(own)
    return dataset


def _on_the_dims(where: xr.Variable | bool, variable: xr.Variable) -> np.ndarray | bool:
    """A cause covers a value that sums up several places only if it holds in them all."""
    if isinstance(where, bool):
        return where
    where = where.all([dim for dim in where.dims if dim not in variable.dims])
    return np.asarray(where.set_dims(dict(variable.sizes)).values)


def _stated(names: str, reasons: xr.Variable, form: str = "{}") -> Iterator[Cause]:
    for reason in dict.fromkeys(reasons.values.ravel().tolist()):
        if reason:
            yield Cause(names, reasons == reason, form.format(reason))


def _in_parts(snr: xr.Dataset, flags: xr.Variable) -> xr.Variable:
    """For each part, whether any of its coordinates is flagged."""
    members = (
        np.flatnonzero((snr["role"].values == part) | (snr["parameter"].values == part))
        for part in snr["part"].values
    )
    return xr.Variable.concat([flags.isel(coordinate=i).any("coordinate") for i in members], "part")


def _cost(cost: xr.Dataset) -> Iterator[Cause]:
    if "seconds_reason" in cost:
        yield from _stated("seconds.*", cost.variables["seconds_reason"])
    else:
        yield Cause("seconds.*", True, "the step is skipped, declined, or too large to time")


def _snr(snr: xr.Dataset) -> Iterator[Cause]:
    v = snr.variables
    yield Cause(r"[KM]_exponent_theory", True, "the theory predicts no exponent for it")
    yield Cause(_EXPONENTS, True, "a fit needs two cells with a value above zero")
    yield Cause("dsnr_chance", True, "a direction needs four coordinates or more")
    stopped = v["stopped_by"]
    yield Cause(_ALL, stopped == "", SKIPPED)
    yield Cause(_ALL, stopped == "missing", "its job has not finished")
    yield Cause(_ALL, stopped == "diverged", "the model's training diverged")
    yield from _cost(snr)
    yield from _stated(_OF_GRADIENT, v["declined"], "declined: {}")
    yield Cause(_ALL, stopped == "declined", "the run is declined, or the model has no such bound")

    yield from _stated(_EXACT, v["snr_exact_reason"])
    if "grad_std_exact" in v:
        yield Cause("snr_exact", v["grad_std_exact"] == 0, "the exact gradient has no noise")
    yield Cause("snr_leading", True, "the theorem gives no leading terms for it")
    yield Cause("pareto_k", True, "the weights have no tail to fit, or some are not finite")
    if "log_p" in v:
        yield from _reference(snr)
    # A bound of −∞ has no spread, and its weights can't be normalised.
    unbounded = ~(abs(v["bound"]) < np.inf) | ~(v["bound_se"] < np.inf)
    of_weights = r"bound.*|ess|largest_weight"
    yield Cause(of_weights, unbounded, "a group has no finite log weight, or one overflows")
    yield from _gradients(snr)


def _reference(snr: xr.Dataset) -> Iterator[Cause]:
    v = snr.variables
    why = "log p(x) is neither exact nor estimated. Set reference_K"
    if "reference_K" in snr.attrs:
        why = "log p(x) can't be estimated: its weights are not finite, or there is only an ELBO"
    unknown = ~(abs(v["log_p"]) < np.inf)
    yield Cause("log_p|bound_gap.*", unknown, why)
    yield Cause("(bias|cosine|mse|target_norm).*", unknown & (v["target"] == "log_p"), why)


def _gradients(snr: xr.Dataset) -> Iterator[Cause]:
    v = snr.variables
    R, std, everywhere = v["replicates"], v["grad_std"], xr.ones_like(v["index"], bool)
    of_parts = "|".join(re.escape(str(name)) for name in v if "part" in v[name].dims)
    yield Cause(of_parts, ~_in_parts(snr, everywhere), "the model has no parameter in this role")
    yield Cause("dsnr.*", v["dsnr_chance"].isnull(), "a direction needs four coordinates or more")

    # The directional SNR and the histograms take their direction and bins from the first half.
    least = {_ENDS: FEWEST_REPLICATES, "dsnr_(low|high)": 2 * FEWEST_REPLICATES - 1}
    least |= {"grad_skewness|grad_kurtosis|histogram.*": 4}
    for names, count in least.items():
        yield Cause(names, count > R, f"it needs {count} replicates or more")
    # At least this many replicates have a gradient.
    whole = R - v["short_groups"] / (v["M"] * snr.attrs["batch_size"])
    for names, count in (least | {_OF_GRADIENT: 2}).items():
        yield Cause(names, whole < count, "too few replicates have enough finite log weights")

    broken = ~(std < np.inf)
    overflows = "the gradient is not finite in some replicates"
    yield Cause(_OF_GRADIENT, broken, overflows)
    yield Cause(of_parts, _in_parts(snr, broken), overflows)
    yield Cause("dsnr.*", broken.any("coordinate"), overflows)
    yield Cause("grad_skewness|grad_kurtosis", std > 1e70, "the gradient's powers overflow")
    still = "the gradient is the same in every replicate"
    yield Cause(_OF_SPREAD, std == 0, still)
    yield Cause(f"{_OF_SPREAD}|dsnr.*", ~_in_parts(snr, std > 0), still)
    yield Cause("grad_skewness|grad_kurtosis", std < 1e-70, "the gradient's powers underflow")

    norm = v["target_norm"]
    yield Cause("cosine.*", (norm == 0) | (v["bias"] == norm), "a zero gradient has no direction")
    other = (v["target"] == "own") & norm.isnull()
    why = "the estimator follows neither the ELBO nor L_K, or the target's gradient is not finite"
    yield Cause("(bias|cosine|mse|target_norm).*", other, why)
    unbiased = "the target's gradient is not finite"
    yield Cause("(bias|cosine|mse|target_norm).*", ~(norm < np.inf), unbiased)
    # Each of these has no other cause left.
    yield Cause("histogram.*", True, "the part's first coordinate has no spread to set bins by")
    yield Cause("dsnr.*", True, "the gradient has no mean direction, or no noise across it")
    yield Cause(".*_total.*", True, "on fresh batches, the gradient is constant or not finite")


def _training(training: xr.Dataset) -> Iterator[Cause]:
    v, pairs = training.variables, ".*_difference.*"
    yield Cause(pairs, v["paired_seeds"] == 0, "no seed has a finite score in both runs")
    yield Cause(".*_difference_(low|high)", v["paired_seeds"] < 2, "it needs two paired seeds")
    yield Cause(".*_sd", True, "it needs a finite score from two seeds or more")
    yield from _stated(_ALL, v["declined"], "declined: {}")
    yield Cause(_ALL, v["diverged_step"] > 0, "the run diverged")
    yield Cause(_ALL, v["checkpoint"] == "", "its job has not finished")
    for names, split in {"validation.*": "validation", ".*": "evaluation"}.items():
        points = int(training.attrs[f"{split}_points"])
        yield Cause(names, points == 0, f"there are no {split} points")
        yield Cause(f"{names}(_se|units|units_at)", points == 1, f"it needs two {split} points")
    scores = "(?!train_bound|distance).*"
    if "no bound but the ELBO" in training.attrs.get("model_notes", ""):
        yield Cause(scores, True, "the model has only an ELBO, and no log p(x) to estimate")
    yield Cause(scores, True, "some held-out point has no finite score")


def _crosscheck(crosscheck: xr.Dataset) -> Iterator[Cause]:
    verdicts = {
        f"{check}_error": crosscheck["verdict"].sel(check=check).variable
        for check in ("gradient", "twin", "training")
    }
    if "moments_verdict" in crosscheck:
        verdicts["moments_statistic"] = crosscheck.variables["moments_verdict"]
    for name, verdict in verdicts.items():
        yield Cause(name, verdict == "", "this is not compared on both backends")
        yield Cause(name, verdict == "inconclusive", "it is not finite on either backend")
        yield Cause(name, verdict == "disagree", "it is not finite on one backend")


def _advice(advice: xr.Dataset) -> Iterator[Cause]:
    v = advice.variables
    outcome = v["outcome"]
    yield Cause("learning_rate", True, "no learning rate was chosen for the choice")
    yield Cause(_ALL, outcome == "", "the choice is not in this budget")
    declined = np.char.startswith(outcome.values.astype(str), "declined")
    yield from _stated(_ALL, outcome.where(declined, ""))
    yield Cause("regret_high|points_error", True, "it is given for a recommendation with a rival")
    yield Cause(_ALL, outcome == "unfinished", "the trial was interrupted")
    yield Cause("seconds", True, "the step is too large to time")
    measured = r"(cosine|snr_theta|snr_phi|bias_phi|forecast_rank).*"  # older files have the last
    unmeasured = v["snr_theta"].isnull() & v["snr_phi"].isnull()
    yield Cause(measured, unmeasured, "the choice's gradients were not measured")
    yield Cause(measured, True, "the role has no parameters, or no gradient that can be resolved")
    yield Cause(_ALL, outcome == "diverged", "its training diverged")
    yield Cause(_ALL, v["epochs"].isnull(), "the choice was put out before it was trained")
    yield Cause("log_likelihood|gain.*", v["log_likelihood"].isnull(), "it has no test score")
    yield Cause("gain_(low|high)", v["gain"].notnull(), "it needs two paired seeds")
    yield Cause("(validation_)?gain.*", True, "the baseline has no score to subtract")


def _leaderboard(board: xr.Dataset) -> Iterator[Cause]:
    v, measured = board.variables, r"(snr|snr_total|(own_)?bias|cosine|error)(_low|_high)?"
    yield Cause("check_shift", True, "no stored result was used")
    yield from _stated(_ALL, v["declined"], "declined: {}")
    yield from _stated(measured, v["unmeasured"], "not measured: {}")
    yield Cause("snr_exact", True, "there is no exact value for it")
    yield Cause("own_bias.*", v["bias"].notnull(), "it follows neither the ELBO nor L_K")
    yield Cause("snr(_low|_high)?", v["estimator"] == "exact", "its gradient has no noise")
    yield Cause(measured, True, "the gradient or its target can't be told from zero")
    yield Cause("seconds.*", True, "the step is too large to time")
    yield Cause("gain.*", v["log_likelihood"].notnull(), "the baseline's training diverged")
    yield Cause(_ALL, True, "its training diverged")


def _evaluation(found: xr.Dataset) -> Iterator[Cause]:
    yield Cause("log_p_se|active_units", found.sizes["point"] == 1, "it needs two points")
    yield Cause("active_units", True, "the latents' means are not finite, or differ in number")
    yield Cause(_ALL, True, "the model gives some point or sample no density")


# A variable that tells the kind of a dataset. What `measure` returns may have the cost's too.
_KINDS: dict[str, Callable[[xr.Dataset], Iterable[Cause]]] = {
    "stopped_by": _snr,
    "paired_seeds": _training,
    "gradient_error": _crosscheck,
    "outcome": _advice,
    "standing": _leaderboard,
    "point_log_p": _evaluation,
    "seconds": _cost,
}
