"""A user's models in TFP. own_models.py has the same ones."""

import math

import tensorflow as tf
from tensorflow_probability import distributions as tfd


class Linear(tf.Module):
    def __init__(self, features=3, variance=0.6, dtype=tf.float32):
        self.mu = tf.Variable(tf.zeros(features, dtype))
        self.A = tf.Variable(tf.eye(features, dtype=dtype) / 2)
        self.b = tf.Variable(tf.fill([features], tf.constant(0.2, dtype)))
        self.scale = variance**0.5

    def loc(self, x):
        return x @ tf.transpose(self.A) + self.b

    def q(self, x):
        return tfd.Normal(self.loc(x), self.scale)

    def log_joint(self, x, z):
        return tf.reduce_sum(tfd.Normal(self.mu, 1).log_prob(z) + tfd.Normal(z, 1).log_prob(x), 1)

    def theta(self):
        return [self.mu]

    def phi(self):
        return [self.A, self.b]


class Walled(Linear):
    def log_joint(self, x, z):
        wall = tf.math.log(tf.sqrt(z[:, 0] * tf.exp(self.mu[0])))
        return tf.where(z[:, 0] > 0, super().log_joint(x, z) + wall, tf.cast(-math.inf, x.dtype))


class Layered(Linear):
    def q(self, x):
        below = self.A - tf.linalg.band_part(self.A, 0, -1)
        return (
            tfd.MultivariateNormalTriL(self.loc(x), tf.eye(x.shape[1], dtype=x.dtype) + below),
            tfd.Independent(tfd.LogNormal(self.loc(x) / 4, 0.5), 1),
            lambda first, second: tfd.Laplace(2 * first[:, 0] + self.b[0], tf.exp(self.b[1])),
        )

    def log_joint(self, x, z):
        first, second, third = z
        return super().log_joint(x, first) - tf.reduce_sum(second, 1) - (third - self.mu[1]) ** 2


class Switched(Linear):
    def q(self, x):
        loc = self.loc(x)
        return tfd.Categorical(loc), tfd.Bernoulli(loc, dtype=x.dtype), tfd.Normal(loc, 1)

    def log_joint(self, x, z):
        index, bits, real = z
        return super().log_joint(x, real + bits) + tf.gather(tf.nn.log_softmax(self.mu), index)


class Rates(Linear):
    def q(self, x):
        return tfd.Gamma(3 * tf.exp(self.b), 1 + (x @ tf.transpose(self.A)) ** 2)

    def log_joint(self, x, z):
        return tf.reduce_sum(2 * tf.math.log(z) - z * (1 + tf.exp(self.mu) * x**2), 1)


class Convolutional(tf.Module):
    """From Keras layers, which make their variables on first use."""

    def __init__(self, dropout=False):
        layers = tf.keras.layers
        self.encoder = tf.keras.Sequential(
            [layers.Reshape((2, 3, 1)), layers.Conv2D(2, 2), layers.Flatten(), layers.Dense(2)]
        )
        self.decoder, self.dropout = layers.Dense(6), dropout
        self.theta, self.phi = self.decoder, self.encoder

    def q(self, x):
        return tfd.Normal(self.encoder(x), 1)

    def log_joint(self, x, z):
        logits = self.decoder(tf.nn.dropout(z, 0.5) if self.dropout else z)
        return tf.reduce_sum(tfd.Bernoulli(logits).log_prob(x), 1) - tf.reduce_sum(z**2, 1) / 2
