"""NVIL (Mnih and Gregor 2014), written as a user would write an estimator that learns."""

import math

import torch
from torch import Tensor, nn

from snrbench.backends.learning import NVIL_DECAY, nvil_start


class Nvil(nn.Module):
    """`reinforce` with L − b(x) in place of L. A small network b is trained to predict L.

    The network works in units of L's running spread about its running mean, so that one learning
    rate suits every model.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, features: int):
        super().__init__()
        self.weight, self.bias, self.output = (
            nn.Parameter(torch.tensor(value)) for value in nvil_start(features).values()
        )
        for name in ("count", "mean", "variance"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    def _residual(self, L: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """L − b(x) as [..., M], and the unit. A missing value of x counts as zero."""
        unit = (1 + self.variance).sqrt()
        network = torch.tanh(x.nan_to_num() @ self.weight + self.bias) @ self.output
        return L - self.mean - unit * network[..., None], unit

    def forward(self, log_w: Tensor, x: Tensor) -> tuple[Tensor, float, Tensor]:
        v = log_w.softmax(-1)
        return v, 0, self._residual(_bound(log_w), x)[0][..., None] - v

    def loss(self, log_w: Tensor, x: Tensor) -> Tensor:
        live = (L := _bound(log_w)) != -math.inf
        L, shares = L.masked_fill(~live, 0), live.double() / live.sum().clamp(min=1)
        self.count += 1
        rate = self.count.reciprocal().clamp(min=1 - NVIL_DECAY)
        self.mean += rate * ((shares * L).sum() - self.mean)
        self.variance += rate * ((shares * (L - self.mean) ** 2).sum() - self.variance)
        residual, unit = self._residual(L, x)
        return (shares * (residual / unit) ** 2).sum()


def _bound(log_w: Tensor) -> Tensor:
    return log_w.logsumexp(-1) - math.log(log_w.shape[-1])
