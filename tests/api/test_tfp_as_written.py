"""TFP models as people have them, against PyTorch on the same noise or against a plain loop."""

import math
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import test_models_as_written as torch_models
import torch
from helpers import (
    Checkpoint,
    Data,
    Evaluator,
    Recipe,
    assert_close,
    assert_same_in_blocks,
    checkpoint_dataset,
    gradients,
    shared_noise,
    slow_but,
    to_checkpoint,
    train,
)
from plain_loop import R, assert_agrees, measured
from tensorflow_probability import bijectors as tfb
from tensorflow_probability import distributions as tfd
from tensorflow_probability import util
from test_models_as_written import FIELDS, K, X, problem_of

from snrbench import UserError
from snrbench.backends.tfp.models.latents import LatentSampler
from snrbench.backends.tfp.models.variables import find_variables

x = tf.constant(X.numpy())


class Base(tf.Module):
    """A PyTorch model's counterpart, with its values under its names."""

    def __init__(self, original):
        self.w = {k: tf.Variable(v.detach().numpy()) for k, v in original.named_parameters()}

    def network(self, name, h):
        h = tf.tanh(h @ tf.transpose(self.w[f"{name}.0.weight"]) + self.w[f"{name}.0.bias"])
        return h @ tf.transpose(self.w[f"{name}.2.weight"]) + self.w[f"{name}.2.bias"]

    def q(self, x):
        loc, log_scale = tf.split(self.network("encoder", x), 2, -1)
        return tfd.Independent(tfd.Normal(loc, tf.exp(log_scale)), 1)

    def log_prior(self, z):
        return tf.reduce_sum(tfd.Normal(0.0, 1.0).log_prob(z), -1)

    def log_joint(self, x, z):
        likelihood = tfd.Normal(self.network("decoder", z), 1.0)
        return self.log_prior(z) + tf.reduce_sum(likelihood.log_prob(x), -1)


class Vamp(Base):
    def log_prior(self, z):
        return tf.reduce_logsumexp(self.q(tf.eye(4)).log_prob(z[:, None]), 1) - math.log(4)


class Labelled(Base):
    def q(self, batch):
        image, label, seen, serial = batch
        assert (label.dtype, seen.dtype) == (tf.int64, tf.bool)
        flat = tf.reshape(tf.where(tf.math.is_nan(image), 0.0, image), [-1, 4])
        odd = tf.cast(serial % 2, tf.float32)[:, None]
        return super().q(flat + tf.gather(self.w["labels.weight"], label) * odd)

    def log_joint(self, batch, z):
        flat = tf.reshape(batch[0], [-1, 4])
        seen = batch[2] & ~tf.math.is_nan(flat)
        each = tfd.Normal(self.network("decoder", z), 1.0).log_prob(tf.where(seen, flat, 0.0))
        return self.log_prior(z) + tf.reduce_sum(tf.where(seen, each, 0.0), 1)


class Squashed(Base):
    def q(self, x):
        normal = tfd.Normal(self.network("encoder", x)[:, :2] + [9.0, 0.0], 1.0)
        return tfd.TransformedDistribution(normal, tfb.Tanh())


class Global(Base):
    def q(self):
        return tfd.Normal(self.w["loc"], tf.exp(self.w["log_scale"]))

    def log_joint(self, z):
        return -(tf.reduce_sum(z**2, 1) + tf.reduce_sum((z[:, None] - x[:2]) ** 2, [1, 2]) / 4) / 2


class Coupled(Base):
    """A RealNVP on a standard normal that has no rows."""

    def q(self, x):
        flow = tfb.RealNVP(1, shift_and_log_scale_fn=lambda first, _: (tf.sin(first), None))
        placed = tfb.Shift(self.network("encoder", x)[:, :2])(tfd.Sample(tfd.Normal(0.0, 1.0), [2]))
        return tfd.TransformedDistribution(placed, flow)


class Coupling(torch.distributions.Transform):
    domain = codomain = torch.distributions.constraints.real_vector
    bijective = True

    def _call(self, u):
        return torch.stack([u[..., 0], u[..., 1] + u[..., 0].sin()], -1)

    def log_abs_det_jacobian(self, u, z):
        return torch.zeros_like(u[..., 0])


class TorchCoupled(torch_models.Base):
    def q(self, x):
        td = torch.distributions
        normal = td.Independent(td.Normal(self.encoder(x)[:, :2], 1.0), 1)
        return td.TransformedDistribution(normal, Coupling())


PAIRS = {
    Coupled: (TorchCoupled, X),
    Vamp: (torch_models.Vamp, X),
    Labelled: (lambda: torch_models.Labelled(tuple), FIELDS),
    Squashed: (torch_models.Squashed, X),
    Global: (torch_models.Global, None),
}


