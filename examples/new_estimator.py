"""Two new estimators: one by its coefficients, and one by a surrogate objective."""

import torch

import snrbench


def blend(log_w, share=0.5):
    """Moves only a share of iwae's score term onto the path. At 0 it is iwae, and at 1, dreg."""
    v = log_w.softmax(-1)
    return v, (1 - share) * v + share * v**2, -(1 - share) * v


@snrbench.estimator(surrogate=True)
def antithetic(draw):
    """iwae on mirrored pairs of samples, which climbs a bound of its own."""
    if draw.noise.shape[2] % 2:
        raise ValueError("K must be even")
    half, _ = draw.noise.chunk(2, dim=2)
    return draw.log_weights(torch.cat([half, -half], dim=2)).total.logsumexp(-1)
