"""Whether an estimator can run in a cell, and the usual mistakes in a user's."""

import numpy as np

from snrbench.backends.devices import is_out_of_memory
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model, Parameters
from snrbench.core.streams import stream

_SURROGATE_VALUES = 2**27  # a surrogate objective holds all the activations of a point at once
_NO_PATH = "it differentiates through z, which discrete latents don't allow"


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
    if own is None:
        if record.needs_path and model.discrete:
            return _NO_PATH
        return f"it needs K ≥ {record.least_K}" if record.least_K > K else ""
    if own.backend != backend.name:
        return f"it is written for the {own.backend} backend"
    if own.surrogate and M * K * model.units > _SURROGATE_VALUES:
        return "a surrogate objective takes a point's samples at once, and these don't fit"
    # A user's estimator declines a cell by failing in it.
    try:
        if own.surrogate:
            kept = {name: np.zeros(1, np.intp) for name in model.shapes}
            eps = Noise(backend, 0).read(0, (1, 1, M * K, model.noise_units))
            sampler = backend.sampler(model, parameters, [estimator], M, K, kept)
            sampler.gradients(backend.tensor(np.zeros((1, model.features))), [(slice(None), eps)])
            return ""
        log_w = stream(0, "trial weights").normal(size=(1, 1, M, K))
        coefficients = backend.coefficients(estimator, log_w)
    except UserError as error:
        if is_out_of_memory(backend, error):
            raise
        return str(error).removeprefix(f"{estimator.label} ")
    if not np.isfinite(coefficients).all():
        return f"its coefficients are not finite at K = {K}"
    return _NO_PATH if model.discrete and coefficients[1].any() else ""


def check_coefficients(backend: Backend, own: Estimator) -> None:
    """Raise if the function is random or mixes points: its result would depend on the blocks."""
    failures = []
    for K in (5, 64, 1024):  # a function such as a top 10 fails at a small K
        log_w = stream(0, "trial weights").normal(size=(2, 3, 4, K))
        try:
            whole = backend.coefficients(own, log_w)
        except UserError as error:
            failures.append(error)
            continue
        if not np.isfinite(whole).all():
            failures.append(UserError(f"{own.label} gives coefficients that are not finite"))
        elif not np.allclose(whole, backend.coefficients(own, log_w)):
            raise UserError(f"{own.label} is random. Make it a function of log_w alone")
        elif not np.allclose(whole[:, :1, :1], backend.coefficients(own, log_w[:1, :1])):
            raise UserError(
                f"{own.label} mixes different points. log_w is [..., M, K]: reduce over the last "
                "axis or two only"
            )
        else:
            return
    raise failures[0]
