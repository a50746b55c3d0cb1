"""What both backends decide alike about a device and its memory."""

from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.memory import is_memory_error


def device_block_bytes(free: int) -> int:
    """At most a quarter of a GPU's free memory. A power of two gives a rerun the same blocks."""
    return min(2**31, 1 << max(0, free.bit_length() - 3))


def is_out_of_memory(backend: Backend, error: BaseException | None) -> bool:
    """Whether the device ran out of memory, even if `users_code` has wrapped that error."""
    if is_memory_error(error):
        return True
    while error is not None and not isinstance(error, backend.memory_error):
        error = error.__context__
    return error is not None


def use_cuda(device: str, available: bool, framework: str) -> bool:
    """Whether a job that asks for `device` runs on CUDA."""
    if device == "cuda" and not available:
        raise UserError(
            f"device is cuda, but {framework} finds no CUDA device. "
            "Run on a machine with one, or set device to cpu or auto"
        )
    return available and device != "cpu"
