"""NumPy's PCG64 generator in tensor operations, so that a GPU draws the very numbers that it does.

Its state is a 128-bit s, which steps to a·s + c. Any number of steps is again such a map, so many
consecutive states can jump ahead together. A 128-bit number is a pair of int64s, which wrap.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_MODULUS, _HALF, _SIGN = 2**128, 2**32 - 1, -(2**63)


class _Jump(NamedTuple):
    """s ↦ a·s + c."""

    a: int
    c: int

    def then(self, other: "_Jump") -> "_Jump":
        return _Jump(other.a * self.a % _MODULUS, (other.a * self.c + other.c) % _MODULUS)

    def __call__(self, high: Tensor, low: Tensor) -> tuple[Tensor, Tensor]:
        (a_high, a_low), (c_high, c_low) = _words(self.a), _words(self.c)
        after = low * a_low + c_low
        carry = (after ^ _SIGN) < (c_low ^ _SIGN)  # an unsigned comparison
        return high * a_low + low * a_high + _overflow(low, self.a) + c_high + carry, after


def _words(number: int) -> list[int]:
    """The high and the low 64 bits, as signed numbers."""
    return [(word - _SIGN) % 2**64 + _SIGN for word in divmod(number % _MODULUS, 2**64)]


def _upper(values: Tensor) -> Tensor:
    return (values >> 32) & _HALF


def _overflow(values: Tensor, factor: int) -> Tensor:
    """The high 64 bits of the unsigned product with the low 64 bits of `factor`."""
    upper, lower, (f_upper, f_lower) = _upper(values), values & _HALF, divmod(factor % 2**64, 2**32)
    middle = upper * f_lower + _upper(lower * f_lower)
    return upper * f_upper + _upper(middle) + _upper(lower * f_upper + (middle & _HALF))


def _output(high: Tensor, low: Tensor) -> Tensor:
    """The two words' xor, rotated right by the top six bits. Its top 53 bits make the number."""
    mixed, turn = high ^ low, (high >> 58) & 63
    inspector = -1 << (63 - turn) << 1  # the bits that come round. A signed shift would fill them
    rotated = ((mixed >> turn) & ~inspector) | (mixed << (-turn & 63) & inspector)
    return ((rotated >> 11) & (2**53 - 1)).double() * 2.0**-53


def uniforms(generator: np.random.Generator, count: int, device: torch.device) -> Iterator[Tensor]:
    """What `generator.random(count)` would give, again and again. It doesn't move the generator."""
    own = generator.bit_generator.state["state"]
    doubling, whole = _Jump(_MULTIPLIER, own["inc"]), _Jump(1, 0)
    first = _words(doubling.a * own["state"] + doubling.c)
    high, low = (torch.full((1,), word, dtype=torch.int64, device=device) for word in first)
    for bit in range(count.bit_length()):
        if len(low) < count:
            high, low = map(torch.cat, zip((high, low), doubling(high, low), strict=True))
        whole = whole.then(doubling) if count >> bit & 1 else whole
        doubling = doubling.then(doubling)
    high, low = high[:count], low[:count]
    while True:
        yield _output(high, low)
        high, low = whole(high, low)
