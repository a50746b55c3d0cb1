"""Fitting an estimator's own parameters, with the model held still."""

from collections.abc import Callable

from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Choice
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Model, Parameters
from snrbench.training.checkpoints import Checkpoint

_STEP_VALUES = 2**22  # activations. A larger step takes only some of its batch's points


def fitted(
    noise: Noise,
    model: Model,
    parameters: Parameters,
    choice: Choice,
    batch: Callable[[int], Array],
    steps: int | None = None,
) -> Estimator:
    """The estimator with its `learner`, after `steps` or its own `fit_steps`.

    `batch` gives each step's points.
    """
    backend, samples, position = noise.backend, choice.M * choice.K, 0
    trainer = backend.trainer(model, [Checkpoint.start(parameters).state], [choice])
    most = max(1, _STEP_VALUES // (samples * model.units))
    for step in range(trainer.estimator.learner.settings.fit_steps if steps is None else steps):
        x = batch(step)
        if len(x) > most and not model.traits.whole_batch:
            x = x.take(range(step * most, (step + 1) * most), 0, mode="wrap")
        eps = noise.read(position, (1, len(x), samples, model.noise_units))
        trainer.step([backend.tensor(x)], [eps], [0.0], noise.key + step)
        position += len(x) * samples * model.noise_units
    return trainer.estimator
