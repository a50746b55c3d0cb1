"""The Bernoulli VAE, with its backward pass written out.

The decoder is run backwards once for each sample, whatever the estimators: they differ only in
how they weight the samples. The encoder is run backwards once for each point and estimator.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import linear, logsigmoid

from snrbench.architectures import Vae
from snrbench.backends.torch.linear import Kept, over_points, over_samples, select


class VaeDraw:
    def __init__(self, model: Vae, parameters: dict[str, Tensor], x: Tensor, eps: Tensor):
        self.parameters, self.eps, self.depth = parameters, eps, len(model.hidden)
        self.encoded = self._hidden("encoder", x)
        loc = self._affine("encoder.loc", self.encoded[-1])[:, None]
        log_scale = self._affine("encoder.log_scale", self.encoded[-1])[:, None]
        self.scale = log_scale.exp()
        z = torch.addcmul(loc, self.scale, eps)
        self.decoded = self._hidden("decoder", z)
        # With pixels of ±1, log p(x|z) = Σ log sigmoid(sign · logit).
        self.sign = (2 * x - 1)[:, None]
        self.margin = self._affine("decoder.logits", self.decoded[-1]).mul_(self.sign)

        log_likelihood = logsigmoid(self.margin).sum(-1)
        log_prior_over_q = (eps.square() - z.square()).sum(-1) / 2 + log_scale.sum(-1)
        self.log_w = log_likelihood.double() + log_prior_over_q

    def contract(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> dict[str, Tensor]:
        gradients = {}
        a = a.flatten(2)
        heads = {"decoder.logits": self.margin.neg().sigmoid_().mul_(self.sign)}
        for layer, delta, inputs in self._backward("decoder", heads, self.decoded):
            weight, bias = f"{layer}.weight", f"{layer}.bias"
            flat = delta.flatten(1, 2)
            gradients[weight] = over_samples(a, flat, inputs.flatten(1, 2), kept.get(weight))
            gradients[bias] = select(a @ flat, kept.get(bias))

        # The loop ended at the decoder's first layer, whose input is z.
        eps, z = self.eps, inputs
        score = eps / self.scale
        path = delta @ self.parameters[weight] - z + score
        p, s = p.transpose(1, 2), s.transpose(1, 2)
        loc = p @ path + s @ score
        log_scale = (p @ (path * eps)) * self.scale + s @ (eps.square() - 1)

        heads = {"encoder.loc": loc.transpose(1, 2), "encoder.log_scale": log_scale.transpose(1, 2)}
        for layer, delta, inputs in self._backward("encoder", heads, self.encoded):
            weight, bias = f"{layer}.weight", f"{layer}.bias"
            gradients[weight] = over_points(delta, inputs, kept.get(weight))
            gradients[bias] = select(delta.sum(2), kept.get(bias))
        return gradients

    def _affine(self, layer: str, inputs: Tensor) -> Tensor:
        return linear(inputs, self.parameters[f"{layer}.weight"], self.parameters[f"{layer}.bias"])

    def _hidden(self, network: str, inputs: Tensor) -> list[Tensor]:
        """The input of each layer, the output layer's last."""
        activations = [inputs]
        for i in range(self.depth):
            activations.append(self._affine(f"{network}.{i}", activations[-1]).tanh_())
        return activations

    def _backward(
        self, network: str, deltas: dict[str, Tensor], activations: list[Tensor]
    ) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each layer's name, output gradient and input, from the output layers' `deltas` down."""
        for i in range(self.depth, -1, -1):
            inputs = activations[i]
            yield from ((layer, delta, inputs) for layer, delta in deltas.items())
            if i > 0:
                first, *others = (d @ self.parameters[f"{k}.weight"] for k, d in deltas.items())
                deltas = {f"{network}.{i - 1}": sum(others, first).mul_(1 - inputs.square())}