@pytest.mark.parametrize("kind", slow_but(PAIRS, Vamp))
def test_the_backends_agree_on_the_same_noise(torch32, tfp32, kind):
    torch.manual_seed(0)
    (make, batch), labels = PAIRS[kind], ["iwae", "piwae", "dreg", "rws"]
    first = problem_of(torch32, original := make(), batch)
    second = problem_of(tfp32, kind(original), batch)
    assert list(first.roles) == list(second.roles)
    expected = gradients(torch32, first, labels, 2, K, 2)
    with tfp32.uncompiled():
        for label, values in gradients(tfp32, second, labels, 2, K, 2).items():
            assert_close(values, expected[label], 1e-4)


def loop(objective, variables):
    @tf.function(autograph=False)
    def one():
        with tf.GradientTape() as tape:
            value = objective()
        return tape.gradient(value, variables)

    tf.random.set_seed(1)
    rows = [one() for _ in range(R)]
    return {name: np.stack([np.ravel(row[name]) for row in rows]) for name in variables}


def iwae(model):
    q = model.q(x)
    z = q.sample(K)
    log_w = tf.stack([model.log_joint(x, one) for one in tf.unstack(z)]) - q.log_prob(z)
    return tf.reduce_mean(tf.reduce_logsumexp(log_w, 0))


@pytest.mark.slow
def test_a_flow_needs_no_inverse(torch32, tfp32):
    class Flowing(Base):
        def q(self, x):
            along = tf.convert_to_tensor(self.w["gain"])
            across = along[::-1] ** 2

            def tanh(u):
                return tf.tanh(tf.reduce_sum(u * across, -1))

            flow = tfb.Inline(
                forward_fn=lambda u: u + along * tanh(u)[..., None],
                forward_log_det_jacobian_fn=lambda u: tf.math.log1p(
                    tf.reduce_sum(along * across) * (1 - tanh(u) ** 2)
                ),
                forward_min_event_ndims=1,
            )
            return tfd.TransformedDistribution(super().q(x), flow)

    torch.manual_seed(0)
    original = torch_models.Flowing(torch_models.Planar)
    model = Flowing(original)
    snr = measured(model, x, ["iwae", "dreg"])
    assert_agrees(snr, "iwae", loop(lambda: iwae(model), {f"w.{k}": v for k, v in model.w.items()}))
    expected = measured(original, X, "dreg", seed=1)
    order = [
        np.flatnonzero(expected.parameter == name[2:])
        for name in dict.fromkeys(snr.parameter.values)
    ]
    expected, found = (
        expected.isel(coordinate=np.concatenate(order)).squeeze(),
        snr.sel(estimator="dreg").squeeze(),
    )
    error = expected.grad_std.values * math.sqrt(2 / R)
    assert (abs(found.grad_mean.values - expected.grad_mean.values) < 4.5 * error).all()


class Layers(tf.Module):
    def __init__(self):
        layers, self.training = tf.keras.layers, True
        tf.keras.utils.set_random_seed(0)
        self.encoder = tf.keras.Sequential([layers.Dense(4), layers.Dropout(0.4), layers.Dense(2)])
        self.decoder = tf.keras.Sequential([layers.Dense(4), layers.BatchNormalization()])
        self.scale = util.TransformedVariable(0.8, tfb.Softplus())

    def q(self, x):
        return tfd.Independent(tfd.Normal(self.encoder(x, training=self.training), self.scale), 1)

    def log_joint(self, x, z):
        mean = self.decoder(z, training=self.training)
        return -(tf.reduce_sum(z**2, 1) + tf.reduce_sum((x - mean) ** 2, 1)) / 2


@pytest.mark.slow
def test_keras_dropout_and_batch_norm(tfp32):
    model = Layers()
    snr = measured(model, x, ["iwae", "dreg"])
    assert "the other points' samples" in snr.declined.sel(estimator="dreg").item()
    assert "scale" in snr.parameter
    assert not model.decoder.layers[1].moving_mean.numpy().any()
    problem = problem_of(tfp32, model)
    variables = {name: one for name, one, trains in find_variables(model) if trains}
    assert_agrees(snr, "iwae", loop(lambda: iwae(model), variables))

    data, recipe = (
        Data(X.numpy(), X.numpy()[:0], False),
        Recipe("iwae", 1, K, 0.01, "constant", 5, 0),
    )
    start = Checkpoint.start(problem.parameters)
    first, whole = (train(tfp32, problem.model, data, recipe, start, n) for n in (1, 3))
    stored = checkpoint_dataset(replace(first, iwae_64_curve=(0,)))
    resumed = train(tfp32, problem.model, data, recipe, to_checkpoint(stored), 3).state.parameters
    np.testing.assert_equal(resumed, whole.state.parameters)
    assert resumed["decoder.1.moving_mean"].any()
    means = Evaluator(tfp32, problem.model, 0).posterior_means(resumed, data.train)
    assert_close(means[0], model.encoder(x, training=False).numpy(), 1e-6)


