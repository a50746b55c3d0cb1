"""A checkpoint's proof that it still fits its model: some log weights, on fixed points and noise.

A user's model can change with no edit that a digest sees, as through an environment variable. Its
stored parameters would then run through another network.
"""

from contextlib import suppress

import numpy as np

from snrbench.backends.protocol import Backend
from snrbench.core.models import Array, Model, Parameters, diverged
from snrbench.core.streams import stream
from snrbench.data import Data
from snrbench.training.checkpoints import Checkpoint

# Stored proofs depend on these two numbers, and on the streams' names.
_POINTS, _WEIGHTS = 8, 32
_ABSOLUTE, _RELATIVE = 1e-3, 1e-4  # the change in a log weight that always counts as rounding
_NUDGE, _REPEATS, _MARGIN = 1e-6, 16, 3


class Prover:
    """It runs the model in evaluation mode, on NumPy's noise, which is the same on every device."""

    def __init__(self, backend: Backend, model: Model, data: Data):
        self.backend, self._model, self._data = backend, model.scored, data

    def prove(self, parameters: Parameters) -> tuple[float, ...]:
        """Empty for a built-in model, which only a revision changes, and for a diverged run."""
        if self._model.users_code and not diverged(parameters):
            # A model may refuse parameters that are about to diverge. They must still be saved.
            with suppress(Exception):
                return tuple(self._log_weights(parameters).tolist())
        return ()

    def misfit(self, checkpoint: Checkpoint) -> str:
        """How the model differs from the one that was trained, or "" if nothing shows that."""
        if not checkpoint.proof:
            return ""
        parameters, stored = checkpoint.state.parameters, np.array(checkpoint.proof)
        shapes = {name: value.shape for name, value in checkpoint.state.first_moment.items()}
        if differing := sorted(shapes.items() ^ self._model.shapes.items()):
            return f"its parameter {differing[0][0]} is new, gone or of another shape"
        now = self._log_weights(parameters)
        gap = _gap(stored, now)
        allowed = _ABSOLUTE + _RELATIVE * _gap(np.where(np.isfinite(stored), stored, 0), 0)
        if gap <= allowed:
            return ""
        # A model may magnify rounding, or draw numbers of its own, which differ on another device.
        # Nudging its inputs by as much as rounding does shows the size of both effects.
        spread = max(_gap(self._log_weights(parameters, i + 1), now) for i in range(_REPEATS))
        if gap <= allowed + _MARGIN * spread:
            return ""
        return f"on the same points and noise, its log weights have moved by {gap:.3g} nats"

    def _log_weights(self, parameters: Parameters, nudge: int = 0) -> Array:
        backend, model, random = self.backend, self._model, stream(nudge, "proof's nudge")

        def nudged(values: Array) -> Array:
            return values * (1 + _NUDGE * random.standard_normal(values.shape)) if nudge else values

        x = self._data.fixed_batch(_POINTS, 0)
        shape = 1, len(x), _WEIGHTS // len(x), model.noise_units
        eps = nudged(stream(0, "proof").standard_normal(shape))
        with backend.uncompiled():
            scorer = backend.scorer(model)
            scorer.load(parameters | {name: nudged(parameters[name]) for name in model.shapes})
            return scorer.log_weights(backend.tensor(x), backend.tensor(eps)).ravel()


def _gap(first: Array, second: Array | float) -> float:
    """The upper quartile of their distances. Rounding can flip a few discrete latents."""
    with np.errstate(invalid="ignore"):
        distances = np.nan_to_num(abs(first - second), nan=np.inf, posinf=np.inf)
    distances[np.isclose(first, second, 0, 0, equal_nan=True)] = 0
    return float(np.quantile(distances, 0.75, method="higher"))
