"""Whether an estimator can run in a cell, and the usual mistakes in a user's."""

import numpy as np

from snrbench.backends.devices import is_out_of_memory
from snrbench.backends.discrete import rows_of, unfit
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator, is_weighted
from snrbench.core.models import DISCRETE, Array, Model, Parameters
from snrbench.core.partitions import MOST_REGROUPED
from snrbench.core.streams import stream

_SURROGATE_VALUES = 2**27  # a surrogate objective holds all the activations of a point at once
_TRIAL_FEATURES = 3
_MOVING = (
    "φ moves the edge of q's support, as it does that of a uniform q, and that voids the identity "
    "on which it rests"
)
_COUPLED = (
    "a point's weights depend on the other points' samples, as under batch normalisation, and "
    "that voids the identity on which it rests"
)


def elbo_only(model: Model, K: int) -> str:
    """Why the model has no L_K, or "" if it has."""
    return f"it has no bound at K > 1: {why}" if K > 1 and (why := model.traits.only_elbo) else ""


def unweighable(model: Model, estimator: Estimator) -> str:
    """Why the estimator can't have its KL weight on this model, or "" if it can."""
    if not is_weighted(estimator.kl_weight):
        return ""
    if model.traits.no_prior:
        return (
            "a KL weight needs the prior apart from log_joint. Give the model a method p_z(x) "
            "that returns it, as in: return Normal(0.0, 1.0)"
        )
    if estimator.own:
        return "it doesn't say how its coefficients change with a KL weight"
    return "" if estimator.record.kl_form else "it has no form with a KL weight"


def _no_path(model: Model) -> str:
    return f"it differentiates through z, {model.traits.no_path or DISCRETE}"


def _unmet(model: Model, needs_score: bool, needs_independent_rows: bool) -> str:
    if needs_score and model.traits.no_score:
        return f"it needs q's density at a fixed z, and {model.traits.no_score}"
    if needs_score and model.traits.moving_support:
        return _MOVING
    return _COUPLED if needs_independent_rows and model.traits.coupled else ""


def twinless(model: Model) -> str:
    """Why no estimator has a twin on this model, or "" if one can."""
    return _unmet(model, True, True)


def declined(
    backend: Backend,
    model: Model,
    parameters: Parameters,
    estimator: Estimator,
    M: int,
    K: int,
) -> str:
    """Why the estimator can't run here, or "" if it can."""
    own, record = estimator.own, estimator.record
    samples = M * K if record.pools_groups else 1 if record.draws else K
    if reason := elbo_only(model, samples) or unweighable(model, estimator):
        return reason
    if own is None:
        if record.needs_path and model.discrete:
            return _no_path(model)
        if record.draws and (reason := unfit(model, estimator, M * K)):
            return reason
        if record.draws and rows_of(estimator, model, M * K) * model.units > _SURROGATE_VALUES:
            return "it takes a point's samples at once, and these don't fit"
        if record.least_K > K:
            return f"it needs K ≥ {record.least_K}"
        if record.regroups and M * K > MOST_REGROUPED:
            return f"it regroups at most {MOST_REGROUPED:,} samples"
        return _unmet(model, record.needs_score, record.needs_independent_rows)
    if own.backend != backend.name:
        return f"it is written for the {own.backend} backend"
    if own.surrogate and M * K * model.units > _SURROGATE_VALUES:
        return "a surrogate objective takes a point's samples at once, and these don't fit"
    if own.surrogate and (reason := _unmet(model, True, True)):
        return reason
    # A user's estimator declines a cell by failing in it.
    try:
        estimator = backend.with_learner(estimator, model.features)
        if own.surrogate:
            kept = {name: np.zeros(1, np.intp) for name in model.shapes}
            n = 1 + model.traits.whole_batch  # one row has no statistics
            eps = Noise(backend, 0).read(0, (1, n, M * K, model.noise_units))
            sampler = backend.sampler(model, parameters, [estimator], M, K, kept)
            sampler.gradients(backend.tensor(np.zeros((n, model.features))), [(slice(None), eps)])
            return ""
        log_w = stream(0, "trial weights").normal(size=(1, 1, M, K))
        coefficients = _coefficients(backend, estimator, log_w)
        if own.learns:  # an instance can be checked only now, when its width is known
            check_coefficients(backend, estimator)
    except UserError as error:
        if is_out_of_memory(backend, error):
            raise
        return str(error).removeprefix(f"{estimator.label} ")
    if not np.isfinite(coefficients).all():
        return f"its coefficients are not finite at K = {K}"
    if model.discrete and coefficients[1].any():
        return _no_path(model)
    # Where p = −s it is a plain derivative of the log weights, which needs nothing of the model.
    more = bool((coefficients[1] + coefficients[2]).any())
    return _unmet(model, more, more)


def _coefficients(backend: Backend, own: Estimator, log_w: Array) -> Array:
    """One that learns is shown points that differ as their log weights do."""
    x = np.repeat(log_w[..., 0, :1], own.learner.features, -1) if own.learns else None
    return backend.coefficients(own, log_w, x)


def check_coefficients(backend: Backend, own: Estimator) -> None:
    """Raise if the function is random or mixes points: its result would depend on the blocks."""
    if own.learns and not own.learner:
        if not isinstance(own.own and own.own.function, type):
            return
        own = backend.with_learner(own, _TRIAL_FEATURES)
    failures = []
    for K in (5, 64, 1024):  # a function such as a top 10 fails at a small K
        log_w = stream(0, "trial weights").normal(size=(2, 3, 4, K))
        try:
            whole = _coefficients(backend, own, log_w)
        except UserError as error:
            failures.append(error)
            continue
        if not np.isfinite(whole).all():
            failures.append(UserError(f"{own.label} gives coefficients that are not finite"))
        elif not np.allclose(whole, _coefficients(backend, own, log_w)):
            raise UserError(f"{own.label} is random. Make it a function of log_w alone")
        elif not np.allclose(whole[:, :1, :1], _coefficients(backend, own, log_w[:1, :1])):
            raise UserError(
                f"{own.label} mixes different points. log_w is [..., M, K]: reduce over the last "
                "axis or two only"
            )
        else:
            return
    raise failures[0]
