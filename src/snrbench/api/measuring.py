"""Measuring from Python, with no workflow and no files."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import xarray as xr

from snrbench.backends import backend_class, framework
from snrbench.backends.estimator_checks import elbo_only
from snrbench.backends.given import Given, batch_data, given_estimators, given_weight
from snrbench.backends.live import TURN, weighted
from snrbench.backends.own_model import borrowed, check_size, data_of
from snrbench.core.errors import UserError
from snrbench.core.estimators import IWAE
from snrbench.measurement.cells import join_cells, measure_cells, with_cost
from snrbench.measurement.cost import cost_dataset
from snrbench.measurement.problem import Problem
from snrbench.pipeline.config.fields import Device, Dtype, Section, Seed
from snrbench.pipeline.config.schema import REFERENCE_K, Snr
from snrbench.pipeline.config.validation import validate


class _Options(Section):
    seed: Seed
    device: Device
    dtype: Dtype


def measure(
    model: Any,
    x: Any = None,
    estimators: Given | Iterable[Given] = "iwae",
    M: int | Iterable[int] = 1,
    K: int | Iterable[int] = (1, 10, 100),
    *,
    kl_weight: float = 1.0,
    replicates: int | str = 1000,
    max_samples: int | None = None,
    batch_size: int | None = None,
    reference_K: int | None = REFERENCE_K,
    cost: bool = False,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "float32",
) -> xr.Dataset:
    """Measure the SNR, bias and noise of a model's gradient, for each estimator, M and K.

    The model is measured in the mode that it is in, training or evaluation. The model and the
    global random state are left as they were.

    Args:
        model: A PyTorch or TFP model with the methods `q` and `log_joint`, or what `from_pyro`
            returns.
        x: The batch, with one point in each row: an array, or a tuple or dict of arrays. Leave it
            out if the model has no data.
        estimators: One estimator or several. Each is a built-in name or a function of your own.
        M: The number of groups, which are averaged outside the log. One value or several.
        K: The number of importance samples in a group. One value or several.
        kl_weight: As for `loss`. `bound` and the gradients then have it, and `log_p` doesn't.
        replicates: How many gradients to draw at each M and K. With `"auto"`, it draws until the
            mean SNRs of θ and φ are known to 5%, or it has 100,000.
        max_samples: Skips each M and K whose product is larger.
        batch_size: Draws batches of this size from `x`. The result then has the total SNR too,
            which counts the noise of the batch. By default, all of `x` is one batch.
        reference_K: The number of samples from which log p(x) and its gradient are estimated.
            That can take longer than all the rest, and `None` skips it.
        cost: Whether to time a training step too.
        seed: Seeds the samples and the batches.
        device: `"cpu"`, `"cuda"`, or `"auto"`, which takes CUDA where there is one.
        dtype: `"float32"` or `"float64"`, for the model. The statistics are always float64.

    Returns:
        A dataset with the layout of a study's `snr.nc`.
    """
    options = validate(_Options, {"seed": seed, "device": device, "dtype": dtype})
    sizes = {"M": _listed(M), "K": _listed(K), "max_samples": max_samples, "batch_size": batch_size}
    snr = validate(Snr, sizes | {"replicates": replicates, "reference_K": reference_K})
    backend = backend_class(framework(model))(options.device, options.dtype)
    weight = given_weight(kl_weight)
    chosen = given_estimators(backend, _listed(estimators))
    data = batch_data(x)

    labels = [one.label for one in chosen]
    settings = snr.model_dump(exclude_none=True) | {"estimators": labels}
    config = json.dumps(options.model_dump() | {"model": type(model).__name__, "snr": settings})
    with TURN, borrowed(backend, model, data) as (_, own):
        check_size(own)
        weight = weighted(own, IWAE, weight * own.traits.kl_weight).kl_weight  # it needs a prior
        chosen = [replace(one, kl_weight=weight) for one in chosen]
        data = data_of(own, data)
        if (snr.batch_size or 0) > (count := len(data.train)):
            holder = "x" if own.points is None else "this model takes its data whole, and"
            raise UserError(f"batch_size is {snr.batch_size}, but {holder} has {count} points")
        if reason := elbo_only(own, min(snr.K)):
            raise UserError(f"measure this model at K = 1, or don't subsample: {reason}")
        problem = Problem.on(own, own.initial(data.train, 0), data, snr.batch_size, options.seed)
        cells = [snr.cell(M, K) for M, K in snr.cells]
        found = measure_cells(backend, problem, chosen, cells, config, snr.reference_K)
        axes = {"backend": [backend.name], "estimator": labels, "M": snr.M, "K": snr.K}
        result = join_cells(found, axes, config, options.seed)
        if cost:
            result = with_cost(result, cost_dataset(backend, problem, chosen, snr.cells))
    return result


def _listed(value: Any) -> list[Any]:
    values = value.tolist() if hasattr(value, "tolist") else value
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
