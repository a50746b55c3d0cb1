"""The tasks, at each size. Any change to one changes its results, so raise `VERSION` with it."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from snrbench.compare.trial.state import baseline_label
from snrbench.core.models import FAMILIES

VERSION = 2
BATCH_SIZE, SCHEDULE = 20, "constant"
_MODELS, _POINTS = "snrbench.suite.models", "snrbench.suite.points"


@dataclass(frozen=True)
class Task:
    """`model` and `data` are as in a config. The defaults are those of the small size."""

    model: dict[str, Any]
    data: dict[str, Any] | None
    epochs: int
    rates: tuple[float, ...]  # rising
    splits: tuple[tuple[int, int], ...] = ((1, 16), (4, 4))  # M and K, with one product
    tuning_seeds: tuple[int, ...] = (0,)
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)  # others, so that a lucky rate doesn't count twice
    validation_samples: int = 256
    test_samples: int = 1024
    replicates: int = 500
    reference_K: int = 2000
    long: bool = False  # each run is a job of its own, and saves checkpoints

    @property
    def baseline(self) -> str:
        family = FAMILIES.get(self.model["name"])
        return baseline_label(bool(family and family.discrete), self.splits[0][1])

    @property
    def fingerprint(self) -> str:
        settings = json.dumps([VERSION, BATCH_SIZE, asdict(self)], sort_keys=True)
        return hashlib.sha256(settings.encode()).hexdigest()[:12]


def split_label(M: int, K: int) -> str:
    return f"M{M}-K{K}"


def _gaussian(dim: int, offset: float) -> dict[str, Any]:
    return {"name": "gaussian", "dim": dim, "points": 1000, "offset": offset}


_DIGITS = {"name": "digits", "validation": 200}
_LOW, _WIDE = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2), (1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
_NARROW = (1e-3, 2e-3, 5e-3, 1e-2, 2e-2)
_TWO_LAYERS = {"name": "vae", "stochastic_layers": 2}
_MIWAE = {"name": f"{_MODELS}:Miwae", "features": 10, "latent": 2}

_SMALL = {
    "gaussian-near": Task(_gaussian(20, 0.01), None, 6, _LOW),
    "gaussian-far": Task(_gaussian(20, 1), None, 12, _WIDE),
    "gaussian-wide": Task(_gaussian(100, 0.1), None, 10, _WIDE),
    "mixture": Task(
        {"name": "gmm", "components": 5, "points": 1000, "offset": 0.5},
        None,
        12,
        _WIDE,
        replicates=5000,  # with fewer, the rare large weights go unseen
    ),
    "vae": Task({"name": "vae", "latent": 8, "hidden": [64]}, _DIGITS, 20, _NARROW),
    "vae-two-layers": Task(
        _TWO_LAYERS | {"latent": 8, "hidden": [48], "top_latent": 4, "top_hidden": [16]},
        _DIGITS,
        16,
        _NARROW,
    ),
    "belief-network": Task({"name": "sbn", "layers": [16]}, _DIGITS, 20, _WIDE),
    "categorical": Task(
        {"name": "categorical", "latent": 3, "classes": 4, "hidden": [32]}, _DIGITS, 16, _WIDE
    ),
    "missing-data": Task(
        _MIWAE | {"hidden": 32},
        {"name": f"{_POINTS}:tumours", "missing": "keep", "validation": 100},
        24,
        (5e-4, 1e-3, 2e-3, 5e-3, 1e-2),
    ),
    "item-response": Task(
        {"name": f"{_MODELS}:ItemResponse", "items": 12},
        {"name": f"{_POINTS}:answers", "validation": 500},
        8,
        _WIDE,
    ),
}

_ON_MNIST: dict[str, Any] = {
    "data": {"name": "mnist", "validation": 10_000},
    "epochs": 40,
    "rates": _LOW,
    "long": True,
}
# What the full size changes of a task, besides what `_full` changes of them all.
_LARGER: dict[str, dict[str, Any]] = {
    "gaussian-wide": {"model": _gaussian(300, 0.1)},
    "vae": _ON_MNIST | {"model": {"name": "vae"}},
    "vae-two-layers": _ON_MNIST | {"model": _TWO_LAYERS},
    "belief-network": _ON_MNIST | {"model": {"name": "sbn", "layers": [200]}},
    "categorical": _ON_MNIST | {"model": {"name": "categorical"}},
    "missing-data": {"model": _MIWAE | {"hidden": 128}, "rates": _LOW},
}


def _full(name: str, small: Task) -> Task:
    larger = replace(
        small,
        epochs=4 * small.epochs,
        splits=((1, 64), (8, 8)),
        tuning_seeds=(0, 6),
        validation_samples=1024,
        test_samples=5000,
        replicates=10 * small.replicates,
        reference_K=5000,
    )
    return replace(larger, **_LARGER.get(name, {}))


SIZES = {"small": _SMALL, "full": {name: _full(name, task) for name, task in _SMALL.items()}}
TASKS = tuple(_SMALL)
