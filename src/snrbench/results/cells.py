"""One measured cell as a dataset."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from snrbench.architectures import diverged
from snrbench.backends import Backend
from snrbench.backends.noise import Noise
from snrbench.estimators import Estimator
from snrbench.results.layout import METHODS, MISSING, describe
from snrbench.snr import bias
from snrbench.snr.declined import declined
from snrbench.snr.intervals import Interval, critical_value, errors, stack
from snrbench.snr.measure import Measurement, Sampling
from snrbench.snr.reference import Reference
from snrbench.snr.sampling import Problem
from snrbench.snr.shapes import chance_dsnr
from snrbench.snr.signal import QUANTILES
from snrbench.snr.twins import unbiased_estimator
from snrbench.streams import stream_key
from snrbench.theory import exact_theory
from snrbench.theory.gaussian import GaussianTheory
from snrbench.theory.moments import Unsolved
from snrbench.training.loop import Recipe

Variables: TypeAlias = dict[str, tuple[tuple[str, ...], Any]]

_BY_COORDINATE, _BY_PART = ("estimator", "coordinate"), ("estimator", "part")


def measure_cell(
    backend: Backend,
    problem: Problem,
    asked: Sequence[Estimator],
    M: int,
    K: int,
    sampling: Sampling,
    seed: int,
    reference: Reference,
) -> xr.Dataset:
    """A coordinate's variables have the dimensions (backend, estimator, M, K, coordinate)."""
    reasons = {
        one: declined(backend, problem.model, problem.parameters, one, M, K) for one in asked
    }
    # Where every estimator declines, the bound and the weights are still measured.
    estimators = [one for one in asked if not reasons[one]] or [
        unbiased_estimator(problem.model, K)
    ]
    noise = Noise(backend, stream_key(seed, "snr noise", M, K))
    lost = diverged(problem.parameters)
    with np.errstate(all="ignore"):  # what has no spread, or diverged, is NaN
        # Two replicates of a diverged model give the cell its layout, at little cost.
        measured = Measurement(problem, noise, estimators, M, K, Sampling(2) if lost else sampling)
        variables = (
            _coordinates(measured) | _parts(measured, reference) | _weights(measured, reference)
        )
        variables |= _twins(measured) | _theory(problem, estimators, M, K)
        if problem.fresh:
            noise = Noise(backend, stream_key(seed, "total snr noise", M, K))
            variables |= _total(measured.on_fresh_batches(noise))
    if lost:
        variables |= {"replicates": ((), 0), "stopped_by": ((), "diverged")}
    cell = xr.Dataset(
        variables,
        coords={
            "estimator": [estimator.label for estimator in estimators],
            "parameter": ("coordinate", problem.names),
            "index": ("coordinate", np.concatenate(list(problem.kept.values()))),
            "role": ("coordinate", problem.roles),
            "part": list(problem.parts),
            "quantile": list(QUANTILES),
            "target": list(bias.TARGETS),
        },
        attrs={"batch_size": len(problem.x)},
    )
    empty = {name: MISSING[values.dtype.kind] for name, values in cell.items()}
    cell = cell.reindex(estimator=[one.label for one in asked], fill_value=empty)
    cell["declined"] = "estimator", [reasons[one] for one in asked]
    cell = cell.expand_dims(backend=[backend.name], M=[M], K=[K])
    chance = [chance_dsnr(len(part)) for part in problem.parts.values()]
    cell = cell.assign(dsnr_chance=("part", chance))
    return describe(cell.transpose("backend", "estimator", "M", "K", ...))


def _with_ends(name: str, dims: tuple[str, ...], values: Interval) -> Variables:
    return {
        name + end: (dims, field) for end, field in zip(("", "_low", "_high"), values, strict=True)
    }


def _coordinates(measured: Measurement) -> Variables:
    E, signals = len(measured.estimators), measured.signals(measured.estimators)
    values = {
        f"grad_{name}": field[:E] for name, field in measured.gradients.summary()._asdict().items()
    }
    snr = stack([signal.snr() for signal in signals])
    from_twin = np.stack([signal.from_twin for signal in signals])
    method = np.where(from_twin, METHODS.index("twin"), METHODS.index("plugin"))
    values |= {
        "snr_plugin": abs(values["grad_mean"]) / values["grad_std"],
        "snr_method": np.where(np.isnan(snr.value), METHODS.index("none"), method).astype(np.int8),
        "snr_resolved": snr.low > 0,
    }
    variables: Variables = {name: (_BY_COORDINATE, field) for name, field in values.items()}
    return variables | _with_ends("snr", _BY_COORDINATE, snr)


def _twins(measured: Measurement) -> Variables:
    twins = [measured.twin(one) for one in measured.estimators]
    values = {
        "twin_reason": [twin.reason for twin in twins],
        "short_groups": measured.short[: len(twins)],
    }
    return {name: (("estimator",), field) for name, field in values.items()}


