"""PyTorch behind the backend protocol."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from snrbench.backends.devices import device_block_bytes, use_cuda
from snrbench.backends.needs import Need
from snrbench.backends.protocol import CHUNK, DEVICE_CHUNK, Wrapped
from snrbench.backends.torch.device import full_precision
from snrbench.backends.torch.graph import graphs_wanted
from snrbench.backends.torch.own_estimator import own_coefficients
from snrbench.backends.torch.own_model import WrappedModule
from snrbench.backends.torch.own_need import coefficients_need
from snrbench.backends.torch.paths import forward
from snrbench.backends.torch.sampler import TorchSampler
from snrbench.backends.torch.trainer import TorchTrainer
from snrbench.backends.torch.wrapped import attributes_kept
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Model, Parameters
from snrbench.data import Data
from snrbench.plugins.pyro import PyroPair


class TorchScorer:
    def __init__(self, tensor: Callable[[Array], Tensor], model: Model):
        self.tensor, self.model = tensor, model
        self.parameters: dict[str, Tensor] = {}

    def load(self, parameters: Parameters) -> None:
        self.parameters = {name: self.tensor(value) for name, value in parameters.items()}

    @torch.inference_mode()
    @full_precision()
    def log_weights(self, x: Tensor, eps: Tensor) -> Array:
        return forward(self.model, self.parameters, x, eps, True).log_w.cpu().numpy()

    @torch.inference_mode()
    @full_precision()
    def posterior_means(self, x: Tensor, eps: Tensor) -> Array:
        locs = forward(self.model, self.parameters, x, eps, True).locs
        return torch.cat([loc.expand(*eps.shape[:3], -1) for loc in locs], -1).cpu().numpy()


class TorchBackend:
    name = "torch"
    memory_error: type[Exception] = torch.OutOfMemoryError

    def __init__(self, device: str, dtype: str):
        cuda = use_cuda(device, torch.cuda.is_available(), "PyTorch")
        self._dtype: torch.dtype = getattr(torch, dtype)
        self._generator = torch.Generator("cuda" if cuda else "cpu")
        if cuda:
            self.device = f"cuda ({torch.cuda.get_device_name()})"
            mode = "with CUDA graphs" if graphs_wanted() else "eager"
            self.kernel = f"PyTorch {mode}, CUDA {torch.version.cuda}"
        else:
            self.device = "cpu"
            # Freeing a large allocation raises glibc's mmap threshold. A step's smaller tensors
            # are then reused from the heap, and not paged in again on every step.
            torch.empty(31 * 2**20, dtype=torch.uint8)
            self.kernel = f"PyTorch eager, {torch.backends.cpu.get_cpu_capability()}"
        # On a CPU, smaller blocks pay more for Python, and larger ones for page faults.
        self.block_bytes = device_block_bytes(torch.cuda.mem_get_info()[0]) if cuda else 2**26
        self.noise_chunk = DEVICE_CHUNK if cuda else CHUNK
        self.sampler = partial(TorchSampler, self.tensor)
        self.trainer = partial(TorchTrainer, self.tensor)
        self.scorer = partial(TorchScorer, self.tensor)

    def normals(self, head: Sequence[Tensor], seeds: Sequence[int]) -> Tensor:
        shape = len(head) + len(seeds), self.noise_chunk
        chunks = torch.empty(shape, dtype=torch.float32, device=self._generator.device)
        for i, values in enumerate(head):
            chunks[i] = values
        for chunk, seed in zip(chunks[len(head) :], seeds, strict=True):
            chunk.normal_(generator=self._generator.manual_seed(seed))
        return chunks.view(-1)

    def tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=self._dtype, device=self._generator.device)

    def split(self, values: Array, sizes: list[int]) -> Sequence[Tensor]:
        return self.tensor(values).split(sizes)

    def read(self, scalars: Sequence[Tensor]) -> Array:
        return torch.stack(list(scalars)).cpu().numpy()

    def cut(self, flat: Tensor, start: int, shape: tuple[int, ...]) -> Tensor:
        return flat[start : start + math.prod(shape)].to(self._dtype).view(shape)

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis)

    def uncompiled(self) -> AbstractContextManager[None]:
        return nullcontext()

    @torch.no_grad()
    def coefficients(self, estimator: Estimator, log_w: Array) -> Array:
        values = torch.tensor(log_w, device=self._generator.device)
        return torch.stack(own_coefficients(estimator, values)).cpu().numpy()

    def need(self, estimator: Estimator, M: int, K: int) -> Need:
        return coefficients_need(estimator, M, K, self._generator.device)

    def wrap(self, model: Any, data: Data) -> Wrapped:
        if not isinstance(model, PyroPair):
            return WrappedModule(self.tensor, model, data)
        from snrbench.backends.torch.pyro.wrapped import wrap_pyro

        return wrap_pyro(self.tensor, model, data)

    def before_constructing(self) -> None:
        if pyro := sys.modules.get("pyro"):
            pyro.clear_param_store()

    @contextmanager
    def preserved(self, model: Any) -> Iterator[None]:
        # The model itself only ever runs on copies. The caller may be inside `no_grad`.
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        modules = model.modules() if hasattr(model, "log_joint") else ()
        with (
            torch.random.fork_rng(devices),
            torch.inference_mode(False),
            torch.enable_grad(),
            attributes_kept(modules),
        ):
            yield
