"""The model of mine.py, in TFP."""

import tensorflow as tf
from tensorflow_probability import distributions as tfd


class Linear(tf.Module):
    def __init__(self, inputs, outputs, dtype):
        self.weight = tf.Variable(tf.eye(outputs, inputs, dtype=dtype) / 2)
        self.bias = tf.Variable(tf.zeros(outputs, dtype))

    def __call__(self, x):
        return x @ tf.transpose(self.weight) + self.bias


class Model(tf.Module):
    def __init__(self, features, latent=2, scale=1.0, dtype=tf.float32):
        self.encoder = Linear(features, latent, dtype)
        self.decoder = Linear(latent, features, dtype)
        self.scale = scale

    def q(self, x):
        return tfd.Normal(self.encoder(x), self.scale)

    def log_joint(self, x, z):
        return (
            tf.reduce_sum(tfd.Normal(self.decoder(z), 1).log_prob(x), 1) - tf.norm(z, 2, 1) ** 2 / 2
        )

    def theta(self):
        return self.decoder

    def phi(self):
        return self.encoder
