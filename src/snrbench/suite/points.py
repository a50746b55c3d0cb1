"""The data of the suite's tasks that have no data set by name. Planning calls these functions."""

from typing import Any

import numpy as np


def tumours() -> dict[str, Any]:
    """The roots of ten columns of scikit-learn's breast cancer data, with half the values missing.

    The perimeter and area are left out. They follow from the radius, and a likelihood that sharp
    varies more between seeds than between estimators.
    """
    from sklearn.datasets import load_breast_cancer  # slow to import

    random = np.random.default_rng(0)
    x = random.permutation(np.sqrt(load_breast_cancer().data[:, [0, 1, *range(4, 12)]]))
    x = ((x - x.mean(0)) / x.std(0)).round(4).astype(np.float32)  # the same on every processor
    x[random.random(x.shape) < 0.5] = np.nan
    return {"train": x[:440], "test": x[440:]}


def answers() -> dict[str, Any]:
    """Simulated answers of 2000 people, each of whom was asked about ten of twelve items."""
    random = np.random.default_rng(0)
    slope, difficulty = random.uniform(0.7, 2, 12), np.linspace(-1.5, 1.5, 12)
    logits = slope * (random.normal(size=(2000, 1)) - difficulty)
    asked = random.random(logits.shape) < 0.8
    right = asked & (random.logistic(size=logits.shape) < logits)
    splits = {"train": slice(1500), "test": slice(1500, None)}
    return {name: {"right": right[rows], "asked": asked[rows]} for name, rows in splits.items()}
