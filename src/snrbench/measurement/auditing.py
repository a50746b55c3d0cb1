"""Auditing a caller's loss. The Python call and the command both come here."""

import json
from collections.abc import Callable
from numbers import Real
from typing import Any

import xarray as xr

from snrbench.backends import backend_beside
from snrbench.backends.estimator_checks import elbo_only
from snrbench.backends.given import batch_data, check_counts, check_samples
from snrbench.backends.live import TURN
from snrbench.backends.own_model import borrowed, check_size, data_of
from snrbench.core.errors import UserError, check_limit
from snrbench.core.limits import REPLICATES
from snrbench.measurement.audit import Audit
from snrbench.measurement.audit_dataset import audit_dataset
from snrbench.measurement.problem import Problem
from snrbench.plugins.calls import users_code
from snrbench.store.provenance import model_notes, provenance

FEWEST_GRADIENTS = 200


def audit_loss(
    model: Any,
    x: Any,
    loss: Callable[..., Any],
    M: int | None,
    K: int,
    replicates: int,
    tolerance: float,
    seed: int,
) -> xr.Dataset:
    check_samples(1 if M is None else M, K)
    check_counts(FEWEST_GRADIENTS, replicates=replicates)
    check_counts(0, seed=seed)
    check_limit("replicates", replicates, REPLICATES, "Lower it")
    if not isinstance(tolerance, Real) or not 0 < tolerance <= 1:
        raise UserError(f"tolerance is a share, such as 0.1 for 10%, not {tolerance!r:.60}")
    if not callable(loss):
        raise UserError(f"the loss must be a function of the model and x, not {loss!r:.60}")
    backend = backend_beside(model, x)
    x = backend.live_batch(x)
    data = batch_data(x)

    def call() -> Any:
        with users_code("the loss", "It is called as loss(model, x)."):
            return loss(model, x)

    with TURN, borrowed(backend, model, data) as (inspector, own):
        check_size(own)
        if reason := elbo_only(own, K):
            raise UserError(f"audit this model at K = 1, or don't subsample: {reason}")
        data = data_of(own, data)
        problem = Problem.on(own, own.initial(data.train, 0), data, None, int(seed))
        found = Audit(
            backend,
            problem,
            inspector.loss_of(call),
            M and int(M),
            int(K),
            int(replicates),
            float(tolerance),
        )
        config = json.dumps({"model": type(model).__name__, "replicates": int(replicates)})
        return audit_dataset(found).assign_attrs(
            provenance(config, int(seed), backend) | model_notes(own)
        )
