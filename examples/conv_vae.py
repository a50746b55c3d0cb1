"""A convolutional VAE for square binary images, such as the 8×8 digits or MNIST."""

import math

from torch import nn
from torch.distributions import Bernoulli, Normal


class ConvVae(nn.Module):
    def __init__(self, features: int, latent: int = 8, channels: int = 8):
        super().__init__()
        side = math.isqrt(features)
        small = (channels, side // 2, side // 2)
        self.encoder = nn.Sequential(
            nn.Unflatten(1, (1, side, side)),
            nn.Conv2d(1, channels, 4, stride=2, padding=1),
            nn.Tanh(),
            nn.Flatten(),
            nn.Linear(math.prod(small), 2 * latent),
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent, math.prod(small)),
            nn.Tanh(),
            nn.Unflatten(1, small),
            nn.ConvTranspose2d(channels, 1, 4, stride=2, padding=1),
            nn.Flatten(),
        )

    def q(self, x):
        loc, log_scale = self.encoder(x).chunk(2, dim=1)
        return Normal(loc, log_scale.exp())

    def p_z(self, x):
        return Normal(0.0, 1.0)

    def p_x(self, x, z):
        return Bernoulli(logits=self.decoder(z))

    def log_joint(self, x, z):
        """snrbench doesn't need this beside the two above. A loss of your own may like it."""
        return self.p_z(x).log_prob(z).sum(1) + self.p_x(x, z).log_prob(x).sum(1)

    def theta(self):
        return self.decoder.parameters()

    def phi(self):
        return self.encoder.parameters()
