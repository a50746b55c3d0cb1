"""A linear layer's gradient for each replicate and estimator, at the kept coordinates only."""

from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear

# Flat indices to keep, for the parameters that don't keep every entry.
Kept: TypeAlias = dict[str, Tensor]

# A matrix product does about this many multiplications in the time that one gathered entry takes.
PRODUCT_ADVANTAGE = 96


def select(gradient: Tensor, index: Tensor | None) -> Tensor:
    if index is None:
        return gradient
    # On a matrix, index_select is three times as fast as any other way to gather.
    rows = gradient.reshape(-1, gradient.shape[-1]).index_select(1, index)
    return rows.view(*gradient.shape[:-1], -1)


def affine(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A linear layer. In a stack, the weight and the bias have a first axis of runs."""
    if weight.dim() == 2:
        return linear(inputs, weight, bias)
    return torch.baddbmm(bias[:, None], inputs.flatten(1, -2), weight.mT).view(
        *inputs.shape[:-1], -1
    )


def pulled(slope: Tensor, weight: Tensor) -> Tensor:
    """The slope at the input of `affine`, from that at its output."""
    if weight.dim() == 2:
        return slope @ weight
    return torch.bmm(slope.flatten(1, -2), weight).view(*slope.shape[:-1], -1)


def distinct(a: Tensor) -> tuple[list[int], list[int]]:
    """The first estimator with each distinct row of a [r, E, ...], and which row each one has."""
    rows, firsts, places = a.unbind(1), list[int](), list[int]()
    for e, row in enumerate(rows):
        same = (i for i, first in enumerate(firsts) if torch.equal(rows[first], row))
        places.append(next(same, len(firsts)))
        firsts += [e] if places[-1] == len(firsts) else []
    return firsts, places


def per_estimator(values: Tensor) -> Tensor:
    """Values [n, I] or [r, n, I] of the points, shaped to broadcast against [r, E, n, I]."""
    return values.unsqueeze(1) if values.dim() == 3 else values


def over_points(delta: Tensor, inputs: Tensor, index: Tensor | None) -> Tensor:
    """Σ_n delta ⊗ inputs as [r, E, C], from delta [r, E, n, O] and `per_estimator` inputs."""
    r, E, n, outputs = delta.shape
    if index is not None and inputs.dim() == 2:
        # On one batch, every replicate and estimator is the same sparse linear map of its delta.
        width, table = inputs.shape[-1], delta.reshape(r * E, -1).T.contiguous()
        rows = (index // width)[:, None] + outputs * torch.arange(n, device=index.device)
        weights = inputs.T[index % width].contiguous()
        return embedding_bag(rows, table, mode="sum", per_sample_weights=weights).T.view(r, E, -1)
    if index is None or _whole_is_faster(delta, inputs, 1, index):
        return select((delta.mT @ inputs).flatten(-2), index)
    return _kept_products(delta, inputs, index).sum(-2)


def over_samples(a: Tensor, delta: Tensor, inputs: Tensor, index: Tensor | None) -> Tensor:
    """Σ_t a · delta ⊗ inputs as [r, E, C], from a [r, E, T], delta [r, T, O], inputs [r, T, I]."""
    E = a.shape[1]
    if index is None or _whole_is_faster(delta, inputs, E, index):
        weighted = (a.mT.contiguous().unsqueeze(-1) * inputs.unsqueeze(-2)).flatten(-2)
        whole = (delta.mT @ weighted).unflatten(-1, (E, -1))
        return select(whole.transpose(1, 2).flatten(-2), index)
    return a @ _kept_products(delta, inputs, index)


def _whole_is_faster(delta: Tensor, inputs: Tensor, E: int, index: Tensor) -> bool:
    return E * delta.shape[-1] * inputs.shape[-1] <= PRODUCT_ADVANTAGE * len(index)


def _kept_products(delta: Tensor, inputs: Tensor, index: Tensor) -> Tensor:
    width = inputs.shape[-1]
    return select(delta, index // width).mul_(select(inputs, index % width))
