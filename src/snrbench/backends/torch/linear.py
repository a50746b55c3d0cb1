"""A linear layer's gradient for each replicate and estimator, at the kept coordinates only."""

from typing import TypeAlias

from torch import Tensor

# Flat indices to keep, for the parameters that don't keep every entry.
Kept: TypeAlias = dict[str, Tensor]

# A matrix product does about this many multiplications in the time that one gathered entry takes.
PRODUCT_ADVANTAGE = 64


def select(gradient: Tensor, index: Tensor | None) -> Tensor:
    return gradient if index is None else gradient.index_select(-1, index)


def per_estimator(values: Tensor) -> Tensor:
    """Values [n, I] or [r, n, I] of the points, shaped to broadcast against [r, E, n, I]."""
    return values.unsqueeze(1) if values.dim() == 3 else values


def over_points(delta: Tensor, inputs: Tensor, index: Tensor | None) -> Tensor:
    """Σ_n delta ⊗ inputs as [r, E, C], from delta [r, E, n, O] and `per_estimator` inputs."""
    if index is None or _whole_is_faster(delta, inputs, delta.shape[1], index):
        return select((delta.mT @ inputs).flatten(-2), index)
    return _kept_products(delta, inputs, index).sum(-2)


def over_samples(a: Tensor, delta: Tensor, inputs: Tensor, index: Tensor | None) -> Tensor:
    """Σ_t a · delta ⊗ inputs as [r, E, C], from a [r, E, T], delta [r, T, O], inputs [r, T, I]."""
    E = a.shape[1]
    if index is None or _whole_is_faster(delta, inputs, E, index):
        weighted = (a.mT.unsqueeze(-1) * inputs.unsqueeze(-2)).flatten(-2)
        whole = (delta.mT @ weighted).unflatten(-1, (E, -1))
        return select(whole.transpose(1, 2).flatten(-2), index)
    return a @ _kept_products(delta, inputs, index)


def _whole_is_faster(delta: Tensor, inputs: Tensor, E: int, index: Tensor) -> bool:
    return E * delta.shape[-1] * inputs.shape[-1] <= PRODUCT_ADVANTAGE * len(index)


def _kept_products(delta: Tensor, inputs: Tensor, index: Tensor) -> Tensor:
    width = inputs.shape[-1]
    return delta[..., index // width].mul_(inputs[..., index % width])
