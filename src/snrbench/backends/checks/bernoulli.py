"""Seeing by trial whether a user's likelihood is Bernoulli, however it is written.

A Bernoulli's probabilities of all binary images sum to one. So at a fixed z, p(x, z) sums over
those images to p(z), whatever the decoder's parameters are. The sum of a Gaussian, a Poisson or a
continuous Bernoulli moves with them. If the pixels are independent, the sum follows from the blank
image and each image with one pixel on. Where they aren't, the likelihood is not recognised.
"""

from typing import NamedTuple

import numpy as np

from snrbench.backends.checks.inspector import Inspector
from snrbench.backends.checks.traits import differ
from snrbench.core.models import Array, Parameters
from snrbench.core.streams import stream
from snrbench.plugins.data import seed_globals

_SHIFTS = (1, 0.5, 2, 0.25, 4, 0.1, 10, 0.03, 0.01)  # how far a parameter is moved, in turn
_CONFIRMATIONS = 3  # the pixels' changes may cancel by chance, but not this often
_MOVED = 0.05  # a smaller change, in nats a pixel, may be lost in rounding
_TOLERANCE = 2e-3  # of the sum's change, as a share of what it would be with no normaliser


class _Pixels(NamedTuple):
    """The likelihood at one z, as if its pixels were independent."""

    logits: Array
    middle: float  # the mean of log p(x, z) over all binary images

    @property
    def normalisers(self) -> Array:
        """With `middle`, these add up to the log of p(x, z) summed over all binary images."""
        return np.logaddexp(self.logits / 2, -self.logits / 2)


class _Probe:
    def __init__(self, inspector: Inspector):
        layout, x = inspector.layout, inspector.x
        pairs = zip(layout.fields, layout.columns, strict=True)
        columns = np.r_[tuple(place for field, place in pairs if field.pixels)]
        self.images = np.repeat(x[:1], 1 + len(columns), 0)
        self.images[:, columns] = np.eye(len(self.images), len(columns), -1)
        self.inspector, self.z = inspector, inspector.sample(x)
        first, again = (inspector.densities(x, self.z)[1] for _ in range(2))
        self.random = differ(first, again, 1e-6)

    def pixels(self, parameters: Parameters) -> _Pixels | None:
        """None if the model has no finite density with those parameters."""
        try:
            log_p = self._log_p(parameters).astype(np.float64)
        except Exception:  # a user's model may refuse the values that it is given
            return None
        if not np.isfinite(log_p).all():
            return None
        logits = log_p[1:] - log_p[0]
        return _Pixels(logits, log_p[0] + logits.sum() / 2)

    def _log_p(self, parameters: Parameters) -> Array:
        densities, others, found = self.inspector.densities, self.inspector.x[1:], []
        if not self.random:
            z = [latent[[0] * len(self.images)] for latent in self.z]
            return densities(self.images, z, parameters)[1]
        # Dropout gives each row a mask of its own, so every image takes the first row in turn.
        for image in self.images:
            seed_globals(0)  # with a `seed` of its own, each call would trace a TensorFlow graph
            found.append(densities(np.vstack([image, others]), self.z, parameters)[1][0])
        return np.array(found)

    def moved_by(self, name: str, value: Array, start: _Pixels) -> tuple[Array, bool]:
        """Which pixels that parameter is seen to move, and whether the sum then stays."""
        moved, confirmed = np.zeros(len(start.logits), bool), 0
        for shift in _SHIFTS:
            step = shift * stream(0, "likelihood", name, str(shift)).standard_normal(value.shape)
            if (found := self.pixels({name: value + step})) is None:
                continue
            own = abs(found.logits - start.logits) > _MOVED
            changes = found.normalisers - start.normalisers
            if own.any() and abs(changes[own]).mean() > _MOVED:
                moved |= own
                drift = found.middle - start.middle + changes.sum()
                if abs(drift) > _TOLERANCE * abs(changes).sum():
                    break
                if (confirmed := confirmed + 1) == _CONFIRMATIONS:
                    break
        return moved, confirmed == _CONFIRMATIONS


def is_bernoulli(inspector: Inspector) -> bool:
    """Whether the likelihood of the pixels is seen to be Bernoulli.

    Each pixel that any parameter moves must be moved by one that leaves the sum alone. Not every
    parameter need do so, since the prior may share some. This may seed the global generators, so
    it is for jobs and commands only.
    """
    probe = _Probe(inspector := inspector.evaluated())
    if (start := probe.pixels({})) is None:
        return False
    _, reached = inspector.gradients(inspector.x)
    trained = {name: value for name, value in inspector.parameters().items() if name in reached}
    moved, seen = np.zeros((2, len(start.logits)), bool)
    for values in (trained, inspector.constants()):  # a frozen decoder's parameters are constants
        for name in reversed(values):  # the last layer tends to settle it
            own, stays = probe.moved_by(name, values[name], start)
            moved |= own
            seen |= own & stays
            if seen.all():
                return True
        if moved.any():
            return bool(seen[moved].all())
    return False
