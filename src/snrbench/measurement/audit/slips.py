"""The known slips in a loss. Each is a hypothesis, which is tested on the loss's own noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtr, softmax

from snrbench.backends.auditing import Rescaled
from snrbench.core.models import Array


@dataclass(frozen=True)
class Slip:
    """It is iwae, but for what its entry gives."""

    name: str
    fault: str
    mend: str  # a line of PyTorch
    noise: Callable[[Array], Array] | None = None  # from standard normals
    scale: Callable[[Any, Any], Any] | None = None  # as in `Rescaled`
    coefficients: Callable[[Array], tuple[Array, ...]] | None = None  # a, p and s [n, M, K]
    bound: Callable[[Array], Array] | None = None  # its value, if that isn't L_K
    least_K: int = 1
    # A slip with this is not tried. It is read off a hypothesis that fits.
    shown_by: Callable[[Any], bool] | None = None

    def rescalings(self) -> list[Rescaled | None]:
        return [Rescaled(self.scale, both) for both in (False, True)] if self.scale else [None]


def _plain(c: Array) -> tuple[Array, ...]:
    return c, c, -c


def _attached(log_w: Array) -> tuple[Array, ...]:
    v = softmax(log_w, -1)
    return _plain(v * (1 + log_w - np.sum(v * log_w, -1, keepdims=True)))


_DRAW = "z = loc + scale * torch.randn_like(loc), where scale = (log_variance / 2).exp()"
_LOG_MEAN = "bound = (log_w.logsumexp(0) - math.log(K)).mean(), where log_w is [K, rows]"

_SLIPS = (
    Slip(
        "variance_as_scale",
        "z is drawn with q's variance in place of its standard deviation",
        _DRAW,
        scale=lambda scale, log: scale**2,
    ),
    Slip(
        "log_variance_as_scale",
        "z is drawn with q's log variance in place of its standard deviation",
        _DRAW,
        scale=lambda scale, log: 2 * log(scale),
    ),
    Slip(
        "root_of_scale",
        "z is drawn with the square root of q's standard deviation",
        "z = loc + log_scale.exp() * torch.randn_like(loc)",
        scale=lambda scale, log: scale**0.5,
    ),
    Slip("uniform_noise", "z is drawn with uniform noise, not normal", _DRAW, noise=ndtr),
    Slip("no_noise", "z is q's mean, with no noise", _DRAW, noise=np.zeros_like),
    Slip(
        "no_path",
        "no gradient passes through z, so the likelihood never reaches the encoder",
        "z = q.rsample(), with no sample() or detach()",
        coefficients=lambda log_w: (v := softmax(log_w, -1), 0 * v, -v),
    ),
    Slip(
        "weights_attached",
        "the normalised weights are not detached",
        "v = log_w.softmax(0).detach()",
        coefficients=_attached,
        least_K=2,
    ),
    Slip(
        "batch_inside_log",
        "the batch is summed inside the log, so all its rows share one weight",
        _LOG_MEAN,
        coefficients=lambda log_w: _plain(softmax(log_w.sum(0), -1) + 0 * log_w),
        bound=lambda log_w: logsumexp(log_w.sum(0), -1) / len(log_w),
        least_K=2,
    ),
    Slip(
        "weights_over_rows",
        "the weights are normalised over the rows, not over the samples",
        _LOG_MEAN,
        coefficients=lambda log_w: _plain(softmax(log_w, 0)),
        bound=lambda log_w: logsumexp(log_w, 0).mean(-1),
        least_K=2,
    ),
    Slip(
        "squared_for_theta",
        "θ gets DReG's squared weights too",
        "weight log_w by v, and z.register_hook(lambda g: g * v[..., None])",
        coefficients=lambda log_w: (squares := softmax(log_w, -1) ** 2, squares, 0 * squares),
        least_K=2,
    ),
    Slip(
        "silent_hook",
        "q's parameters are detached, but the weights are not squared at z. If DReG is meant, its "
        "hook is missing or never fires",
        "z.register_hook(lambda g: g * v[..., None]), on the very z that log_w reads",
        shown_by=lambda fit: fit.estimator.name == "stl",
    ),
    Slip(
        "closed_kl_in_log",
        "the KL is in closed form inside the log, which is right only at K = 1",
        "log_w = log_likelihood + prior.log_prob(z).sum(-1) - q.log_prob(z).sum(-1)",
        shown_by=lambda fit: fit.closed and fit.K > 1,
    ),
    Slip(
        "kl_sign",
        "the KL has the wrong sign",
        "loss = reconstruction_error + kl, where kl is never negative",
        shown_by=lambda fit: fit.estimator.kl_weight < -0.01,
    ),
    Slip(
        "uphill",
        "its sign is wrong, so minimising it lowers the bound",
        "return -bound",
        shown_by=lambda fit: fit.scale < 0 and not fit.value_only,
    ),
)
SLIPS = {slip.name: slip for slip in _SLIPS}
