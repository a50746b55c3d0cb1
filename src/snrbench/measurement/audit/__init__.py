"""Auditing a caller's loss. The Python call and the command both come here.

search.py finds what the loss trains. verdicts.py and value.py say whether that is what was asked.
"""

import json
from dataclasses import replace
from functools import partial
from itertools import groupby
from numbers import Real
from typing import Any

import xarray as xr

from snrbench.backends import backend_beside
from snrbench.backends.auditing import Amended
from snrbench.backends.checks.inspector import Inspector
from snrbench.backends.estimator_checks import elbo_only
from snrbench.backends.given import batch_data, check_counts, check_samples, given_weight
from snrbench.backends.live import TURN
from snrbench.backends.own_model import borrowed, check_size, data_of
from snrbench.core.errors import UserError, check_limit
from snrbench.core.estimators import IWAE
from snrbench.core.limits import REPLICATES
from snrbench.core.models import ROLES, SHARED, Own
from snrbench.measurement.audit.dataset import joined, of_gradients, of_value
from snrbench.measurement.audit.hypotheses import Hypothesis, Subject
from snrbench.measurement.audit.noise import Grouping, Reading
from snrbench.measurement.audit.search import identify
from snrbench.measurement.audit.value import Offset, offset
from snrbench.measurement.audit.verdicts import Verdicts
from snrbench.measurement.problem import Problem
from snrbench.plugins.calls import users_code
from snrbench.store.provenance import model_notes, provenance

FEWEST_GRADIENTS = 200


def audit_loss(
    model: Any,
    x: Any,
    loss: Any,
    M: int | None,
    K: Any,
    kl_weight: float,
    replicates: int,
    tolerance: float,
    seed: int,
) -> xr.Dataset:
    losses, Ks, kl_weight = _pair("the loss", loss), _pair("K", K), given_weight(kl_weight)
    for one in Ks:
        check_samples(1 if M is None else M, 1 if one is None else one)
    check_counts(FEWEST_GRADIENTS, replicates=replicates)
    check_counts(0, seed=seed)
    check_limit("replicates", replicates, REPLICATES, "Lower it")
    if not isinstance(tolerance, Real) or not 0 < tolerance <= 1:
        raise UserError(f"tolerance is a share, such as 0.1 for 10%, not {tolerance!r:.60}")
    if not all(map(callable, losses)):
        raise UserError(f"the loss must be a function of the model and x, not {loss!r:.60}")
    backend = backend_beside(model, x)
    x = backend.live_batch(x)
    data = batch_data(x)

    def call(function: Any) -> Any:
        with users_code("the loss", "It is called as loss(model, x)."):
            return function(model, x)

    with TURN, borrowed(backend, model, data) as (inspector, own):
        check_size(own)
        if reason := elbo_only(own, max(one or 1 for one in Ks)):
            raise UserError(f"audit this model at K = 1, or don't subsample: {reason}")
        data, assumed = data_of(own, data), own.traits.no_prior
        own = _with_usual_prior(own, inspector) if assumed else own
        problem = Problem.on(own, own.initial(data.train, 0), data, None, int(seed))
        roles = [role for role in (*ROLES, SHARED) if len(problem.parts.get(role, ()))]
        if SHARED in roles and (losses[0] is not losses[1] or Ks[0] != Ks[1]):
            raise UserError("θ and φ share parameters here, so give one loss and one K for both")
        asked = {role: Ks[role != "theta"] for role in roles}
        settings, pieces, values = (M, kl_weight, int(replicates), float(tolerance)), [], []
        for function, some in groupby(roles, lambda role: losses[role != "theta"]):
            theirs = inspector.loss_of(partial(call, function))
            with theirs.steady():
                subject = Subject(backend, problem, theirs)
            if subject.value_only and losses[0] is not losses[1]:
                raise UserError("each loss of a pair must have a gradient")
            found, value = _audited(subject, {role: asked[role] for role in some}, *settings)
            pieces, values = pieces + found, [*values, value]
        config = json.dumps({"model": type(model).__name__, "replicates": int(replicates)})
        sizes = {"rows": len(problem.x), "features": own.features, "units": own.noise_units}
        return joined(pieces, values[0]).assign_attrs(
            provenance(config, int(seed), backend) | model_notes(own) | sizes,
            tolerance=float(tolerance),
            kl_weight=kl_weight,
            assumed_prior=int(assumed),
            dropout=int(own.traits.random),
        )


def _pair(name: str, given: Any) -> tuple[Any, Any]:
    """For θ and for φ."""
    if not isinstance(given, tuple | list):
        return given, given
    if len(given) != 2:
        raise UserError(f"give {name} once, or as a pair for θ and φ, not {given!r:.60}")
    return given[0], given[1]


def _with_usual_prior(own: Own, inspector: Inspector) -> Own:
    prior, traits = inspector.usual_prior(), own.traits._replace(no_prior=False)
    amended = Amended(own.adapter.model, p_z=lambda *_: prior)
    return replace(own, traits=traits, adapter=replace(own.adapter, model=amended))


def _audited(
    subject: Subject,
    asked: dict[str, int | None],
    M: int | None,
    kl_weight: float,
    replicates: int,
    tolerance: float,
) -> tuple[list[xr.Dataset], Offset]:
    """Of one loss, for the roles that it trains."""
    with subject.loss.steady():
        fits = identify(
            subject, dict([*asked.items()][: 1 if subject.value_only else None]), kl_weight
        )
        Ks = {role: int(asked[role] or fit.K) for role, fit in fits.items()}
        if subject.value_only:
            ((fit, K),) = zip(fits.values(), Ks.values(), strict=True)
            found = offset(subject, [_bound(fit, K, kl_weight)], tolerance, replicates)
            return [of_value(fit, K, found)], offset(subject, [fit], tolerance, found.calls)
    if reason := elbo_only(subject.problem.model, max(Ks.values())):
        raise UserError(f"audit this model at K = 1, or don't subsample: {reason}")
    verdicts = [
        Verdicts(subject, {k: fits[k] for k in some}, M, K, kl_weight, replicates, tolerance)
        for K, some in groupby(Ks, Ks.__getitem__)
    ]
    first, last = verdicts[0], [*fits.values()][-1]
    # θ's gradient may not show the KL's weight or form, so those are φ's.
    weight = last.estimator.kl_weight if last.exact else kl_weight
    objectives = [
        replace(fit, closed=last.closed and fit.K == 1, scale=first.scale).having(kl_weight=weight)
        for fit in fits.values()
    ]
    with subject.loss.steady():
        value = offset(subject, objectives, tolerance, FEWEST_GRADIENTS, first.scale_error)
    return [*map(of_gradients, verdicts)], value


def _bound(fit: Hypothesis, K: int, kl_weight: float) -> Hypothesis:
    """L_K, on the loss's noise if that has the samples for it."""
    M, rest = divmod(fit.reading.samples, K)
    reading, grouping = (Reading(K), Grouping(1, K)) if rest else (fit.reading, Grouping(M, K))
    grouping = fit.grouping if fit.grouping.K == K else grouping
    fit = replace(fit, reading=reading, grouping=grouping, closed=fit.closed and K == 1)
    return replace(fit, estimator=replace(IWAE, kl_weight=kl_weight))
