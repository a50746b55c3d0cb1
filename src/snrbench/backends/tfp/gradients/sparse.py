"""Choosing the samples that a sparse step differentiates, by priority sampling.

A point keeps those of its samples whose size over a uniform number beats the (k + 1)-th largest.
Dividing a kept sample's slopes by its chance of that leaves their mean as it was.
"""

import tensorflow as tf

from snrbench.backends.sparse import ADDED_VARIANCE, counts_to_try
from snrbench.backends.tfp.models.latents import uniforms_from


class Sparsity:
    """Remembers whether the last step's weights were uneven enough for two passes to pay."""

    def __init__(self, samples: int):
        self.samples = samples
        with tf.init_scope():
            self.pays = tf.Variable(False, trainable=False)

    def chosen(self, sizes: tf.Tensor, eps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """From sizes [n, S] and eps [n, S, L]: each sample's factor, and the kept ones [n, k]."""
        count = self._needed(sizes)
        self.pays.assign(count < self.samples)
        priorities = sizes / uniforms_from(eps[..., 0], 1)[..., 0]
        order = tf.argsort(priorities, direction="DESCENDING")
        ordered = tf.pad(tf.gather(priorities, order, batch_dims=1), [[0, 0], [0, 1]])
        beaten = ordered[:, count, None]
        chances = tf.minimum(sizes / beaten, 1)
        return tf.where(priorities > beaten, 1 / chances, tf.zeros_like(sizes)), order[:, :count]

    def _needed(self, sizes: tf.Tensor) -> tf.Tensor:
        """Keeping k adds no more variance than independent chances that add up to k − 1 do."""
        falling = tf.sort(sizes, direction="DESCENDING")
        rests, fewest = tf.cumsum(falling, 1, reverse=True), tf.constant(self.samples)
        for count in reversed(counts_to_try(self.samples)):
            # The size from which the chance is 1, if the j largest have that chance, at the best j.
            sure = tf.reduce_min(rests[:, : count - 1] / tf.range(count - 1, 0, -1, sizes.dtype), 1)
            added = tf.reduce_sum(sizes * tf.nn.relu(sure[:, None] - sizes))
            fewest = tf.where(added <= ADDED_VARIANCE * tf.reduce_sum(sizes**2), count, fewest)
        return fewest
