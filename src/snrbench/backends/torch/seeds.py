"""PyTorch's global generators, from which dropout and a model's other own draws come."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from snrbench.core.streams import MIXES, STEP, stream_key

_host_seed: ContextVar[int | None] = ContextVar("host_seed", default=None)


@contextmanager
def seeds_from(seed: int | None) -> Iterator[None]:
    """Make seeds from this number. Reading them from the noise would wait for the device."""
    token = _host_seed.set(seed)
    try:
        yield
    finally:
        _host_seed.reset(token)


def seed_from(eps: Tensor, purpose: str = "") -> int:
    """Each `purpose` gets another seed, so that two dropout layers don't draw the same mask."""
    if (seed := _host_seed.get()) is not None:
        return stream_key(seed, purpose) % 2**63
    return zlib.crc32(purpose.encode() + eps.flatten()[:8].float().cpu().numpy().tobytes())


def uniforms_from(noise: Tensor, count: int) -> Tensor:
    """[..., count] uniform numbers in float64, by hashing each normal."""
    steps = STEP * torch.arange(1, count + 1, device=noise.device)
    bits = (noise.detach().float().double() * 2**50).long()[..., None] + steps
    for shift, factor in MIXES:
        bits = (bits ^ (bits >> shift) & (2 ** (64 - shift) - 1)) * factor
    return (((bits >> 24) & (2**40 - 1)).double() + 0.5) / 2**40


@contextmanager
def seeded(eps: Tensor, purpose: str = "") -> Iterator[None]:
    """Seed the global generator of eps's device from eps, and put it back afterwards."""
    seed = seed_from(eps, purpose)
    with generators_kept(eps), seeds_from(None if _host_seed.get() is None else seed):
        seed_generators(eps, seed)
        yield


def global_generators(like: Tensor) -> list[torch.Generator]:
    """Those that code on `like`'s device may draw from. It may draw on the host, and then copy."""
    own = [torch.cuda.default_generators[like.device.index]] if like.is_cuda else []
    return [torch.default_generator, *own]


def seed_generators(like: Tensor, seed: int) -> None:
    for generator in global_generators(like):
        generator.manual_seed(seed)


def random_state(like: Tensor) -> list[Tensor]:
    return [generator.get_state() for generator in global_generators(like)]


def set_random_state(like: Tensor, state: list[Tensor]) -> None:
    for generator, one in zip(global_generators(like), state, strict=True):
        generator.set_state(one)


@contextmanager
def generators_kept(like: Tensor) -> Iterator[list[Tensor]]:
    before = random_state(like)
    try:
        yield before
    finally:
        set_random_state(like, before)