def _parts(measured: Measurement, reference: Reference) -> Variables:
    parts = measured.problem.parts.values()
    unbiased, *signals = measured.signals([measured.unbiased, *measured.estimators])
    log_p = reference.log_p_gradient + errors(reference.log_p_deviations, independent=True)
    rows = []
    while signals:
        signal = signals.pop(0)  # so that its draws are freed
        row = []
        for part in parts:
            targets = [bias.against(signal, draws, part) for draws in (unbiased.mean_draws, log_p)]
            row.append(signal.summaries(part) | _stack_each(targets))
        rows.append(_stack_each(row))

    variables = _with_ends("dsnr", _BY_PART, measured.shapes.dsnr())
    for name, values in _stack_each(rows).items():
        last = (
            () if values.value.ndim == 2 else ("quantile" if name == "snr_quantile" else "target",)
        )
        variables |= _with_ends(name, (*_BY_PART, *last), values)
    centres, densities = measured.shapes.histograms()
    dims = (*_BY_PART, "bin")
    return variables | {"histogram_centre": (dims, centres), "histogram": (dims, densities)}


def _total(measured: Measurement) -> Variables:
    coordinates, rows, signals = [], [], measured.signals(measured.estimators)
    while signals:
        signal = signals.pop(0)
        coordinates.append(signal.snr())
        rows.append(_stack_each([signal.summaries(p) for p in measured.problem.parts.values()]))
    parts = _stack_each(rows)
    return (
        _with_ends("snr_total", _BY_COORDINATE, stack(coordinates))
        | _with_ends("snr_total_mean", _BY_PART, parts["snr_mean"])
        | _with_ends("noise_total", _BY_PART, parts["noise"])
    )


def _stack_each(rows: list[dict[str, Interval]]) -> dict[str, Interval]:
    return {name: stack([row[name] for row in rows]) for name in rows[0]}


def _weights(measured: Measurement, reference: Reference) -> Variables:
    summary, R = measured.weights.summary(), measured.count
    bound, ess, largest, dead = summary.mean
    bound_se = summary.std[0] / math.sqrt(R)
    gap, half = (
        reference.log_p - bound,
        critical_value(R) * math.hypot(bound_se, reference.log_p_se),
    )
    values = {
        "bound": bound,
        "bound_se": bound_se,
        "ess": ess,
        "largest_weight": largest,
        "zero_weights": dead,
    }
    values |= {"replicates": R, "stopped_by": measured.stopped_by}
    variables: Variables = {name: ((), value) for name, value in values.items()}
    return variables | _with_ends("bound_gap", (), Interval(gap, gap - half, gap + half))


def _theory(problem: Problem, estimators: Sequence[Estimator], M: int, K: int) -> Variables:
    """The only variables that come from theory. They say so in their names."""
    mean, std, leading = np.full((3, len(estimators), len(problem.names)), np.nan)
    reasons = ["only the gaussian and gmm models have an exact solution"] * len(estimators)
    variables: Variables = {}
    if theory := exact_theory(problem.model, problem.parameters, problem.x):
        for e, estimator in enumerate(estimators):
            try:
                if estimator.rule:
                    raise Unsolved(f"there is no exact solution for {estimator.label}")
                mean[e], std[e] = map(problem.flatten, theory.exact(estimator, M, K))
                only_mean = f"{estimator.name} has an exact mean, but not every variance"
                reasons[e] = only_mean if np.isnan(std[e]).any() else ""
            except Unsolved as reason:
                reasons[e] = str(reason)
            if estimator.name == "iwae" and isinstance(theory, GaussianTheory):
                with suppress(Unsolved):
                    leading[e] = np.divide(*map(problem.flatten, theory.leading(M, K)))
        values = {"grad_mean_exact": mean, "grad_std_exact": std, "snr_leading": abs(leading)}
        variables = {name: (_BY_COORDINATE, field) for name, field in values.items()}
    return variables | {
        "snr_exact": (_BY_COORDINATE, abs(mean) / std),
        "snr_exact_reason": (("estimator",), reasons),
    }


def run_coordinates(recipe: Recipe, prefix: str = "") -> dict[str, tuple[str, list[object]]]:
    """What lies along `run`."""
    settings = ("estimator", "M", "K", "learning_rate")
    return {prefix + name: ("run", [getattr(recipe, name)]) for name in settings}


def on_checkpoint(cell: xr.Dataset, backend: str, recipe: Recipe, epoch: int) -> xr.Dataset:
    """Add the dimensions that say which trained model was measured."""
    cell = cell.expand_dims(
        train_backend=[backend], run=[recipe.label], seed=[recipe.seed], epoch=[epoch]
    )
    return describe(cell.assign_coords(run_coordinates(recipe, "train_")))
