"""A trial whose runs are calls of a user's training function."""

import hashlib
import inspect
import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from snrbench.backends import backend_beside
from snrbench.backends.batches import read_batches
from snrbench.backends.given import batch_data, given_estimators
from snrbench.backends.live import TURN
from snrbench.backends.own_model import borrowed, data_of
from snrbench.compare.race import Choice, Scores, race, racing, runs_of
from snrbench.compare.trial.choices import form_choices
from snrbench.compare.trial.dataset import advice_dataset
from snrbench.compare.trial.decisions import DECIDING, conclude, decide
from snrbench.compare.trial.state import Stage, Trial
from snrbench.core.errors import UserError
from snrbench.core.models import Array
from snrbench.core.progress import progress
from snrbench.data import Data
from snrbench.data.sparse import stored
from snrbench.measurement.problem import Problem
from snrbench.store.files import atomic
from snrbench.store.provenance import provenance
from snrbench.training.evaluation import Evaluator, mean_and_error

_EXPECTED_RUNS = 21  # of full length, for the progress bar


class _Seen(BaseException):
    """Ends a call of `train` at its first step. An `except Exception` of the user's lets it by."""


class OwnLoop:
    def __init__(
        self,
        train: Callable[..., Any],
        loss: Callable[..., Any],
        trial: Trial,
        validation: Any,
        test: Any,
        folder: Path | None,
    ):
        self._train, self._loss, self._trial = train, loss, trial
        self._scores, self._notes = dict[str, Scores](), dict[str, Any]()
        model, x = self._first_step()
        with TURN:
            backend = self._backend = backend_beside(model, x)
            with borrowed(backend, model, data := batch_data(backend.live_batch(x))) as (_, own):
                data = data_of(own, data)
                problem = Problem.on(own, own.initial(data.train, 0), data, None, 0)
                self._choices = form_choices(
                    backend, problem, trial, partial(given_estimators, backend)
                )
            sets = [
                read_batches(model, one)[1] for one in [validation, *[test] * (test is not None)]
            ]
        self._sets = [
            _limited(one, trial.score_points * (2 if test is None else 1)) for one in sets
        ]
        self._notes |= {"batch_size": len(problem.x), "backend": backend.name}
        # A model that holds its own data has no other points to report a gain on.
        self._third = test is None and own.points is None
        self._folder = folder and folder / self._digest(own.shapes)

    def _first_step(self) -> tuple[Any, ...]:
        def stop(model: Any, x: Any = None) -> None:
            raise _Seen(model, x)

        try:
            self._train(stop, self._trial.learning_rates[0], self._trial.epochs, 0)
        except _Seen as seen:
            return seen.args
        raise UserError("train never called the loss that it was given. Call it as loss(model, x)")

    def _digest(self, shapes: object) -> str:
        found = hashlib.sha256(
            repr((shapes, self._trial.score_samples, self._trial.epochs)).encode()
        )
        with suppress(OSError, TypeError):  # as for a function that was typed at a prompt
            found.update(inspect.getsource(self._train).encode())
        for data in (data for some in self._sets for data in some):
            found.update(stored(data.train).tobytes())
        return found.hexdigest()[:12]

    def advice(self) -> xr.Dataset:
        trial, choices = self._trial, self._choices
        try:
            with progress("Trial", _EXPECTED_RUNS * trial.epochs, "epoch") as self._bar:
                for stage in DECIDING:
                    decide(stage, trial, choices, partial(self._run, stage))
        except KeyboardInterrupt:
            self._conclude_early()
        except UserError as error:
            failure = self._notes.get("failure")
            if failure and not isinstance(error, _NoModel):
                raise UserError(f"every run failed or diverged. One said: {failure}") from None
            raise
        points = next(one.points for one in self._scores.values() if one.points)
        return advice_dataset({trial: choices}).assign_attrs(
            provenance(json.dumps({"samples": trial.budget}), 0, self._backend) | self._notes,
            own_loop=1,
            epochs=trial.epochs,
            learning_rates=list(trial.learning_rates),
            evaluation_samples=trial.score_samples,
            validation_points=len(points[0]),
            evaluation_points=len(points[1]),
        )

    def _conclude_early(self) -> None:
        """From the full runs that have finished, on the seeds that all of them share."""

        def known(choice: Choice, seed: int) -> bool:
            return any(
                self._name(Stage.LATE, *one) in self._scores for one in runs_of([choice], [seed])
            )

        left = [one for one in racing(self._choices) if known(one, 0)]
        if not left:
            raise KeyboardInterrupt
        seeds = [*takewhile(lambda seed: all(known(one, seed) for one in left), self._trial.seeds)]
        for one in racing(self._choices):
            one.outcome = "" if one in left else "unfinished"
            one.rates = [r for r in one.rates if self._name(Stage.LATE, one, r, 0) in self._scores]
        conclude(
            self._trial, self._choices, race(partial(self._run, Stage.LATE), left, seeds), True
        )
        self._notes["interrupted"] = 1

    def _name(self, stage: Stage, choice: Choice, rate: float, seed: int) -> str:
        label = hashlib.sha256(choice.name.encode()).hexdigest()[:8]  # it may hold a path
        return f"{label}-lr{rate!r}-seed{seed}-epochs{self._trial.epochs_before(stage)}"

    def _run(self, stage: Stage, choice: Choice, rate: float, seed: int) -> Scores:
        if (name := self._name(stage, choice, rate, seed)) in self._scores:
            return self._scores[name]
        epochs, file = (
            self._trial.epochs_before(stage),
            self._folder and self._folder / f"{name}.npz",
        )
        try:
            if file and file.exists():
                held, test = np.load(file).values()
            else:
                loss = partial(self._loss, estimator=choice.estimator, M=choice.M, K=choice.K)
                model = self._train(loss, rate, epochs, seed)
                held, test = self._scored(model, self._trial.samples_before(stage), seed)
                if file:
                    with atomic(file) as temporary, temporary.open("wb") as opened:
                        np.savez(opened, held, test)
            found = Scores(mean_and_error(held)[0], mean_and_error(test)[0], points=(held, test))
        except _NoModel:
            raise
        except Exception as error:
            said = f"{choice.name} at a rate of {rate:g}: {type(error).__name__}: {error!s:.200}"
            self._notes.setdefault("failure", said)
            found = Scores(math.nan)
        self._bar.total = max(self._bar.total, self._bar.n + epochs)
        self._bar.update(epochs)
        return self._scores.setdefault(name, found)

    def _scored(self, model: Any, samples: int, seed: int) -> tuple[Array, Array]:
        """L_K of each validation point, and of each test point."""
        if model is None:
            raise _NoModel("train must return the model that it has trained")

        def scores(data: Data) -> Array:
            with TURN, borrowed(self._backend, model, data, check=False) as (inspector, own):
                values, x = inspector.parameters() | inspector.buffers(), data_of(own, data).train
                return Evaluator(self._backend, own, seed).score(values, x, samples).log_likelihood

        held, *test = (np.concatenate([*map(scores, some)]) for some in self._sets)
        if self._third:
            return np.delete(held, np.s_[2::3]), held[2::3]
        return held, test[0] if test else held[:0]


class _NoModel(UserError):
    """A mistake that every run would repeat."""


def _limited(sets: list[Data], most: int) -> list[Data]:
    """An even share of the points of each, if they have more than `most` in all."""
    step = -(-sum(len(one.train) for one in sets) // most)
    return [replace(one, train=one.train[::step]) for one in sets]
