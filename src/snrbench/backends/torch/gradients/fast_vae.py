"""The VAE's fast path.

The networks that run on samples are run backwards once, whatever the estimators: those differ only
in how they weight the samples. The encoder is run backwards once for each point and estimator.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from snrbench.backends.torch.device import is_on_host
from snrbench.backends.torch.gradients.linear import Kept, distinct, select
from snrbench.backends.torch.gradients.network import Network
from snrbench.backends.torch.models.state import Tensors
from snrbench.core.models import Vae


class VaePass:
    def __init__(self, model: Vae, parameters: Tensors, x: Tensor, eps: Tensor):
        self.eps, depth = eps[..., : model.latent], len(model.hidden)
        self.encoder = Network(parameters, "encoder", depth, x)
        loc, log_scale = (self.encoder.output(head).unsqueeze(-2) for head in ("loc", "log_scale"))
        self.scale = log_scale.exp()
        z = torch.addcmul(loc, self.scale, self.eps)
        likelihood = _Bernoulli if model.likelihood == "bernoulli" else _Normal
        self.likelihood = likelihood(Network(parameters, "decoder", depth, z), x.unsqueeze(-2))
        self.above = _TopLayer(model, parameters, z, eps) if model.top_latent else _Prior(z)
        self.locs = [loc, *self.above.locs]

        # Each latent unit's √2π is in both p and q, and is left out of both.
        log_q = -(self.eps.square().sum(-1) / 2 + log_scale.sum(-1))
        self.log_w = self.likelihood.log_p.double() + (self.above.log_ratio - log_q)

    @staticmethod
    def sample_values(model: Vae, E: int, gathered: int) -> int:
        """How many values the pass holds for each sample, if a tensor keeps `gathered` entries."""
        # A layer either gathers its kept entries, or weights its inputs for each estimator.
        widest = max([model.latent, *model.hidden, *model.top_hidden])
        return 3 * model.units + max(2 * gathered, E * widest)

    def contract(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> Tensors:
        # Most estimators have the same a, so the decoder's gradient is formed once for them.
        firsts, places = distinct(a)
        shared = len(firsts) < len(places)
        decoder, from_below = self.likelihood.backward(a[:, firsts] if shared else a, kept)
        if shared:
            decoder = {name: values[:, places] for name, values in decoder.items()}
        top, from_above = self.above.backward(a, p, s, kept)
        eps, score = self.eps, self.eps / self.scale
        path = from_below + from_above + score
        p, s = p.transpose(1, 2).contiguous(), s.transpose(1, 2).contiguous()
        loc = p @ path + s @ score
        log_scale = (p @ (path * eps)) * self.scale + s @ (eps.square() - 1)
        heads = {"loc": loc.transpose(1, 2), "log_scale": log_scale.transpose(1, 2)}
        return decoder | top | self.encoder.backward_points(heads, kept)


# Each `backward` below gives its parameters' gradients, and each sample's gradient at z.


class _Bernoulli:
    def __init__(self, decoder: Network, x: Tensor):
        # With pixels of ±1, log p(x|z) = Σ log sigmoid(sign · logit).
        self.decoder, self.sign = decoder, 2 * x - 1
        margin = decoder.output("logits").mul_(self.sign)
        self.chance = margin.sigmoid()
        if is_on_host(margin):
            # Several times as fast as logsigmoid, but −∞ where the sigmoid underflows.
            with np.errstate(divide="ignore"):
                np.log(self.chance.numpy(), out=margin.numpy())
            self.log_p = margin.sum(-1)
            if self.log_p.amin() > -math.inf:
                return
            margin = decoder.output("logits").mul_(self.sign)
        self.log_p = logsigmoid(margin).sum(-1)

    def backward(self, a: Tensor, kept: Kept) -> tuple[Tensors, Tensor]:
        heads = {"logits": torch.addcmul(self.sign, self.chance, self.sign, value=-1)}
        return self.decoder.backward_samples(heads, a, kept)


class _Normal:
    def __init__(self, decoder: Network, x: Tensor):
        log_scale = decoder.parameters["decoder.log_scale"][..., None, None, :]
        self.decoder, self.scale = decoder, log_scale.exp()
        self.residual = (x - decoder.output("loc")).div_(self.scale)
        normaliser = log_scale.sum(-1) + log_scale.shape[-1] / 2 * math.log(2 * math.pi)
        self.log_p = -self.residual.square().sum(-1) / 2 - normaliser

    def backward(self, a: Tensor, kept: Kept) -> tuple[Tensors, Tensor]:
        heads = {"loc": self.residual / self.scale}
        gradients, at_z = self.decoder.backward_samples(heads, a, kept)
        log_scale = a.flatten(2) @ (self.residual.square() - 1).flatten(1, 2)
        gradients["decoder.log_scale"] = select(log_scale, kept.get("decoder.log_scale"))
        return gradients, at_z


class _Prior:
    def __init__(self, z: Tensor):
        self.z, self.log_ratio = z, -z.square().sum(-1) / 2
        self.locs: list[Tensor] = []

    def backward(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> tuple[Tensors, Tensor]:
        return {}, -self.z


class _TopLayer:
    """A second stochastic layer u. The ratio p(z|u) p(u) / q(u|z) replaces the prior of z."""

    def __init__(self, model: Vae, parameters: Tensors, z: Tensor, eps: Tensor):
        self.eps, depth = eps[..., model.latent :], len(model.top_hidden)
        self.encoder = Network(parameters, "encoder_top", depth, z)
        loc, log_scale = self.encoder.output("loc"), self.encoder.output("log_scale")
        self.locs, self.scale = [loc], log_scale.exp()
        self.u = torch.addcmul(loc, self.scale, self.eps)
        self.decoder = Network(parameters, "decoder_top", depth, self.u)
        log_spread = self.decoder.output("log_scale")
        self.spread = log_spread.exp()
        self.residual = (z - self.decoder.output("loc")).div_(self.spread)
        of_z = self.residual.square() / 2 + log_spread
        of_u = (self.eps.square() - self.u.square()) / 2 + log_scale
        self.log_ratio = of_u.sum(-1) - of_z.sum(-1)

    def backward(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> tuple[Tensors, Tensor]:
        eps, pull, score = self.eps, self.residual / self.spread, self.eps / self.scale
        heads = {"loc": pull, "log_scale": self.residual.square() - 1}
        gradients, at_u = self.decoder.backward_samples(heads, a, kept)
        path = at_u - self.u + score
        heads = {"loc": path, "log_scale": path * self.scale * eps}
        of_path, through_u = self.encoder.backward_samples(heads, p, kept)
        heads = {"loc": score, "log_scale": eps.square() - 1}
        of_score, through_q = self.encoder.backward_samples(heads, s, kept)
        gradients |= {name: of_path[name] + of_score[name] for name in of_path}
        # q(u|z) moves with z even where u and φ are held. Without that term, dreg is biased.
        return gradients, through_u - through_q - pull
