"""A posterior over global latents, with no data file and no θ.

The coaching effects and their standard errors are Rubin's (1981).
"""

import torch
from torch import nn
from torch.distributions import HalfCauchy, LogNormal, Normal


class EightSchools(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("effects", torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12]))
        self.register_buffer("errors", torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18]))
        self.loc, self.log_scale = nn.Parameter(torch.zeros(10)), nn.Parameter(torch.zeros(10))

    def q(self):
        """Of the mean effect, the schools' spread, and each school's offset in units of that."""
        loc, scale = self.loc, self.log_scale.exp()
        return Normal(loc[0], scale[0]), LogNormal(loc[1], scale[1]), Normal(loc[2:], scale[2:])

    def log_joint(self, z):
        mean, spread, offsets = z
        prior = Normal(0.0, 5.0).log_prob(mean) + HalfCauchy(5.0).log_prob(spread)
        schools = Normal(mean[:, None] + spread[:, None] * offsets, self.errors)
        each = Normal(0.0, 1.0).log_prob(offsets) + schools.log_prob(self.effects)
        return prior + each.sum(1)
