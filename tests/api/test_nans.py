"""An error for a NaN names the method, the operation and the line that first made it."""

import inspect

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from linear import Linear

import snrbench

X = torch.eye(4, dtype=torch.float64)


def assert_named(model, method, operation, x=X):
    lines, first = inspect.getsourcelines(method)
    line = first + next(i for i, text in enumerate(lines) if "# here" in text)
    expected = rf"{operation}, which {method.__name__} calls at test_nans.py, line {line}\b"
    for call in (snrbench.loss, snrbench.evaluate):
        with pytest.raises(snrbench.UserError, match=expected):
            call(model, x)


class Saturated(Linear):
    def p_x(self, x, z):
        probs = (1e4 * z @ self.W.T).sigmoid()
        logs = probs.log()
        ones = x * logs  # here
        return (ones + (1 - x) * (1 - probs).log()).sum(1)


class Rooted(Linear):
    def q(self, x):
        scale = (x @ self.A).relu()
        scale = (0 * scale).sqrt()  # here
        return torch.distributions.Normal(x @ self.A, scale + 1)


def test_in_a_density_and_in_a_gradient():
    assert_named(Saturated(2), Saturated.p_x, "comes from mul")
    assert_named(Rooted(2), Rooted.q, "an ∞ from the derivative of sqrt")


def test_in_a_pyro_program():
    def model(x):
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Normal(pyro.param("mean", x.new_zeros(())), 1))
            loc = (z - 9).log()  # here
            pyro.sample("x", dist.Normal(loc, 1), obs=x[:, 0])

    def guide(x):
        with pyro.plate("rows", len(x)):
            pyro.sample("z", dist.Normal(pyro.param("loc", x.new_zeros(())), 1))

    with pyro.get_param_store().scope():
        assert_named(snrbench.from_pyro(model, guide), model, "comes from log")


def test_in_tensorflow():
    import tensorflow as tf
    from tensorflow_probability import distributions as tfd

    class InDensity(tf.Module):
        def __init__(self):
            self.W, self.A = tf.Variable(np.ones((2, 4))), tf.Variable(np.ones((4, 2)))

        def q(self, x):
            return tfd.Normal(x @ self.A, 1)

        def log_joint(self, x, z):
            logs = tf.math.log(0 * z @ self.W)
            ones = x * logs  # here
            return tf.reduce_sum(ones, 1)

    class InGradient(InDensity):
        def log_joint(self, x, z):
            root = tf.sqrt(0 * z @ self.W)  # here
            return -tf.reduce_sum((x - root) ** 2, 1) - tf.reduce_sum(z**2, 1)

    assert_named(InDensity(), InDensity.log_joint, "(?i:comes from mul)", X.numpy())
    assert_named(InGradient(), InGradient.log_joint, "(?i:the derivative of sqrt)", X.numpy())
