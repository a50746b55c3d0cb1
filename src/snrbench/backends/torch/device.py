"""What a GPU needs: no waiting for its results, and no short cuts in its arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from snrbench.core.errors import UserError

CPU = torch.device("cpu")


def first_gpu() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device())


def is_on_host(value: Tensor) -> bool:
    """Whether the value can be read at once. A GPU would first have to finish its queued work."""
    return value.is_cpu


def may_hold(condition: Tensor) -> bool:
    """`condition` on a CPU. On a GPU it is always true, so it may only guard harmless work."""
    return not is_on_host(condition) or bool(condition)


def may_be_dead(log_density: Tensor) -> bool:
    """Whether a value may be −∞. Another run's NaN in the same stack must not hide that."""
    return may_hold(~(log_density.amin() > -torch.inf))


class Defaulting(TorchFunctionMode):
    """Makes `torch.zeros(n)` on the device. A number is filled in, since copying it would wait.

    `Normal(0.0, 1.0)` and `Normal(loc, 1)` make such numbers.
    """

    def __init__(self, device: torch.device):
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _device_constructors() and kwargs.get("device") is None:
            kwargs = kwargs | {"device": self._device}
        if func in (torch.tensor, torch.as_tensor) and [*map(type, args)] in ([float], [int]):
            func, args = torch.full, ((), *args)
        return func(*args, **kwargs)


def check_kernels(device: torch.device) -> None:
    """PyTorch finds a GPU even if its build has no code for it, so run something."""
    try:
        torch.ones(2, 2, device=device).exp().matmul(torch.ones(2, device=device)).sum().item()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        name, (major, minor) = (
            torch.cuda.get_device_name(device),
            torch.cuda.get_device_capability(device),
        )
        raise UserError(
            f"PyTorch {torch.__version__} finds a {name} (sm_{major}{minor}), but can't run on it: "
            f"{str(error).strip().splitlines()[0]}. This build has kernels for "
            f"{', '.join(torch.cuda.get_arch_list())}. Install a build that has them for this GPU, "
            "such as the one for CUDA 12.6 on a V100, or set device to cpu"
        ) from None


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32 and bfloat16, whose rounding would be measured as the gradient's noise.

    TF32 is on by default for convolutions, and a user's file or notebook may turn on the rest.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    switches = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    before = [one.fp32_precision for one in switches]
    # PyTorch has an old and a new form of each switch, and raises where it finds them at odds.
    products, convolutions = "highest", True
    with suppress(RuntimeError):
        products = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        convolutions = cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    cudnn.allow_tf32 = False
    for one in switches:
        one.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(products)
        cudnn.allow_tf32 = convolutions
        for one, value in zip(switches, before, strict=True):
            one.fp32_precision = "none"  # it then follows the general switch, as it may have before
            if one.fp32_precision != value:
                one.fp32_precision = value


def choose_kernels(
    deterministic: bool, warn_only: bool = True, benchmark: bool = False, fill: bool = False
) -> None:
    """By default, CUDA's convolutions and scatters add in an order that differs on a rerun."""
    # The public call also imports the compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(deterministic, warn_only=warn_only)
    torch.backends.cudnn.benchmark = benchmark
    torch._C._set_deterministic_fill_uninitialized_memory(fill)  # a kernel for each empty tensor


@contextmanager
def deterministic_kernels() -> Iterator[None]:
    before = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        torch.backends.cudnn.benchmark,
        torch._C._get_deterministic_fill_uninitialized_memory(),
    )
    choose_kernels(True, warn_only=before[1] or not before[0])
    try:
        yield
    finally:
        choose_kernels(*before)
