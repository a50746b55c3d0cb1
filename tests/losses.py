"""A small VAE, and losses for it as people write them: right ones, and the usual mistakes."""

import math

import torch
from torch import nn
from torch.distributions import Bernoulli, Normal, kl_divergence

M, K = 2, 8


class Vae(nn.Module):
    def __init__(self, features=6, latent=2, hidden=8):
        super().__init__()
        layers = nn.Linear(features, hidden), nn.Tanh(), nn.Linear(hidden, 2 * latent)
        self.encoder = nn.Sequential(*layers)
        layers = nn.Linear(latent, hidden), nn.Tanh(), nn.Linear(hidden, features)
        self.decoder = nn.Sequential(*layers)

    def q(self, x):
        loc, log_scale = self.encoder(x).chunk(2, -1)
        return Normal(loc, log_scale.exp())

    def log_likelihood(self, x, z):
        return Bernoulli(logits=3 * self.decoder(z)).log_prob(x).sum(-1)

    def log_joint(self, x, z):
        return Normal(0.0, 1.0).log_prob(z).sum(-1) + self.log_likelihood(x, z)


def small(seed=0, kind=Vae, rows=5):
    torch.manual_seed(seed)
    return kind(), torch.rand(rows, 6).round()


def log_weights(model, x, shape=(K,), held=False):
    q = model.q(x)
    z = q.rsample(shape)
    q = Normal(q.loc.detach(), q.scale.detach()) if held else q
    return model.log_joint(x, z) - q.log_prob(z).sum(-1), z


def bound(log_w):
    return log_w.logsumexp(0) - math.log(len(log_w))


def iwae(model, x):
    return -bound(log_weights(model, x)[0]).mean()


def summed(model, x):
    return -bound(log_weights(model, x)[0]).sum()


def per_pixel(model, x):
    return iwae(model, x) / x.shape[1]


def miwae(model, x):
    return -bound(log_weights(model, x, (K, M))[0]).mean()


def one_sample_at_a_time(model, x):
    return -bound(torch.stack([log_weights(model, x, ())[0] for _ in range(K)])).mean()


def without_log_K(model, x):
    return -log_weights(model, x)[0].logsumexp(0).mean()


def dreg(model, x):
    log_w, z = log_weights(model, x, held=True)
    v = log_w.detach().softmax(0)
    z.register_hook(lambda slope: slope * v[..., None])
    return -(v * log_w).sum(0).mean()


def with_other_noise(loss):
    """The same loss, with noise that the audit can't repeat."""

    def other(model, x):
        torch.rand(3)
        return loss(model, x)

    return other


def stl(model, x):
    return -bound(log_weights(model, x, held=True)[0]).mean()


def elbo(model, x):
    return -log_weights(model, x)[0].mean()


def weights_attached(model, x):
    log_w, _ = log_weights(model, x)
    return -(log_w.softmax(0) * log_w).sum(0).mean()


def batch_inside_the_log(model, x):
    return -bound(log_weights(model, x)[0].sum(1))


def squared_weights_for_theta(model, x):
    log_w, _ = log_weights(model, x, held=True)
    return -(log_w.detach().softmax(0) ** 2 * log_w).sum(0).mean()


def M_and_K_swapped(model, x):
    return -bound(log_weights(model, x, (M, K))[0]).mean()


def encoder_given_both_gradients(model, x):
    """PIWAE's two objectives, where the encoder should get only the second."""
    log_w, _ = log_weights(model, x, (K, M))
    pooled, grouped = bound(log_w.flatten(0, 1)).mean(), bound(log_w).mean()
    own = [*model.encoder.parameters()]
    slopes = torch.autograd.grad(grouped, own, retain_graph=True)
    return -pooled - sum((slope * one).sum() for slope, one in zip(slopes, own, strict=True))


def variance_as_deviation(model, x):
    q = model.q(x)
    q = Normal(q.loc, q.variance)
    z = q.rsample((K,))
    return -bound(model.log_joint(x, z) - q.log_prob(z).sum(-1)).mean()


def analytic_kl(model, x):
    q = model.q(x)
    kl = kl_divergence(q, Normal(0.0, 1.0)).sum(-1)
    return -bound(model.log_likelihood(x, q.rsample((K,))) - kl).mean()


def last_batch_only(model, x):
    return iwae(model, x.split(3)[-1])


def uphill(model, x):
    return -iwae(model, x)
