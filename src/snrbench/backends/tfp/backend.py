"""TensorFlow Probability behind the backend protocol."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from importlib import metadata
from itertools import chain
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tensorflow.python.client import device_lib

from snrbench.backends.devices import device_block_bytes, use_cuda
from snrbench.backends.given import batch_data
from snrbench.backends.needs import Need
from snrbench.backends.protocol import CHUNK, DEVICE_CHUNK
from snrbench.backends.tfp.estimators.learner import with_learner
from snrbench.backends.tfp.estimators.own import coefficients_need, own_coefficients
from snrbench.backends.tfp.gradients.sampler import TfpSampler
from snrbench.backends.tfp.gradients.scorer import TfpScorer
from snrbench.backends.tfp.gradients.trainer import TfpTrainer
from snrbench.backends.tfp.models.inspector import TfpInspector
from snrbench.backends.tfp.models.their_loss import uncompiled
from snrbench.backends.tfp.models.variables import find_seeds, find_variables, restored
from snrbench.core.batches import as_arrays, map_arrays
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Model
from snrbench.data import Data


@lru_cache(256)
def _sizes(*values: int) -> tf.Tensor:
    """The values as a cached tensor, since an operation converts a list slowly on every call."""
    return tf.constant(values, tf.int64)


class TfpBackend:
    name = "tfp"
    memory_error: type[Exception] = tf.errors.ResourceExhaustedError

    def __init__(self, device: str, dtype: str):
        gpus = tf.config.list_physical_devices("GPU") if tf.test.is_built_with_cuda() else []
        if device == "cuda" and not gpus and sys.platform == "linux" and not _has_cuda_libraries():
            raise UserError(
                "device is cuda, but TensorFlow finds no CUDA device, and its CUDA libraries are "
                "not installed with it. Install 'tensorflow[and-cuda]' in an environment of its "
                "own, as docs/clusters.md shows, or set device to cpu or auto"
            )
        cuda = use_cuda(device, bool(gpus), "TensorFlow")
        self._gpus, self._place = (gpus[:1], "/GPU:0") if cuda else ([], "/CPU:0")
        self._dtype = tf.as_dtype(dtype)
        self.device, self.block_bytes, self.noise_chunk = "cpu", 2**26, CHUNK
        if cuda:
            details = tf.config.experimental.get_device_details(gpus[0])
            self.device = f"cuda ({details.get('device_name', gpus[0].name)})"
            # A device's limit is what was free when TensorFlow started.
            found = device_lib.list_local_devices()
            free = next(one.memory_limit for one in found if one.device_type == "GPU")
            self.block_bytes, self.noise_chunk = device_block_bytes(free), DEVICE_CHUNK
        self.kernel = "TensorFlow graph"
        self.sampler = partial(TfpSampler, self.tensor)
        self.trainer = partial(TfpTrainer, self.tensor)
        self.scorer = partial(TfpScorer, self.tensor)
        self.inspector = partial(TfpInspector, self.tensor)

    @classmethod
    def beside(cls, model: Any, x: Any) -> Self:
        own = [variable for _, variable, trains in find_variables(model) if trains]
        given = (one for one in tf.nest.flatten(x) if tf.is_tensor(one) and one.dtype.is_floating)
        like = next(chain(own, given), None)
        device = "cpu" if own and "CPU" in own[0].device else "auto"
        return cls(
            device, "float64" if like is not None and like.dtype == tf.float64 else "float32"
        )

    def take_process(self) -> None:
        with suppress(RuntimeError):  # raised if TensorFlow has started, as in a test
            tf.config.set_visible_devices(self._gpus, "GPU")
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.debugging.disable_traceback_filtering()  # it takes a tenth of the time of tracing
        if self._gpus:  # cuDNN's default convolutions add in an order that differs on a rerun
            os.environ.setdefault("TF_CUDNN_DETERMINISTIC", "1")

    def live_batch(self, x: Any) -> Any:
        def converted(_: str, value: Any) -> tf.Tensor:
            value = tf.convert_to_tensor(value)
            return tf.cast(value, self._dtype) if value.dtype.is_floating else value

        if not any(map(tf.is_tensor, tf.nest.flatten(x))):
            x = as_arrays(x)
        return map_arrays(converted, tuple(x) if isinstance(x, list) else x)

    def live_state(self, model: Any, x: Any) -> dict[str, tf.Variable]:
        if x is not None:
            self.inspector(model, batch_data(x))  # Keras makes its variables on first use
        seeds = set(map(id, find_seeds(model)))
        return {name: one for name, one, _ in find_variables(model) if id(one) not in seeds}

    def trains(self, live: tf.Variable) -> bool:
        return bool(live.trainable and live.dtype.is_floating)

    def assign(self, live: tf.Variable, value: Array) -> None:
        live.assign(value.astype(live.dtype.as_numpy_dtype))

    def normals(self, head: Sequence[tf.Tensor], seeds: Sequence[int]) -> tf.Tensor:
        draw = partial(tf.raw_ops.StatelessRandomNormal, shape=[self.noise_chunk])
        return tf.concat([*head, *(draw(seed=tf.constant([s, 0], tf.int64)) for s in seeds)], 0)

    def tensor(self, values: Array) -> tf.Tensor:
        return tf.constant(np.array(values, self._dtype.as_numpy_dtype))

    def split(self, values: Array, sizes: list[int]) -> Sequence[tf.Tensor]:
        return list(tf.split(self.tensor(values), sizes))

    def stacks(self, model: Model, estimator: Estimator) -> bool:
        return False

    def resident(self, data: Data) -> None:
        return None

    def read(self, scalars: Sequence[tf.Tensor]) -> Array:
        return np.asarray(tf.stack(scalars))

    def cut(self, flat: tf.Tensor, start: int, shape: tuple[int, ...]) -> tf.Tensor:
        # Every training step comes here, and the raw operations skip much Python.
        part = tf.raw_ops.Slice(input=flat, begin=_sizes(start), size=_sizes(math.prod(shape)))
        part = part if part.dtype == self._dtype else tf.cast(part, self._dtype)
        return tf.raw_ops.Reshape(tensor=part, shape=_sizes(*shape))

    def join(self, parts: Sequence[tf.Tensor], axis: int) -> tf.Tensor:
        return tf.concat(list(parts), axis)

    uncompiled = staticmethod(uncompiled)

    def coefficients(self, estimator: Estimator, log_w: Array, x: Array | None) -> Array:
        return np.stack(own_coefficients(estimator, tf.constant(log_w), x))

    def with_learner(self, estimator: Estimator, features: int, shared: bool = False) -> Estimator:
        return with_learner(estimator, features, shared)

    def need(self, estimator: Estimator, M: int, K: int) -> Need:
        return coefficients_need(estimator, M, K)

    def before_constructing(self) -> None:
        for keras in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
            keras.backend.set_floatx(self._dtype.name)
            keras.mixed_precision.set_global_policy(self._dtype.name)

    @contextmanager
    def preserved(self, model: Any) -> Iterator[None]:
        # A TFP model runs on its own variables, so their values are put back afterwards.
        variables = [variable for _, variable, _ in find_variables(model)]
        settings = tf.config.experimental
        rounding = settings.tensor_float_32_execution_enabled()
        settings.enable_tensor_float_32_execution(False)
        try:
            # Once TensorFlow has started, only a scope can keep it off a GPU.
            with restored([*variables, *find_seeds(model)]), tf.device(self._place):
                yield
        finally:
            settings.enable_tensor_float_32_execution(rounding)


def _has_cuda_libraries() -> bool:
    """Whether pip has installed the CUDA runtime of the version that TensorFlow was built for."""
    major = str(tf.sysconfig.get_build_info().get("cuda_version", "")).partition(".")[0]
    return any(metadata.distributions(name=f"nvidia-cuda-runtime-cu{major}"))
