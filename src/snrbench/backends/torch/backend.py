"""PyTorch behind the backend protocol."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from snrbench.backends.checks.inspector import Inspector
from snrbench.backends.devices import device_block_bytes, use_cuda
from snrbench.backends.given import batch_data
from snrbench.backends.needs import Need
from snrbench.backends.protocol import CHUNK, DEVICE_CHUNK
from snrbench.backends.torch.device import (
    CPU,
    check_kernels,
    choose_kernels,
    deterministic_kernels,
    first_gpu,
)
from snrbench.backends.torch.estimators.learner import with_learner
from snrbench.backends.torch.estimators.need import coefficients_need
from snrbench.backends.torch.estimators.own import own_coefficients
from snrbench.backends.torch.gradients.graph import graphs_wanted
from snrbench.backends.torch.gradients.sampler import TorchSampler
from snrbench.backends.torch.gradients.scorer import TorchScorer
from snrbench.backends.torch.gradients.trainer import TorchTrainer
from snrbench.backends.torch.models.callers import live_batch, state_of, tensor_like, unwrapped
from snrbench.backends.torch.models.module_inspector import ModuleInspector
from snrbench.backends.torch.models.state import modules_kept
from snrbench.backends.torch.resident import ResidentData
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Model
from snrbench.data import Data
from snrbench.plugins.pyro import PyroPair, as_pair


class TorchBackend:
    name = "torch"
    memory_error: type[Exception] = torch.OutOfMemoryError
    _new_generator = torch.Generator

    def __init__(self, device: str | torch.device, dtype: str):
        if isinstance(device, str):
            device = first_gpu() if use_cuda(device, torch.cuda.is_available(), "PyTorch") else CPU
        self._device, self._cuda = device, device.type != "cpu"
        self._dtype: torch.dtype = getattr(torch, dtype)
        self._callers_dtype = self._dtype  # a 16-bit model is measured in float32
        self._generator = self._new_generator(device)
        if cuda := self._cuda:
            check_kernels(device)
            self.device = f"cuda ({torch.cuda.get_device_name(device)})"
            mode = "with CUDA graphs" if graphs_wanted() else "eager"
            self.kernel = f"PyTorch {mode}, CUDA {torch.version.cuda}"
        else:
            self.device = "cpu"
            # Freeing a large allocation raises glibc's mmap threshold. A step's smaller tensors
            # are then reused from the heap, and not paged in again on every step.
            torch.empty(31 * 2**20, dtype=torch.uint8)
            self.kernel = f"PyTorch eager, {torch.backends.cpu.get_cpu_capability()}"
        # On a CPU, smaller blocks pay more for Python, and larger ones for page faults.
        self.block_bytes = device_block_bytes(torch.cuda.mem_get_info(device)[0]) if cuda else 2**26
        self.noise_chunk = DEVICE_CHUNK if cuda else CHUNK
        self.sampler = partial(TorchSampler, self.tensor)
        self.trainer = partial(TorchTrainer, self.tensor)
        self.scorer = partial(TorchScorer, self.tensor)

    @classmethod
    def beside(cls, model: Any, x: Any) -> Self:
        like = tensor_like(model, x)
        if like.device.type == "mps":
            raise UserError("the weights are computed in float64, which mps lacks. Use cpu or cuda")
        backend = cls(like.device, "float64" if like.dtype == torch.float64 else "float32")
        backend._callers_dtype = like.dtype
        return backend

    def take_process(self) -> None:
        if self._cuda:
            choose_kernels(deterministic=True)

    def live_batch(self, x: Any) -> Any:
        return live_batch(x, self.tensor(np.zeros(())).to(self._callers_dtype))

    def live_state(self, model: Any, x: Any) -> dict[str, Tensor]:
        if not (pair := as_pair(model)):
            if x is not None and any(map(is_lazy, model.parameters())):
                with self.preserved(model):
                    self.inspector(model, batch_data(x))
            return state_of(unwrapped(model))
        from snrbench.backends.torch.pyro.survey import live_state

        return live_state(pair, self.live_batch(x))

    def trains(self, live: Tensor) -> bool:
        return live.requires_grad

    @torch.no_grad()
    def assign(self, live: Tensor, value: Array) -> None:
        live.copy_(torch.tensor(value))

    def normals(self, head: Sequence[Tensor], seeds: Sequence[int]) -> Tensor:
        shape = len(head) + len(seeds), self.noise_chunk
        chunks = torch.empty(shape, dtype=torch.float32, device=self._device)
        for i, values in enumerate(head):
            chunks[i] = values
        for chunk, seed in zip(chunks[len(head) :], seeds, strict=True):
            chunk.normal_(generator=self._generator.manual_seed(seed))
        return chunks.view(-1)

    def tensor(self, values: Array) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=self._dtype, device=self._device)

    def split(self, values: Array, sizes: list[int]) -> Sequence[Tensor]:
        return self.tensor(values).split(sizes)

    def stacks(self, model: Model, estimator: Estimator) -> bool:
        return model.stackable and not (estimator.own or estimator.learns)

    def resident(self, data: Data) -> ResidentData | None:
        if not self._cuda or data.train.nbytes > torch.cuda.mem_get_info(self._device)[0] // 4:
            return None
        return ResidentData(data, self._device, self._dtype)

    def read(self, scalars: Sequence[Tensor]) -> Array:
        return torch.stack(list(scalars)).cpu().numpy()

    def cut(self, flat: Tensor, start: int, shape: tuple[int, ...]) -> Tensor:
        return flat[start : start + math.prod(shape)].to(self._dtype).view(shape)

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def uncompiled(self) -> AbstractContextManager[None]:
        return nullcontext()

    @torch.no_grad()
    def coefficients(self, estimator: Estimator, log_w: Array, x: Array | None) -> Array:
        values, points = (
            torch.tensor(log_w, device=self._device),
            None if x is None else self.tensor(x),
        )
        return torch.stack(own_coefficients(estimator, values, points)).cpu().numpy()

    def with_learner(self, estimator: Estimator, features: int, shared: bool = False) -> Estimator:
        return with_learner(estimator, features, self.tensor(np.zeros(())), shared)

    def need(self, estimator: Estimator, M: int, K: int) -> Need:
        return coefficients_need(estimator, M, K, self._device)

    def inspector(self, model: Any, data: Data) -> Inspector:
        if not isinstance(model, PyroPair):
            return ModuleInspector(self.tensor, unwrapped(model), data)
        from snrbench.backends.torch.pyro.inspector import inspect_pyro

        return inspect_pyro(self.tensor, model, data)

    def before_constructing(self) -> None:
        if pyro := sys.modules.get("pyro"):
            pyro.clear_param_store()

    @contextmanager
    def preserved(self, model: Any) -> Iterator[None]:
        # The model only ever runs on copies. The caller may be inside `no_grad` or `autocast`.
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        modules = model.modules() if isinstance(model, nn.Module) and not as_pair(model) else ()
        compiler_loaded = "torch._dynamo" in sys.modules
        with (
            torch.random.fork_rng(devices),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cuda" if self._cuda else "cpu", enabled=False),
            deterministic_kernels() if self._cuda else nullcontext(),
            # A compiled layer would be compiled again for each shape and mode that we try.
            torch.compiler.set_stance("force_eager") if compiler_loaded else nullcontext(),
            modules_kept(modules),
        ):
            yield
