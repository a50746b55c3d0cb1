"""What the checks ask of a user's TFP model. It runs on its own variables, which are put back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from snrbench.backends.checks.inspector import Change
from snrbench.backends.checks.nans import Operation, first_nan, operation
from snrbench.backends.own_model import (
    TRIAL_ROWS,
    method_names,
    role_value,
    stored_name,
)
from snrbench.backends.tfp.models.adapter import Adapter, Inferred, by_row
from snrbench.backends.tfp.models.conditions import changes, support_edges
from snrbench.backends.tfp.models.latents import usual_prior
from snrbench.backends.tfp.models.their_loss import TheirLoss
from snrbench.backends.tfp.models.transforms import stand_in_log_prob
from snrbench.backends.tfp.models.variables import (
    find_constraints,
    find_layers,
    find_seeds,
    find_variables,
    holds_variables,
    restored,
)
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Parameters, Traits
from snrbench.data import Data

MOST_NOISE_UNITS = 10**6  # the standard normals that one sample may take
_MARKED_ROWS = 37  # an unusual size, by which `knowing` finds the tensors with a row a sample


class TfpInspector:
    points: Array | None = None
    noise_units = units = 0

    def __init__(self, tensor: Callable[[Array], tf.Tensor], model: Any, data: Data):
        self.tensor, self.model, self.layout = tensor, model, data.layout
        self.names = method_names(model)
        self.x, self.adapter = data.trial_rows(TRIAL_ROWS), Adapter(model, data.layout)
        dtype = self.tensor(self.x).dtype
        self._check_dtype(dtype)
        with restored(variable for _, variable, _ in find_variables(model)):
            self.evaluated()._both(self.tensor(self.x))  # Keras makes its variables on first use
        self._check_dtype(dtype)
        self.missing = bool(np.isnan(self.x).any())
        policies = (str(getattr(one, "compute_dtype", "")) for one in find_layers(model, set()))
        self.half_precision = any("float16" in name for name in policies)
        self.state = {name: v for name, v, _ in find_variables(model)}
        self.trained = {name: v for name, v, trains in find_variables(model) if trains}
        before = {name: variable.numpy() for name, variable in self.state.items()}
        with self._unchanged():
            self._both(self.tensor(self.x))
            self.adapter.buffers = {
                name: variable
                for name, variable in self.state.items()
                if not np.array_equal(variable.numpy(), before[name], equal_nan=True)
            }
        self.adapter.trained, self.adapter.seeds = self.trained, find_seeds(model)
        self.adapter.constraints = find_constraints(model)

    def _check_dtype(self, dtype: tf.DType) -> None:
        for name, variable, trains in find_variables(self.model):
            if trains and variable.dtype != dtype:
                raise UserError(
                    f"{name} is {variable.dtype.name}, but this job needs {dtype.name}. Set dtype "
                    "to match, or let the model's constructor take dtype"
                )

    @contextmanager
    def _unchanged(self, parameters: Parameters | None = None) -> Iterator[None]:
        """Run with those values, and then put every variable back."""
        with restored(self.state.values()):
            for name, value in (parameters or {}).items():
                self.state[name].assign(self.tensor(value))
            if parameters:
                self.adapter.constrain()
            yield

    def parameters(self) -> Parameters:
        return {name: np.asarray(variable.numpy()) for name, variable in self.trained.items()}

    def buffers(self) -> Parameters:
        return {name: np.asarray(one.numpy(), float) for name, one in self.adapter.buffers.items()}

    def constants(self) -> Parameters:
        rest = self.state.keys() - self.trained.keys() - self.adapter.buffers.keys()
        seeds = set(map(id, self.adapter.seeds))
        kept = (name for name in sorted(rest) if id(self.state[name]) not in seeds)
        return {name: np.asarray(self.state[name].numpy()) for name in kept}

    def members(self, role: str) -> set[str] | None:
        value = getattr(self.model, role, None)
        value = role_value(self.model, role, type(value) if holds_variables(value) else ())
        if value is None:
            return None
        value = list(value) if isinstance(value, Iterator) else value
        given = {id(variable) for _, variable, _ in find_variables(value)}
        return {name for name, variable in self.trained.items() if id(variable) in given}

    def load(self, weights: Path) -> None:
        from safetensors.numpy import load_file

        if weights.suffix.lower() != ".safetensors":
            raise UserError(f"a TFP model takes its weights as .safetensors, not as {weights.name}")
        values = {stored_name(name): value for name, value in load_file(weights).items()}
        if wrong := sorted((self.trained.keys() - values) | (values.keys() - self.state)):
            raise UserError(
                f"{weights.name} and the model differ in {', '.join(wrong)}. "
                f"The model has {', '.join(self.trained)}"
            )
        for name, value in values.items():
            self.state[name].assign(value.astype(self.state[name].dtype.as_numpy_dtype))

    def evaluated(self) -> Self:
        """Keras has no mode. A model passes on its own attribute `training`, as in PyTorch."""
        other, layers = copy(self), find_layers(self.model, set())
        switches = [one for one in layers if getattr(one, "training", None) is True]
        other.adapter = replace(self.adapter, evaluating=switches)
        return other

    def normalisers(self) -> list[str]:
        layers = (
            ()
            if self.adapter.evaluating or not self.adapter.buffers
            else find_layers(self.model, set())
        )
        return [type(one).__name__ for one in layers if hasattr(one, "moving_variance")]

    def _trial(self, x: tf.Tensor, score: bool = False) -> Inferred:
        # A sample's number of normals is not known yet, so each row repeats one value many times.
        eps = tf.cast(tf.linspace(-1.0, 1.0, x.shape[0]), x.dtype)[:, None, None]
        return self.adapter.infer(x, tf.tile(eps, [1, 1, MOST_NOISE_UNITS]), score)

    def _both(self, x: tf.Tensor, score: bool = False) -> tf.Tensor:
        found = self._trial(x, score)
        return self._log_p(x, found.z, found.single)

    def _log_p(self, x: tf.Tensor, z: list[tf.Tensor], single: bool) -> tf.Tensor:
        return tf.add_n(self.adapter.log_p(x, z, single))

    def sample(self, x: Array) -> list[Array]:
        with self._unchanged():
            return [z.numpy() for z in self._trial(self.tensor(x)).z]

    def _at(self, x: tf.Tensor, z: list[tf.Tensor]) -> list[tf.Tensor]:
        (layers, single), terms = self.adapter.layers(x), []
        for i, layer in enumerate(layers):
            q = layer(*z[:i]) if callable(layer) else layer
            terms.append(by_row(stand_in_log_prob(q, z[i]), 1))
        return [tf.add_n(terms), self._log_p(x, z, single)]

    def densities(
        self, x: Array, z: list[Any], parameters: Parameters | None = None, seed: int | None = None
    ) -> list[Array]:
        points, latents = self.tensor(x), [*map(tf.constant, z)]

        def seeded() -> list[tf.Tensor]:
            tf.random.set_seed(seed)  # of this graph alone
            self.adapter.reseed(tf.ones(1))
            return self._at(points, latents)

        with self._unchanged(parameters):
            # Keras's dropout follows NumPy's global seed, since TensorFlow's can't be put back.
            self.adapter.reseed(np.random.random(1))  # noqa: NPY002
            found = (
                self._at(points, latents)
                if seed is None
                else tf.function(seeded, autograph=False)()
            )
        return [values.numpy() for values in found]

    def gradients(self, x: Array, through_z: bool = False) -> list[Parameters]:
        points = self.tensor(x)
        with self._unchanged():
            with tf.GradientTape(persistent=True) as tape:
                found = self._trial(points)
                z = found.z if through_z else [*map(tf.stop_gradient, found.z)]
                log_p = self._log_p(points, z, found.single)
            of_q = [found.log_q, *(z for z in found.z if z.dtype.is_floating)]
            slopes = [tape.gradient(values, self.trained) for values in (of_q, log_p)]
        return [
            {
                name: tf.convert_to_tensor(slope).numpy()
                for name, slope in one.items()
                if slope is not None
            }
            for one in slopes
        ]

    def edges(self, z: list[Array], parameters: Parameters) -> list[Array]:
        latents, found = [*map(tf.constant, z)], []
        with self._unchanged(parameters):
            for i, layer in enumerate(self.adapter.layers(self.tensor(self.x))[0]):
                found += support_edges(
                    layer(*latents[:i]) if callable(layer) else layer, latents[i]
                )
        return found

    def transforms(self, parameters: Parameters) -> list[Change]:
        with self._unchanged(parameters):
            latents = self._trial(self.tensor(self.x)).sampler.latents
            return [one for q, z in latents for one in changes(q, z)]

    def disagreements(self, parameters: Parameters) -> list[str]:
        """We differentiate the user's own variables, so only one that we missed can differ."""
        with self._unchanged(), tf.GradientTape() as tape:
            found = self._trial(points := self.tensor(self.x))
            total = self._log_p(points, found.z, found.single) - found.log_q
        known = set(map(id, self.state.values()))
        others = [one for one in tape.watched_variables() if id(one) not in known]
        slopes = tape.gradient(total, others) if others else []
        return [one.name for one, slope in zip(others, slopes, strict=True) if slope is not None]

    def loss_of(self, loss: Callable[[], tf.Tensor]) -> TheirLoss:
        return TheirLoss(loss, self.trained, self.adapter.buffers)

    def complaint(self, x: Array, z: list[Any]) -> str:
        return ""  # TFP validates only where the user asks, and then raises

    def first_nan(self, x: Array) -> str:
        operations: list[Operation] = []

        def note(name: str, inputs: Any, _: Any, outputs: Any, *__: Any, **___: Any) -> None:
            reals = (
                [v for v in some if tf.is_tensor(v) and v.dtype.is_floating]
                for some in (inputs, outputs)
            )
            operations.append(operation(name, *reals))

        with self._unchanged(), tf.GradientTape(persistent=True) as tape:
            op_callbacks.add_op_callback(note)
            try:
                found = self._trial(points := self.tensor(x))
                total = self._log_p(points, found.z, found.single) - found.log_q
            finally:
                op_callbacks.remove_op_callback(note)
        return first_nan(
            operations, total, lambda one: tf.convert_to_tensor(one).numpy(), tape.gradient
        )

    def covers(self) -> bool:
        with self._unchanged():
            found = self._trial(x := self.tensor(self.x))
            for i, (q, z) in enumerate(found.sampler.latents):
                for edge in (one for pair in support_edges(q, z) for one in pair):
                    if edge.shape != z.shape or not (finite := np.isfinite(edge)).any():
                        continue
                    edge = np.where(finite, edge, z)
                    past = edge + np.sign(edge - z) * 1e-3 * (1 + abs(edge))
                    moved = [*found.z[:i], self.tensor(past[0]), *found.z[i + 1 :]]
                    with suppress(UserError):  # a distribution refuses such a z
                        if np.isfinite(self._log_p(x, moved, found.single)).any():
                            return False
        return True

    def usual_prior(self) -> Any:
        with self._unchanged():
            latents = self._trial(points := self.tensor(self.x)).sampler.latents
        return [usual_prior(q, points.dtype) for q, _ in latents]

    def knowing(self, traits: Traits) -> Self:
        points, runs = self.tensor(self.x), copy(self)
        # tf.nn.dropout can't be made to repeat its mask, as a second pass over the pieces needs.
        runs.adapter = replace(self.adapter, traits=traits._replace(whole_point=traits.random))
        with self._unchanged():
            sampler, no_score = runs._trial(points).sampler, self._no_score(points)
        runs.adapter.traits = runs.adapter.traits._replace(
            no_score=no_score,
            no_path=sampler.no_path,
            form=sampler.form,
            kinds=tuple(sampler.kinds),
            own_draws=sampler.own_draws,
        )
        spec = tf.TensorSpec([_MARKED_ROWS, points.shape[1]], points.dtype)
        both = tf.function(lambda x: self._both(x, not no_score), autograph=False)
        graph = both.get_concrete_function(spec).graph
        shapes = [output.shape for op in graph.get_operations() for output in op.outputs]
        sizes = [
            shape.num_elements() // _MARKED_ROWS
            for shape in shapes
            if shape.is_fully_defined()
            and _MARKED_ROWS in shape[:2]
            and MOST_NOISE_UNITS not in shape
        ]
        # A layer's product, bias and activation are three tensors.
        runs.noise_units, runs.units = sampler.used, max(sum(sizes) // 3, points.shape[1])
        return runs

    def _no_score(self, x: tf.Tensor) -> str:
        try:
            found = self._trial(x, score=True)
        except Exception as error:
            return f"that fails here: {str(error) or type(error).__name__:.200}"
        lost = np.isfinite(found.log_q).all() and not np.isfinite(found.score).all()
        return "that is not finite here, as when a bijector's inverse overflows" * bool(lost)
