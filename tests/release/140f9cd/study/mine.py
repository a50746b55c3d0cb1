"""A user's model in PyTorch."""

from torch import nn
from torch.distributions import Normal


class Model(nn.Module):
    def __init__(self, features, latent=2, scale=1.0):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(features, latent), nn.Linear(latent, features)
        self.scale = scale

    def q(self, x):
        return Normal(self.encoder(x), self.scale)

    def log_joint(self, x, z):
        return Normal(self.decoder(z), 1.0).log_prob(x).sum(1) - z.square().sum(1) / 2

    def theta(self):
        return self.decoder.parameters()

    def phi(self):
        return self.encoder
