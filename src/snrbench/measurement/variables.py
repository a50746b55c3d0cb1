"""The variables of snr.nc, from one cell's measurement."""

import math
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from snrbench.measurement.reference import Reference
from snrbench.measurement.sampling import Measurement
from snrbench.stats import bias
from snrbench.stats.intervals import Interval, critical_value, errors, stack
from snrbench.stats.moments import Moments
from snrbench.store.layout import METHODS
from snrbench.theory import THEORIES, exact_theory
from snrbench.theory.moments import Unsolved

Variables: TypeAlias = dict[str, tuple[tuple[str, ...], Any]]

_BY_COORDINATE, _BY_PART = ("estimator", "coordinate"), ("estimator", "part")


def cell_variables(measured: Measurement, reference: Reference, elbo: Moments | None) -> Variables:
    """All but the total SNR's. `elbo` is from `elbo_reference`."""
    variables = _coordinates(measured) | _parts(measured, reference, elbo)
    return variables | _weights(measured, reference) | _twins(measured) | _theory(measured)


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
        "fit_steps": measured.fit_steps[: len(twins)],
    }
    return {name: (("estimator",), field) for name, field in values.items()}


def _parts(measured: Measurement, reference: Reference, elbo: Moments | None) -> Variables:
    parts = measured.problem.parts.values()
    unbiased, *signals = measured.signals([measured.unbiased, *measured.estimators])
    log_p = reference.log_p_gradient + errors(reference.log_p_deviations, independent=True)
    sharp = elbo.summary().mean + errors(elbo.deviations(0)[0], independent=True) if elbo else None
    at_one, rows = measured.cell.K == 1, []
    bound = sharp if at_one and sharp is not None else unbiased.mean_resamples
    for estimator in measured.estimators:
        signal, row = signals.pop(0), []  # so that its resamples are freed
        own = bound if estimator.follows_L_K else np.nan * bound
        if estimator.record.theta_on_elbo:  # with a path, its twin is the ELBO's quietest gradient
            own = signal.mean_resamples if sharp is None else sharp
        for part in parts:
            targets = [bias.against(signal, draws, part) for draws in (bound, log_p, own)]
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


def total_variables(measured: Measurement) -> Variables:
    """The total SNR, from a measurement on fresh batches."""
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


def _theory(measured: Measurement) -> Variables:
    """The only variables that come from theory. They say so in their names."""
    problem, estimators, (M, K, *_) = measured.problem, measured.estimators, measured.cell
    mean, std, leading = np.full((3, len(estimators), len(problem.names)), np.nan)
    reasons = [f"only the {' and '.join(THEORIES)} models have an exact solution"] * len(estimators)
    variables: Variables = {}
    if theory := exact_theory(problem.model, problem.parameters, problem.x):
        for e, estimator in enumerate(estimators):
            try:
                mean[e], std[e] = map(problem.flatten, theory.exact(estimator, M, K))
                only_mean = f"{estimator.name} has an exact mean, but not every variance"
                reasons[e] = only_mean if np.isnan(std[e]).any() else ""
            except Unsolved as reason:
                reasons[e] = str(reason)
            with suppress(Unsolved):
                leading[e] = np.divide(*map(problem.flatten, theory.leading(estimator, M, K)))
        values = {"grad_mean_exact": mean, "grad_std_exact": std, "snr_leading": abs(leading)}
        variables = {name: (_BY_COORDINATE, field) for name, field in values.items()}
    return variables | {
        "snr_exact": (_BY_COORDINATE, abs(mean) / std),
        "snr_exact_reason": (("estimator",), reasons),
    }
