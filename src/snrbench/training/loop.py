"""The training loop."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from snrbench.architectures import Architecture, Gaussian, Parameters
from snrbench.backends import Backend, TrainingState
from snrbench.backends.noise import Noise
from snrbench.data import Data
from snrbench.estimators import Estimator, format_number
from snrbench.streams import stream_key
from snrbench.training.evaluation import YARDSTICK, Evaluator
from snrbench.training.schedule import learning_rate

CURVE_POINTS = 500  # the first test points, scored after each epoch


@dataclass(frozen=True)
class Recipe:
    """How a run trains. It has no number of epochs, so that raising that continues the run."""

    estimator: str
    M: int
    K: int
    learning_rate: float
    schedule: str
    batch_size: int
    seed: int

    @property
    def label(self) -> str:
        """The run's label, which its seeds share."""
        return f"{self.estimator}-M{self.M}-K{self.K}-lr{format_number(self.learning_rate)}"


@dataclass(frozen=True)
class Checkpoint:
    """A run at the end of an epoch, with a value in each curve for every epoch so far."""

    state: TrainingState
    train_bound: tuple[float, ...] = ()
    iwae_64_curve: tuple[float, ...] = ()
    distance: tuple[list[float], ...] = ()  # of each parameter from its optimum, if that is known

    @classmethod
    def start(cls, parameters: Parameters) -> "Checkpoint":
        zeros = {name: np.zeros_like(value) for name, value in parameters.items()}
        return cls(TrainingState(parameters, zeros, zeros, step=0))

    @property
    def epoch(self) -> int:
        return len(self.train_bound)


def train(
    backend: Backend,
    model: Architecture,
    data: Data,
    recipe: Recipe,
    start: Checkpoint,
    epochs: int,
    *,
    shared_noise: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> Checkpoint:
    """Go on from `start` to the end of epoch `epochs`.

    Every stream is addressed by the epoch, so the result doesn't depend on where a run paused.
    `advance` is told how many points were just trained on.
    """
    M, K = recipe.M, recipe.K
    trainer = backend.trainer(model, start.state, Estimator.parse(recipe.estimator), M, K)
    noise = Noise(backend, stream_key(recipe.seed, "training noise", M, K), shared_noise)
    evaluator = Evaluator(backend, model, recipe.seed) if len(data.test) else None
    state, train_bound, curve = start.state, [*start.train_bound], [*start.iwae_64_curve]
    optimum = model.optimum(data.train) if isinstance(model, Gaussian) else {}
    distance = [*start.distance]
    for epoch in range(start.epoch + 1, epochs + 1):
        rate = learning_rate(recipe.schedule, recipe.learning_rate, epoch)
        seen, total = (epoch - 1) * len(data.train), 0.0
        for x in data.batches(recipe.batch_size, recipe.seed, epoch):
            eps = noise.read(seen * M * K * model.latent, (1, len(x), M * K, model.latent))
            total = trainer.step(x, eps, rate) + total
            seen += len(x)
            advance(len(x))
        state = trainer.state()
        train_bound.append(float(total) / len(data.train))
        if optimum:
            gaps = (state.parameters[name] - best for name, best in optimum.items())
            distance.append([float(np.linalg.norm(gap)) for gap in gaps])
        if evaluator is not None:
            scores = evaluator.score(state.parameters, data.test[:CURVE_POINTS], YARDSTICK)
            curve.append(float(scores.iwae_64.mean()))
    return Checkpoint(state, tuple(train_bound), tuple(curve), tuple(distance))
