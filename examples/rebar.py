"""An estimator that learns: a REBAR-style control variate (Tucker et al. 2017) for L_K.

It suits a model with one layer of Bernoulli latents, whose log_joint takes a relaxed z.
"""

import math

import torch
from torch.nn.functional import logsigmoid

import snrbench


@snrbench.estimator(surrogate=True)
class Rebar(torch.nn.Module):
    fit_steps = 300

    def __init__(self, temperature=0.5):
        super().__init__()
        self.temperature = temperature
        self.scale = torch.nn.Parameter(torch.tensor(0.5))

    def terms(self, draw):
        """q's logits, and as [N, M] the bound, its score term and a control of mean gradient 0."""
        if not isinstance(q := draw.q(), torch.distributions.Bernoulli):
            raise ValueError("q must be one Bernoulli layer")
        logits, p = q.logits, q.logits.sigmoid()
        u = torch.special.ndtr(draw.noise).permute(1, 2, 0, 3)  # [M, K, N, units]
        on = u < p
        # Given z, the place of u on its side of p is uniform. Holding that place fixed gives the
        # same u, with the gradient of a sample that is conditioned on z.
        place = (torch.where(on, u, 1 - u) / torch.where(on, p, 1 - p)).detach()
        conditioned = torch.where(on, place * p, 1 - place * (1 - p))

        def log_q(z, logits):
            return (z * logsigmoid(logits) + (1 - z) * logsigmoid(-logits)).sum(-1)

        def bound(z, logits):
            log_w = draw.log_joint(z) - log_q(z, logits)
            return (log_w.logsumexp(1) - math.log(log_w.shape[1])).T

        def relaxed(u):
            z = ((logits - u.logit(1e-6)) / self.temperature).sigmoid()
            return bound(z, logits.detach())

        z = on.to(u.dtype)
        score, hard, soft = log_q(z, logits).sum(1).T, bound(z, logits), relaxed(conditioned)
        return logits, hard, hard.detach() * score, relaxed(u) - soft - soft.detach() * score

    def forward(self, draw):
        _, bound, scored, control = self.terms(draw)
        return bound, bound + scored + self.scale * control

    def loss(self, draw):
        """The square of the gradient at the logits. The scale moves only its variance."""
        logits, bound, scored, control = self.terms(draw)
        plain, added = (
            torch.autograd.grad(term.sum(), logits, retain_graph=True)[0]
            for term in (bound + scored, control)
        )
        return (plain + self.scale * added).square().mean()
