"""A small VAE, and losses for it as people write them: right ones, and the usual mistakes."""

import math

import numpy as np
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
    """The same loss, with noise that the audit can't see."""

    def other(model, x):
        with torch._C.DisableTorchFunction():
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


def terms(model, x, draw=lambda q: q.rsample()):
    """Each row's reconstruction error, and each latent unit's KL."""
    q = model.q(x)
    return -model.log_likelihood(x, draw(q)), (q.loc**2 + q.scale**2 - 1) / 2 - q.scale.log()


def textbook(model, x, weight=1, **draw):
    error, kl = terms(model, x, **draw)
    return error.sum() + weight * kl.sum()


def kl_averaged(model, x):
    error, kl = terms(model, x)
    return error.mean() + kl.mean()


def drawn_with(noise):
    return lambda model, x: textbook(model, x, draw=lambda q: q.loc + noise(q.scale))


def numpy_noise(model, x, weight=1, random=np.random.default_rng(0)):  # noqa: B008
    noise = torch.tensor(random.normal(size=(len(x), 2)), dtype=x.dtype)
    return textbook(model, x, weight, draw=lambda q: q.loc + q.scale * noise)


def no_path(model, x):
    return textbook(model, x, draw=lambda q: q.sample())


def kl_sign(model, x):
    return textbook(model, x, -1)


def free_bits(model, x):
    error, kl = terms(model, x)
    return error.sum() + kl.clamp(min=0.2).sum()


def weights_over_rows(model, x):
    return -log_weights(model, x)[0].logsumexp(1).mean()


def surrogate(model, x):
    log_w, _ = log_weights(model, x)
    return -(log_w.softmax(0).detach() * log_w).sum(0).mean()


def silent_hook(model, x):
    log_w, z = log_weights(model, x, held=True)
    v = log_w.detach().softmax(0)
    z.flatten(0, 1).register_hook(lambda slope: slope * v.flatten()[:, None])
    return -(v * log_w).sum(0).mean()


def weighted_iwae(model, x, weight=0.25):
    """Its samples lie after the rows, in one flat batch."""
    rows = x.repeat_interleave(K, 0)
    z = (q := model.q(rows)).rsample()
    kl = (q.log_prob(z) - Normal(0.0, 1.0).log_prob(z)).sum(-1)
    return -bound((model.log_likelihood(rows, z) - weight * kl).view(-1, K).T).mean()


SLIPPED = {
    "variance_as_scale": drawn_with(lambda scale: scale**2 * torch.randn_like(scale)),
    "log_variance_as_scale": drawn_with(lambda scale: 2 * scale.log() * torch.randn_like(scale)),
    "root_of_scale": drawn_with(lambda scale: scale.sqrt() * torch.randn_like(scale)),
    "uniform_noise": drawn_with(lambda scale: scale * torch.rand_like(scale)),
    "no_noise": drawn_with(lambda scale: 0),
    "no_path": no_path,
    "weights_attached": weights_attached,
    "batch_inside_log": batch_inside_the_log,
    "weights_over_rows": weights_over_rows,
    "squared_for_theta": squared_weights_for_theta,
    "silent_hook": silent_hook,
    "closed_kl_in_log": analytic_kl,
    "kl_sign": kl_sign,
    "uphill": uphill,
}
