"""A user's estimators, in each form that the release took."""

import torch

import snrbench


def blend(log_w, share=0.5):
    v = log_w.softmax(-1)
    return v, (1 - share) * v + share * v**2, -(1 - share) * v


@snrbench.estimator(twin="dreg")
def named_twin(log_w):
    v = log_w.softmax(-1)
    return v, 0, -torch.log1p(-v) - v


@snrbench.estimator(twin=lambda log_w: blend(log_w, 1))
def own_twin(log_w):
    return blend(log_w, 0)


@snrbench.estimator(surrogate=True)
def mirrored(draw):
    log_w = draw.log_weights(-draw.noise)
    v = log_w.total.softmax(-1).detach()
    return log_w.total.logsumexp(-1), (v * (log_w.path + log_w.log_q)).sum(-1)


@snrbench.estimator(surrogate=True)
def by_hand(draw):
    q = draw.q()
    z = q.loc + q.scale * draw.noise.permute(1, 2, 0, 3)
    log_w = draw.log_joint(z) - q.log_prob(z).sum(-1)
    return log_w.logsumexp(1).T.reshape(len(draw.x), -1)
