"""Annealed importance sampling from q (Neal 2001; Wu et al. 2017), with Hamiltonian steps.

The chains move in the space of q's noise ε, where the density q^(1−β)·p^β is N(ε)·w(ε)^β. So their
steps have q's own scales, and q needs neither an inverse nor a density at any other z.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from snrbench.core.models import Array

LEAPS = 8  # in one Hamiltonian step
_ACCEPTED, _LARGEST_STEP = 0.7, 1.2

Slopes = Callable[[Array], tuple[Array, Array]]  # from ε [n, chains, L] to log w, and ∂log w/∂ε


def pilots(chains: int) -> int:
    """The further chains that tune the step size. A chain that tuned its own would be biased."""
    return max(2, chains // 8)


def annealed(
    slopes: Slopes,
    shape: tuple[int, int, int],
    steps: int,
    random: np.random.Generator,
    advance: Callable[[], object],
) -> Array:
    """Log weights [n, chains], whose weights have the mean p(x). `shape` is n, chains and L."""
    n, chains, units = shape
    eps, size = random.standard_normal((n, chains + pilots(chains), units)), np.full((n, 1), 0.3)

    def state(at: Array) -> tuple[Array, Array]:
        """A place with a NaN is never moved to. Any fixed force leaves the steps exact."""
        log_w, slope = slopes(at)
        return np.where(np.isnan(log_w), -np.inf, log_w), np.where(np.isfinite(slope), slope, 0)

    # The density changes fastest at the two ends, so the values of β are closest there.
    betas = expit(np.linspace(-5, 5, steps + 1))
    betas = (betas - betas[0]) / (betas[-1] - betas[0])
    (log_w, slope), total = state(eps), np.zeros(eps.shape[:2])
    for beta, rise in zip(betas[1:], np.diff(betas), strict=True):
        total += rise * log_w
        step = (size * random.uniform(0.5, 1.5, log_w.shape))[..., None]
        place, momentum = eps, random.standard_normal(eps.shape)
        before, force = beta * log_w - (eps**2 + momentum**2).sum(-1) / 2, beta * slope - eps
        for _ in range(LEAPS):
            momentum = momentum + step / 2 * force
            place = np.clip(place + step * momentum, -1e6, 1e6)  # such a step is refused
            new_log_w, new_slope = state(place)
            force = beta * new_slope - place
            momentum = momentum + step / 2 * force
        gain = beta * new_log_w - (place**2 + momentum**2).sum(-1) / 2 - before
        chance = np.exp(np.minimum(np.nan_to_num(gain, nan=-np.inf), 0))
        moves = random.random(chance.shape) < chance
        eps = np.where(moves[..., None], place, eps)
        slope = np.where(moves[..., None], new_slope, slope)
        log_w = np.where(moves, new_log_w, log_w)
        # The fewer the steps, the faster their size must follow β.
        change = (chance[:, chains:].mean(1, keepdims=True) - _ACCEPTED) * min(1, 7 / steps**0.5)
        size = np.minimum(size * np.exp(change), _LARGEST_STEP)
        advance()
    return total[:, :chains]
