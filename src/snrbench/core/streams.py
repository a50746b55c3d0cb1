"""Named random streams, each keyed by a seed and by only the settings that it depends on."""

import hashlib
import json

import numpy as np

# SplitMix64's step, and its shifts and factors. With them, a backend makes more random numbers from
# one normal of its noise, where drawing those would change the noise of everything else.
STEP = -0x61C8864680B583EB
MIXES = ((30, -0x40A7B892E31B1A47), (27, -0x6B2FB644ECCEEE15))


def stream_key(seed: int, name: str, *settings: int | str) -> int:
    """A 128-bit key. It is part of the results: changing how it is made changes every number."""
    text = json.dumps([seed, name, *settings])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:16])


def stream(seed: int, name: str, *settings: int | str, skip: int = 0) -> np.random.Generator:
    """The stream's generator, advanced as if `skip` uniform numbers had been drawn."""
    return np.random.Generator(np.random.PCG64(stream_key(seed, name, *settings)).advance(skip))
