"""The TFP backend against `tfp.vi` under `tf.function`, on Burda's VAE with `iwae`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.problems import BATCH, BURDA, RATE, burda, checked_noise, measuring, training
from benchmarks.race import Work, duration, gigabytes, race, ratio, table
from snrbench.backends import load_backend
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import ADAM_EPSILON


def _gradients(device: str, K: int) -> tuple[Callable[..., list[Any]], dict[str, Any]]:
    """A function that gives the gradients of the summed loss, on eps [K, n, L] or its own noise."""
    backend, problem = load_backend("tfp", device, "float32"), burda()
    import tensorflow as tf
    import tensorflow_probability as tfp

    tfd, x = tfp.distributions, backend.tensor(problem.x)
    weights = {k: tf.Variable(backend.tensor(value)) for k, value in problem.parameters.items()}

    def dense(name: str, inputs: tf.Tensor) -> tf.Tensor:
        return (
            tf.matmul(inputs, weights[f"{name}.weight"], transpose_b=True) + weights[f"{name}.bias"]
        )

    def hidden(network: str, inputs: tf.Tensor) -> tf.Tensor:
        return tf.tanh(dense(f"{network}.1", tf.tanh(dense(f"{network}.0", inputs))))

    def log_joint(z: tf.Tensor) -> tf.Tensor:
        logits = dense("decoder.logits", hidden("decoder", tf.reshape(z, [-1, BURDA.latent])))
        likelihood = tfd.Bernoulli(tf.reshape(logits, [K, BATCH, -1])).log_prob(x)
        return tf.reduce_sum(likelihood, -1) + tf.reduce_sum(tfd.Normal(0.0, 1).log_prob(z), -1)

    def gradients(eps: tf.Tensor | None = None) -> list[tf.Tensor]:
        class Given(tfd.Normal):
            def _sample_n(self, n: int, seed: None = None) -> tf.Tensor:
                return self.loc + self.scale * eps

        with tf.GradientTape() as tape:
            h = hidden("encoder", x)
            q = (tfd.Normal if eps is None else Given)(
                dense("encoder.loc", h), tf.exp(dense("encoder.log_scale", h))
            )
            loss = tfp.vi.monte_carlo_variational_loss(
                log_joint,
                tfd.Independent(q, 1),
                importance_sample_size=K,
                gradient_estimator=tfp.vi.GradientEstimators.REPARAMETERIZATION,
            )
        return tape.gradient(loss, list(weights.values()))

    return gradients, weights


def vi_steps(device: str, K: int, steps: int) -> Work:
    gradients, weights = _gradients(device, K)
    import tensorflow as tf
    from tf_keras.optimizers.legacy import Adam

    adam = Adam(RATE, epsilon=ADAM_EPSILON)

    def update(eps: tf.Tensor | None = None) -> tf.Tensor:
        adam.apply_gradients(zip(gradients(eps), weights.values(), strict=True))
        return adam.iterations.read_value()

    update(tf.constant(checked_noise(K)))
    result = np.concatenate([-adam.get_slot(weights[k], "m").numpy().ravel() for k in BURDA.shapes])
    step = tf.function(update, autograph=False)
    return Work(lambda: [step() for _ in range(steps)][-1].numpy(), steps, result)


def vi_replicates(device: str, K: int, R: int) -> Work:
    (gradients, weights), kept = _gradients(device, K), burda().kept
    import tensorflow as tf

    def one(eps: tf.Tensor | None = None) -> tf.Tensor:
        found = dict(zip(weights, gradients(eps), strict=True))
        parts = [tf.gather(tf.reshape(found[k], [-1]), index) for k, index in kept.items()]
        return tf.cast(tf.concat(parts, 0), tf.float64) / -BATCH

    @tf.function(autograph=False)
    def add(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        values = one()
        return first + values, second + values**2

    def run() -> None:
        sums = (tf.zeros(sum(map(len, kept.values())), tf.float64),) * 2
        for _ in range(R):
            sums = add(*sums)
        sums[0].numpy()

    noise = Noise(load_backend("tfp", device, "float32"), 0, shared=True)
    checked = tf.transpose(noise.read(0, (2, BATCH, K, BURDA.latent)), [0, 2, 1, 3])
    return Work(run, R, np.stack([one(eps) for eps in checked])[:, None])


def replicates(device: str, K: int, R: int) -> Work:
    return measuring(load_backend("tfp", device, "float32"), burda(), ["iwae"], K, R)


def tables(device: str) -> list[str]:
    steps, rows = partial(training, "tfp", device, "iwae", 1), []
    cases = {
        "a step, K = 1": (vi_steps, steps, 1, 60),
        "a step, K = 64": (vi_steps, steps, 64, 10),
        "a replicate, K = 8": (vi_replicates, partial(replicates, device), 8, 40),
    }
    for title, (theirs, ours, *sizes) in cases.items():
        contenders = {"tfp.vi": partial(theirs, device, *sizes), "snrbench": partial(ours, *sizes)}
        slow, fast = race(contenders).values()
        times = [duration(one.seconds) for one in (slow, fast)]
        rows.append([title, *times, ratio(slow, fast), f"{gigabytes(slow)}, {gigabytes(fast)}"])
    return [table(["work", "`tfp.vi`", "snrbench", "gain", "peak memory"], rows)]
