"""Each model family's densities, as the general path runs them.

A family with a fast path needs them too, for a user's surrogate objective.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Normal, OneHotCategorical
from torch.nn.functional import linear

from snrbench.backends.torch.gradients.network import Network, Tensors
from snrbench.backends.torch.gradients.replicates import Runner
from snrbench.backends.torch.models.adapter import Densities, Plain
from snrbench.core.models import Gaussian, Gmm, Model, Sbn, Vae


def _standard(z: Tensor, mean: Tensor | None = None) -> Tensor:
    gap = z if mean is None else z - mean
    return -(gap.square().sum(-1) + gap.shape[-1] * math.log(2 * math.pi)) / 2


class PlainGaussian(Plain):
    def __init__(self, model: Gaussian, parameters: Tensors):
        self.scale, self.parameters = model.variance**0.5, parameters

    def q(self, x: Tensor) -> Normal:
        loc = linear(x, self.parameters["A"], self.parameters["b"])
        return Normal(loc, loc.new_full((), self.scale))

    def log_joint(self, x: Tensor, z: Tensor) -> Tensor:
        return _standard(z, self.parameters["mu"]) + _standard(x, z)


class PlainVae(Plain):
    def __init__(self, model: Vae, parameters: Tensors):
        self.model, self.parameters = model, parameters

    def _network(self, name: str, inputs: Tensor) -> Network:
        widths = self.model.top_hidden if name.endswith("top") else self.model.hidden
        return Network(self.parameters, name, len(widths), inputs)

    def _normal(self, name: str, inputs: Tensor) -> Normal:
        network = self._network(name, inputs)
        return Normal(network.output("loc"), network.output("log_scale").exp())

    def q(self, x: Tensor) -> Any:
        lower = self._normal("encoder", x)
        return (lower, partial(self._normal, "encoder_top")) if self.model.top_latent else lower

    def log_joint(self, x: Tensor, z: Any) -> Tensor:
        if self.model.top_latent:
            z, top = z
            prior = self._normal("decoder_top", top).log_prob(z).sum(-1) + _standard(top)
        else:
            prior = _standard(z)
        decoder = self._network("decoder", z)
        if self.model.likelihood == "bernoulli":
            return prior + Bernoulli(logits=decoder.output("logits")).log_prob(x).sum(-1)
        scale = self.parameters["decoder.log_scale"].exp()
        return prior + Normal(decoder.output("loc"), scale).log_prob(x).sum(-1)


class PlainGmm(Plain):
    """z is one-hot, so that a relaxation of it also has a log density."""

    def __init__(self, model: Gmm, parameters: Tensors):
        self.parameters = parameters

    def q(self, x: Tensor) -> OneHotCategorical:
        return OneHotCategorical(logits=linear(x, self.parameters["A"], self.parameters["b"]))

    def log_joint(self, x: Tensor, z: Tensor) -> Tensor:
        prior = z @ self.parameters["logits"].log_softmax(-1)
        return prior + _standard(x, z @ self.parameters["means"])


class PlainSbn(Plain):
    def __init__(self, model: Sbn, parameters: Tensors):
        self.depth, self.parameters = len(model.layers), parameters

    def _layer(self, name: str, *inputs: Tensor) -> Bernoulli:
        weight, bias = self.parameters[f"{name}.weight"], self.parameters[f"{name}.bias"]
        return Bernoulli(logits=linear(inputs[-1], weight, bias))

    def q(self, x: Tensor) -> Any:
        above = (partial(self._layer, f"encoder.{i}") for i in range(1, self.depth))
        first = self._layer("encoder.0", x)
        return (first, *above) if self.depth > 1 else first

    def log_joint(self, x: Tensor, z: Any) -> Tensor:
        chain = [x, *z] if self.depth > 1 else [x, z]
        terms = [self._layer(f"decoder.{i}", chain[i + 1]) for i in range(self.depth)]
        terms.append(Bernoulli(logits=self.parameters["prior.logits"]))
        log_probs = [p.log_prob(values).sum(-1) for p, values in zip(terms, chain, strict=True)]
        return torch.stack(log_probs).sum(0)


@cache
def _built_in(densities: Callable[[Any, Tensors], Densities], model: Model) -> Runner:
    return Runner(lambda work, parameters: work(densities(model, parameters)))


RUNNERS: dict[str, Callable[[Any], Runner]] = {
    "gaussian": partial(_built_in, PlainGaussian),
    "vae": partial(_built_in, PlainVae),
    "gmm": partial(_built_in, PlainGmm),
    "sbn": partial(_built_in, PlainSbn),
    "own": attrgetter("runner"),
}


def runner_of(model: Model) -> Runner:
    return RUNNERS[model.family](model)
