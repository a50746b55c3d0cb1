"""`snrbench.loss`, `audit` and the monitor on a TFP model."""

import numpy as np
import own_models
import own_models_tfp
import pytest
import tensorflow as tf
import torch
from helpers import ALL, assert_close
from tensorflow_probability import bijectors as tfb
from tensorflow_probability import distributions as tfd

import snrbench
from snrbench import UserError

X = np.random.default_rng(0).normal(size=(4, 3))
NAMES = ("mu", "A", "b")


def gradient(loss, model, *batch):
    with tf.GradientTape() as tape:
        value = loss(model, *batch)
    slopes = tape.gradient(value, [getattr(model, name) for name in NAMES])
    return tf.concat([[value], *(tf.reshape(one, [-1]) for one in slopes)], 0)


@pytest.mark.parametrize(
    ("kind", "estimators"), [("Linear", ALL), ("Walled", ["dreg", "piwae", "u_dreg", "nvil"])]
)
def test_value_and_gradient_are_pytorchs_on_the_same_noise(monkeypatch, kind, estimators):
    torch.manual_seed(3)
    first, second = (
        getattr(own_models, kind)().double(),
        getattr(own_models_tfp, kind)(dtype=tf.float64),
    )
    for name in NAMES:
        getattr(second, name).assign(getattr(first, name).detach().numpy())
    torch.manual_seed(0)
    eps = torch.randn(1, 4, 6, 3, dtype=torch.float64).numpy()
    monkeypatch.setattr(tf.random, "normal", lambda *_, **__: tf.constant(eps))
    for estimator in estimators:
        torch.manual_seed(0)
        value = snrbench.loss(first, X, estimator, 2, 3)
        slopes = torch.autograd.grad(value, [getattr(first, name) for name in NAMES])
        expected = torch.cat([one.detach().flatten() for one in (value, *slopes)]).numpy()
        found = gradient(snrbench.loss, second, X, estimator, 2, 3).numpy()
        assert found[0] == pytest.approx(expected[0], 1e-7)  # it may be infinite
        assert_close(found[1:], expected[1:], 1e-7)


def keras_vae():
    import keras

    class Vae:
        def __init__(self):
            self.encoder, self.decoder = keras.layers.Dense(2), keras.layers.Dense(3)
            self.dropout = keras.layers.Dropout(0.1)

        def q(self, x):
            return tfd.Normal(self.encoder(self.dropout(x, training=True)), 0.5)

        def log_joint(self, x, z):
            prior = tf.reduce_sum(tfd.Normal(0.0, 1.0).log_prob(z), 1)
            return prior + tf.reduce_sum(tfd.Normal(self.decoder(z), 1.0).log_prob(x), 1)

    keras.backend.set_floatx("float32")
    keras.mixed_precision.set_global_policy("float32")
    keras.utils.set_random_seed(0)
    return Vae(), keras.optimizers.SGD(0.05)


@pytest.mark.slow
def test_keras_trains_in_a_graph_and_a_monitor_changes_nothing():
    def run(watched):
        model, optimiser = keras_vae()
        monitor = snrbench.Monitor(model, every=20, replicates=20)

        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def step(x):
            with tf.GradientTape() as tape:
                value = snrbench.loss(model, x)
            own = [*model.encoder.trainable_variables, *model.decoder.trainable_variables]
            optimiser.apply_gradients(zip(tape.gradient(value, own), own, strict=True))
            return value

        values = []
        for _ in range(40):
            values.append(float(step(X + 2)))
            if watched:
                monitor.step(X + 2)
        return [*values, float(tf.random.normal(()))]

    values = run(False)
    assert values[-2] < values[0] - 2
    assert run(True) == values


@pytest.mark.slow
def test_the_audit_finds_that_tfps_doubly_reparameterised_loss_is_wrong_for_theta():
    import tensorflow_probability as tfp

    tf.random.set_seed(0)
    model = own_models_tfp.Linear()

    @tf.function(autograph=False)
    def doubly(model, x):
        q = model.q(x)
        held = tfp.distributions.Normal(tf.stop_gradient(q.loc), q.scale)
        losses = tfp.vi.monte_carlo_variational_loss(
            lambda z: tf.stack([model.log_joint(x, one) for one in tf.unstack(z)]),
            tfp.distributions.Independent(q, 1),
            importance_sample_size=4,
            gradient_estimator=tfp.vi.GradientEstimators.DOUBLY_REPARAMETERIZED,
            stopped_surrogate_posterior=tfp.distributions.Independent(held, 1),
        )
        return tf.reduce_mean(losses)

    found = snrbench.audit(model, X, doubly, K=4, replicates=1000)
    assert found.verdict.sel(part="theta") == "biased"
    assert found.verdict.sel(part="phi") != "biased"


@pytest.mark.parametrize(
    ("power", "weight", "said"),
    [(1, 1, "It is right"), (1, 0.25, "KL weight of 0.25"), (2, 1, "with q's variance")],
)
def test_the_audit_names_a_loss_from_its_own_noise(power, weight, said):
    def loss(model, x):
        q, prior = model.q(x), tfd.Normal(0.0, 1.0)  # the prior, while mu is zero
        z = q.loc + q.scale**power * tf.random.normal(q.batch_shape)
        likelihood = model.log_joint(x, z) - tf.reduce_sum(prior.log_prob(z), -1)
        return weight * tf.reduce_sum(tfd.kl_divergence(q, prior)) - tf.reduce_sum(likelihood)

    assert said in str(snrbench.audit(own_models_tfp.Linear(), X, loss, replicates=200))


class Swappable(own_models_tfp.Linear):
    def q(self, x):
        return self.make(self.loc(x))


def with_q(make):
    (model := Swappable(dtype=tf.float64)).make = make
    return model


@pytest.mark.slow
def test_the_kind_of_q_is_read_in_each_call_and_its_conditions_hold():
    class Stretch(tfb.Bijector):
        def __init__(self):
            super().__init__(forward_min_event_ndims=0, name="stretch")

        def _forward(self, u):
            return 2 * u

        def _forward_log_det_jacobian(self, u):
            return tf.zeros_like(u) - np.log(2)

    model = with_q(lambda loc: tfd.TransformedDistribution(tfd.Normal(loc, 1), tfb.Tanh()))
    assert np.isfinite(gradient(snrbench.loss, model, X)).all()
    refused = {
        "discrete latents": lambda loc: tfd.Bernoulli(loc, dtype=tf.float64),
        "moves the edge": lambda loc: tfd.Uniform(loc, loc + 1),
        "transform Stretch": lambda loc: tfd.TransformedDistribution(tfd.Normal(loc, 1), Stretch()),
    }
    for message, model.make in refused.items():
        with pytest.raises(UserError, match=message):
            snrbench.loss(model, X)


@pytest.mark.slow
def test_a_row_with_no_density_makes_the_loss_infinite_and_text_passes():
    class Excluding(own_models_tfp.Linear):
        def q(self, batch):
            return super().q(batch["x"])

        def log_joint(self, batch, z):
            allowed = tf.cast(batch["name"] != "out", z.dtype)
            return super().log_joint(batch["x"], z) + tf.math.log(allowed)

    model = Excluding(dtype=tf.float64)
    for names in (["in"] * 4, ["in", "out"] * 2, ["out"] * 4):
        for estimator in ("dreg", "jvi", "piwae"):
            found = gradient(snrbench.loss, model, {"x": X, "name": names}, estimator, 2, 3).numpy()
            assert (found[0] == np.inf) == ("out" in names) and np.isfinite(found[1:]).all()
