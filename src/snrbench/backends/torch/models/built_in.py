"""The built-in models, written as a user would write them. core/models.py describes each.

Each is also an example, and works in any call: `snrbench.loss(Vae(784), x)`.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Normal, OneHotCategorical


def _unit_normal(mean: Tensor) -> Normal:
    return Normal(mean, mean.new_ones(()))


class Gaussian(nn.Module):
    def __init__(self, features: int, variance: float = 2 / 3):
        super().__init__()
        self.mu, self.b = (nn.Parameter(torch.zeros(features)) for _ in range(2))
        self.A, self.scale = nn.Parameter(torch.eye(features) / 2), variance**0.5

    def q(self, x: Tensor) -> Normal:
        return Normal(nn.functional.linear(x, self.A, self.b), x.new_full((), self.scale))

    def p_z(self, x: Tensor) -> Normal:
        return _unit_normal(self.mu.expand_as(x))

    def p_x(self, x: Tensor, z: Tensor) -> Normal:
        return _unit_normal(z)


class Gmm(nn.Module):
    def __init__(self, features: int = 2, components: int = 3):
        super().__init__()
        self.logits, self.b = (nn.Parameter(torch.zeros(components)) for _ in range(2))
        self.means, self.A = (nn.Parameter(torch.randn(components, features)) for _ in range(2))

    def q(self, x: Tensor) -> OneHotCategorical:
        return OneHotCategorical(logits=nn.functional.linear(x, self.A, self.b))

    def p_z(self, x: Tensor) -> OneHotCategorical:
        return OneHotCategorical(logits=self.logits)

    def p_x(self, x: Tensor, z: Tensor) -> Normal:
        return _unit_normal(z @ self.means)


class _Network(nn.ModuleDict):
    """tanh layers named 0, 1, …, and then a linear head for each name in `heads`."""

    def __init__(self, widths: Sequence[int], *heads: str):
        *hidden, last = pairwise(widths)
        sizes = {str(i): pair for i, pair in enumerate(hidden)} | dict.fromkeys(heads, last)
        super().__init__({name: nn.Linear(*pair) for name, pair in sizes.items()})
        self.depth, self.heads = len(hidden), heads

    def forward(self, values: Tensor) -> list[Tensor]:
        for i in range(self.depth):
            values = self[str(i)](values).tanh()
        return [self[head](values) for head in self.heads]


def _normal(network: _Network, inputs: Tensor) -> Normal:
    loc, log_scale = network(inputs)
    return Normal(loc, log_scale.exp())


class Vae(nn.Module):
    def __init__(
        self,
        features: int,
        latent: int = 50,
        hidden: Sequence[int] = (200, 200),
        top_latent: int = 0,
        top_hidden: Sequence[int] = (),
        likelihood: str = "bernoulli",
    ):
        super().__init__()
        self.latent, self.top_latent, self.binary = latent, top_latent, likelihood == "bernoulli"
        lower, upper = [features, *hidden, latent], [latent, *top_hidden, top_latent]
        self.encoder = _Network(lower, "loc", "log_scale")
        if top_latent:
            self.encoder_top = _Network(upper, "loc", "log_scale")
            self.decoder_top = _Network(upper[::-1], "loc", "log_scale")
        self.decoder = _Network(lower[::-1], "logits" if self.binary else "loc")
        if not self.binary:
            self.decoder.log_scale = nn.Parameter(torch.zeros(features))

    def q(self, x: Tensor) -> Any:
        lower = _normal(self.encoder, x)
        return (lower, partial(_normal, self.encoder_top)) if self.top_latent else lower

    def p_z(self, x: Tensor) -> Any:
        top = _unit_normal(x.new_zeros(len(x), self.top_latent or self.latent))
        return (partial(_normal, self.decoder_top), top) if self.top_latent else top

    def p_x(self, x: Tensor, z: Any) -> Bernoulli | Normal:
        (output,) = self.decoder(z[0] if self.top_latent else z)
        if self.binary:
            return Bernoulli(logits=output)
        return Normal(output, self.decoder.log_scale.exp())  # type: ignore[operator]


class Sbn(nn.Module):
    def __init__(self, features: int, layers: Sequence[int] = (200,)):
        super().__init__()
        steps = [*pairwise([features, *layers])]
        self.encoder = nn.ModuleList(nn.Linear(below, above) for below, above in steps)
        self.decoder = nn.ModuleList(nn.Linear(above, below) for below, above in steps)
        self.prior = nn.ParameterDict({"logits": torch.zeros(layers[-1])})

    def q(self, x: Tensor) -> Any:
        first, *above = self.encoder
        lowest = Bernoulli(logits=first(x))
        return (lowest, *(partial(_given, one, -1) for one in above)) if above else lowest

    def p_z(self, x: Tensor) -> Any:
        # Layer i's function gets all the other layers, in which layer i + 1 has the place i.
        below = [partial(_given, one, i) for i, one in enumerate([*self.decoder][1:])]
        return *below, Bernoulli(logits=self.prior["logits"])

    def p_x(self, x: Tensor, z: Any) -> Bernoulli:
        return Bernoulli(logits=self.decoder[0](z[0] if len(self.decoder) > 1 else z))


def _given(layer: nn.Module, place: int, *latents: Tensor) -> Bernoulli:
    return Bernoulli(logits=layer(latents[place]))


class Categorical(nn.Module):
    def __init__(
        self, features: int, latent: int = 20, classes: int = 10, hidden: Sequence[int] = (200, 200)
    ):
        super().__init__()
        self.classes, widths = classes, [features, *hidden, latent * classes]
        self.encoder, self.decoder = _Network(widths, "logits"), _Network(widths[::-1], "logits")

    def q(self, x: Tensor) -> OneHotCategorical:
        return OneHotCategorical(logits=self.encoder(x)[0].unflatten(-1, (-1, self.classes)))

    def p_z(self, x: Tensor) -> OneHotCategorical:
        return OneHotCategorical(logits=x.new_zeros(self.classes))

    def p_x(self, x: Tensor, z: Tensor) -> Bernoulli:
        return Bernoulli(logits=self.decoder(z.flatten(-2))[0])


MODELS = {"gaussian": Gaussian, "gmm": Gmm, "vae": Vae, "sbn": Sbn, "categorical": Categorical}
