"""The total SNR, on fresh batches."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import (
    EVERY_MODEL,
    Data,
    Estimator,
    Gaussian,
    Noise,
    Replicates,
    assert_close,
    cell_of,
    data_for,
    problem_for,
    slow_but,
)


@pytest.mark.parametrize("name", slow_but(EVERY_MODEL, "gaussian"))
@pytest.mark.parametrize("block_bytes", [2**24, 2000])
def test_each_replicate_takes_its_own_fresh_batch(backend, eager, name, block_bytes):
    model, backend.block_bytes = EVERY_MODEL[name], block_bytes
    fresh = partial(data_for(model, 9).fresh_batches, 2, 0)
    problem, estimators = replace(problem_for(model, 2), fresh=fresh), [Estimator("dreg")]

    def drawn(problem, start, stop, fresh):
        replicates = Replicates(problem, Noise(backend, 0), estimators, 1, 2)
        replicates = replicates.fresh(Noise(backend, 0)) if fresh else replicates
        return np.concatenate([block.gradients for block in replicates.blocks(start, stop)])

    last = replace(problem, x=fresh(slice(1, 2))[0])
    assert_close(drawn(problem, 0, 2, True)[1:], drawn(last, 1, 2, False))


@pytest.mark.slow
def test_the_total_snr_has_the_noise_of_the_batch(torch64):
    # Under vae, μ's gradient at a point is Ax + b − μ plus noise of variance σ²/(MK).
    model, N, n, MK = Gaussian(3, offset=0.5), 40, 8, 6
    x = data_for(model, N).train
    fresh = partial(Data(x, x, False).fresh_batches, n, 0)
    problem = replace(problem_for(model, N), x=x[:n], fresh=fresh)
    mu, A, b = problem.parameters.values()
    means = x @ A.T + b - mu
    variance = model.variance / MK / n + means.var(0, ddof=1) / n * (1 - n / N)
    cell = cell_of(torch64, problem, ["vae"], 2, 3, 20_000).squeeze().isel(coordinate=slice(3))
    error = abs(cell.snr_total - abs(means.mean(0)) / np.sqrt(variance))
    assert (error < 2 * (cell.snr_total_high - cell.snr_total)).all()
    assert cell.noise_total.sel(part="mu") == pytest.approx(np.sqrt(variance).mean(), rel=0.015)
    assert cell.noise_total.sel(part="mu") > 1.3 * cell.noise.sel(part="mu")