@pytest.mark.slow
def test_pieces_keep_a_batchs_statistics(tfp32, eager):
    class Normalised(Base):
        training = True

        def log_joint(self, x, z):
            return super().log_joint(x, z - tf.reduce_mean(z, 0) if self.training else z)

    problem, labels = problem_of(tfp32, Normalised(torch_models.Base())), ["piwae", "stl"]
    assert_same_in_blocks(tfp32, problem, labels, 2, K, samples=17, tolerance=1e-5)


class Hiding(Base):
    def __init__(self):
        super().__init__(torch_models.Base())
        self.scale = util.TransformedVariable(0.8, tfb.Softplus())
        self.prior = tfd.Normal(tf.Variable([1.0, 2.0]), 1.0)
        self._shift = tfb.Shift(tf.Variable([0.5, -0.5]))

    def log_prior(self, z):
        return tf.reduce_sum(self.prior.log_prob(self._shift(z) * self.scale), -1)


@pytest.mark.slow
def test_variables_inside_tfps_own_objects_get_the_tapes_gradient(tfp32):
    problem = problem_of(tfp32, model := Hiding())
    own = {name: one for name, one, _ in find_variables(model) if not name.startswith("w.")}
    assert len(own) == 3 and {problem.model.role(name) for name in own} == {"theta"}
    eps = shared_noise(tfp32).read(0, (5, K, 2))
    with tf.GradientTape() as tape:
        q = model.q(x)
        each = [q.mean() + q.stddev() * one for one in tf.unstack(eps, axis=1)]
        log_w = tf.stack([model.log_joint(x, z) - q.log_prob(z) for z in each])
        value = tf.reduce_mean(tf.reduce_logsumexp(log_w, 0))
    with tfp32.uncompiled():
        (found,) = gradients(tfp32, problem, ["iwae"], 1, K, 1)["iwae"]
    for name, expected in tape.gradient(value, own).items():
        assert_close(found[problem.parts[name]], np.ravel(expected), 1e-4)


def test_a_keras_layer_inside_a_bijector_is_found():
    class Shifting(tf.keras.layers.Dense):
        def call(self, first, units=None):
            return super().call(first), None

    (layer := Shifting(1)).build((None, 1))
    model = tf.Module()
    model.flow = tfb.Invert(tfb.RealNVP(1, shift_and_log_scale_fn=layer))
    assert {name.rpartition(".")[2] for name, *_ in find_variables(model)} == {"kernel", "bias"}


def test_a_variable_that_no_attribute_leads_to_is_refused():
    mean = tf.Variable([1.0, 2.0], name="outside")

    class Closed(Base):
        def log_prior(self, z):
            return super().log_prior(z - mean)

    with pytest.raises(UserError, match="our gradient of outside"):
        measured(Closed(torch_models.Base()), x, "iwae")


def _coupling(first, _):
    return tf.sin(first), tf.tanh(first)


def _autoregressive(y):
    return tf.sin(tf.cumsum(y, -1, exclusive=True)), None


LOC = x[:, :2]
NORMAL = tfd.Independent(tfd.Normal(LOC, 1.0), 1)
COUPLING = tfb.RealNVP(1, shift_and_log_scale_fn=_coupling)
AUTOREGRESSIVE = tfb.MaskedAutoregressiveFlow(_autoregressive)


@pytest.mark.parametrize(
    ("q", "expected"),
    [
        (tfd.TransformedDistribution(NORMAL, COUPLING), lambda e: COUPLING(LOC + e)),
        (tfd.TransformedDistribution(NORMAL, AUTOREGRESSIVE), lambda e: AUTOREGRESSIVE(LOC + e)),
        (tfd.Independent(COUPLING(NORMAL), 0), lambda e: COUPLING(LOC + e)),
        (tfd.Sample(tfd.Normal(LOC[:, 0], 2.0), [2]), lambda e: LOC[:, :1] + 2 * e),
        (tfd.Sample(NORMAL, [3]), lambda e: LOC[:, None] + e),
        (tfb.Shift(LOC)(tfd.Sample(tfd.Normal(0.0, 1.0), [2])), lambda e: LOC + e),
        (tfd.BatchBroadcast(tfd.MultivariateNormalDiag([1.0, 2.0]), [5]), lambda e: e + [1, 2]),  # noqa: RUF005
    ],
)
def test_flows_and_wrappers_take_the_shared_noise(q, expected):
    eps = tf.random.stateless_normal([4, 5, *q.event_shape], [0, 1])
    sampler = LatentSampler(tf.reshape(eps, [4, 5, -1]), [])
    assert_close(sampler.sample(q).numpy(), expected(eps).numpy(), 1e-6)
    assert sampler.used == q.event_shape.num_elements()
