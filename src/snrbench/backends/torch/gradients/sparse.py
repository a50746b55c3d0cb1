"""Choosing the samples that a sparse step differentiates, by priority sampling.

A sample's priority is its largest coefficient c over a uniform number. Each point keeps the k
highest, and the next priority is τ. A kept sample's coefficients are multiplied by max(1, τ / c),
which leaves their mean as it was.
"""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from snrbench.backends.sparse import ADDED_VARIANCE, counts_to_try
from snrbench.backends.torch.device import is_on_host
from snrbench.backends.torch.seeds import uniforms_from

_REFRESH = 100  # a GPU's count is this many steps old


class Sparsity:
    """Remembers whether the last step's weights were uneven enough for two passes to pay."""

    def __init__(self, samples: int):
        self._samples, self._count, self._steps = samples, samples, 0
        self._fetched: Tensor | None = None

    @property
    def pays(self) -> bool:
        return self._count < self._samples

    def thinned(self, coefficients: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        """From a, p and s [3, r, n, S]: those reweighted, and the kept samples [r, n, k].

        On a CPU they don't depend on earlier steps, which choose only how to compute them.
        """
        a, p, s = coefficients
        sizes, S = a.abs().maximum(p.abs()).maximum((p + s).abs()).double(), self._samples
        counts = _needed(sizes.nan_to_num())
        if is_on_host(counts):
            self._count = int(counts.max())
        else:
            counts = torch.full_like(counts, self._earlier(counts.max()))
        priorities = sizes / uniforms_from(eps[..., 0], 1)[..., 0]
        top, kept = priorities.topk(min(self._count + 1, S))
        tau = pad(top, (0, 1)).gather(-1, counts[:, None, None].expand(-1, top.shape[1], 1))
        factors = torch.where(priorities > tau, (tau / sizes).clamp(min=1), 0)
        return coefficients * factors.to(a.dtype), kept[..., : self._count]

    def _earlier(self, count: Tensor) -> int:
        """The count that was last sent to the host. Waiting for this one would stall the device."""
        if self._fetched is None:
            self._fetched = torch.tensor(self._samples, device="cpu", pin_memory=count.is_cuda)
        if self._steps % _REFRESH == 0:
            self._count = int(self._fetched)
            with torch.inference_mode():
                self._fetched.copy_(count, non_blocking=True)
        self._steps += 1
        return self._count


@lru_cache(16)
def _tried(samples: int, device: torch.device) -> Tensor:
    return torch.tensor([*counts_to_try(samples), samples]).to(device, non_blocking=True)


def _needed(sizes: Tensor) -> Tensor:
    """For each run, the fewest samples that its points must keep, or all of them.

    Priority sampling of k adds no more variance than keeping each with the chance min(1, c / t),
    where t makes those chances add up to k − 1. That is Σ c·(t − c) over all c < t.
    """
    S, rising = sizes.shape[-1], sizes.sort().values
    tried = _tried(S, sizes.device)
    sums, squares = (pad(one.cumsum(-1), (1, 0)).flip(-1) for one in (rising, rising**2))
    counts = torch.arange(S, device=sizes.device) + (sums[..., :-1] / rising.flip(-1)).nan_to_num(S)
    kept = (tried - 1).to(sizes.dtype).expand(*sizes.shape[:-1], -1).contiguous()
    sure = torch.searchsorted(counts, kept, right=True)
    rest = sums.gather(-1, sure)
    added = (rest**2 / (kept - sure)).nan_to_num() - squares.gather(-1, sure)
    fits = added.sum(-2) <= ADDED_VARIANCE * squares[..., :1].sum(-2)
    return torch.where(fits, tried, S).amin(-1)


def gathered(values: Tensor, kept: Tensor) -> Tensor:
    """The kept samples of eps [..., n, S, L]."""
    return values.take_along_dim(kept[..., None], -2)
