"""What `snrbench.evaluate` gives. The Python call, the command and a study's job all come here."""

import json
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from snrbench.backends.checks.inspector import Inspector
from snrbench.backends.given import check_counts, check_samples
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Model, diverged
from snrbench.measurement.likelihood import Estimate, Likelihood
from snrbench.stats.missing import with_reasons
from snrbench.store.layout import EVALUATION_VARIABLES, describe
from snrbench.store.provenance import provenance
from snrbench.training.evaluation import TOLERANCE, active_units, mean_and_error


class Settings(NamedTuple):
    K: int | None = None
    tolerance: float = TOLERANCE
    effort: float = 1
    seed: int = 0

    def checked(self) -> "Settings":
        check_samples(1, 1 if self.K is None else self.K)
        check_counts(0, seed=self.seed)
        for name, value in {"tolerance": self.tolerance, "effort": self.effort}.items():
            if not isinstance(value, Real) or not float(value) > 0:
                raise UserError(f"{name} must be a number above 0, not {value!r:.60}")
        return Settings(
            self.K and int(self.K), float(self.tolerance), float(self.effort), int(self.seed)
        )


class Scored(NamedTuple):
    """Some of the points."""

    estimate: Estimate
    reason: str  # why it is not settled
    elbo: Array
    kl: Array  # [units]
    means: Array  # as `active_units` takes them
    attributes: dict[str, Any]


def score(
    backend: Backend, inspector: Inspector, model: Model, x: Array, settings: Settings
) -> Scored:
    if reason := model.traits.only_elbo:
        raise UserError(f"the model has only an ELBO. To get log p(x), don't subsample: {reason}")
    K, tolerance, effort, seed = settings
    found = Likelihood(backend, inspector, model, x, seed)
    evaluator, parameters = found.evaluator, found.parameters
    if diverged(parameters):
        raise UserError("some of the model's parameters are NaN or infinite")
    with np.errstate(all="ignore"):
        estimate, reason = found.plain(K, tolerance) if K else found.settle(tolerance, effort)
        kl, means = evaluator.unit_kl(parameters, x), evaluator.posterior_means(parameters, x)
    config = json.dumps({"model": type(inspector.model).__name__} | settings._asdict())
    notes = "\n".join(one for one in model.notes if one.startswith("The model"))
    attributes = provenance(config, seed, backend) | ({"model_notes": notes} if notes else {})
    return Scored(estimate, reason, found.elbo, kl, means, attributes)


def evaluation_dataset(parts: Sequence[Scored], settings: Settings) -> xr.Dataset:
    """Batches of other shapes are `parts` of their own, and may differ in their latent units."""
    columns = zip(*(vars(one.estimate).values() for one in parts), strict=True)
    found = Estimate(*map(np.concatenate, columns))
    (log_p, over_points), half = mean_and_error(found.value), 1.96 * found.mean_error
    reason = next((one.reason for one in parts if one.reason), "")
    short = 0 if reason or settings.K else found.shortfall.mean()
    alike = len({(one.kl.shape, one.means.shape[-1]) for one in parts}) == 1
    means = [one.means for one in parts]
    variables: dict[str, Any] = {
        "log_p": log_p,
        "log_p_low": log_p - half,
        "log_p_high": log_p + half + short,
        "log_p_se": over_points,
        "point_log_p": ("point", found.value),
        "method": ("point", found.method),
        "converged": not reason,
        "reason": reason,
        "elbo": np.concatenate([one.elbo for one in parts]).mean(),
        "active_units": active_units(np.concatenate(means, 1))[0] if alike else math.nan,
    }
    if alike and parts[0].kl.size:
        sizes = [len(one.elbo) for one in parts]
        variables["kl"] = "unit", np.average([one.kl for one in parts], 0, sizes)
    attributes = parts[0].attributes | {"tolerance": settings.tolerance, "K": settings.K or 0}
    return with_reasons(describe(xr.Dataset(variables, attrs=attributes), EVALUATION_VARIABLES))
