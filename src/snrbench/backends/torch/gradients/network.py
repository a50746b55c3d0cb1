"""A tanh network with linear heads, and its backward pass written out."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from snrbench.backends.torch.gradients.linear import (
    Kept,
    affine,
    over_points,
    over_samples,
    per_estimator,
    pulled,
    select,
)
from snrbench.backends.torch.models.state import Tensors


def _tanh_(values: Tensor) -> Tensor:
    """tanh in place. Outside autograd NumPy does it, which is seven times as fast on AMD CPUs."""
    if not (values.is_cpu and values.is_inference()):
        return values.tanh_()
    np.tanh(values.numpy(), out=values.numpy())
    return values


class Network:
    """One forward pass. The backward passes take the gradient at each head's output."""

    def __init__(self, parameters: Tensors, name: str, depth: int, inputs: Tensor):
        self.parameters, self.name = parameters, name
        self.inputs = [inputs]  # of each layer, the heads' last
        for i in range(depth):
            self.inputs.append(_tanh_(self.output(str(i))))

    def output(self, layer: str) -> Tensor:
        weight, bias = (self.parameters[f"{self.name}.{layer}.{p}"] for p in ("weight", "bias"))
        return affine(self.inputs[-1], weight, bias)

    def backward_samples(self, heads: Tensors, a: Tensor, kept: Kept) -> tuple[Tensors, Tensor]:
        """From heads [r, n, s, O], the parameters' gradients with the samples weighted by
        a [r, E, n, s], and each sample's unweighted gradient at the network's input.
        """
        gradients, at_input, a = {}, [], a.flatten(2)
        for layer, delta, inputs in self._backward(heads, self.inputs):
            weight, bias, flat = f"{layer}.weight", f"{layer}.bias", delta.flatten(1, 2)
            gradients[weight] = over_samples(a, flat, inputs.flatten(1, 2), kept.get(weight))
            gradients[bias] = select(a @ flat, kept.get(bias))
            if inputs is self.inputs[0]:
                at_input.append(pulled(delta, self.parameters[weight]))
        return gradients, sum(at_input[1:], at_input[0])

    def backward_points(self, heads: Tensors, kept: Kept) -> Tensors:
        """The parameters' gradients from heads [r, E, n, O], for a network that ran on points."""
        gradients = {}
        for layer, delta, inputs in self._backward(heads, [*map(per_estimator, self.inputs)]):
            weight, bias = f"{layer}.weight", f"{layer}.bias"
            gradients[weight] = over_points(delta, inputs, kept.get(weight))
            gradients[bias] = select(delta.sum(2), kept.get(bias))
        return gradients

    def _backward(
        self, heads: Tensors, inputs: list[Tensor]
    ) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each layer's name, output gradient and input, from the heads down."""
        deltas = {f"{self.name}.{head}": delta for head, delta in heads.items()}
        for i in range(len(inputs) - 1, -1, -1):
            yield from ((layer, delta, inputs[i]) for layer, delta in deltas.items())
            if i > 0:
                first, *others = (
                    pulled(d, self.parameters[f"{k}.weight"]) for k, d in deltas.items()
                )
                below = torch.ops.aten.tanh_backward(sum(others, first), inputs[i])
                deltas = {f"{self.name}.{i - 1}": below}
