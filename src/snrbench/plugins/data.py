"""A user's function that gives the data."""

import random
import sys
from typing import Any

import numpy as np

from snrbench.plugins.calls import users_code
from snrbench.plugins.code import Named, load_code, locate_code


def seed_globals(seed: int) -> None:
    """Seed the global generators of Python, NumPy and any framework that is imported."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(seed)


def call_for_data(named: Named, path: str | None) -> Any:
    """What the function returns. It is seeded, since planning and a job must get the same."""
    function = load_code(named, locate_code(named, lambda _: path or ""))
    seed_globals(0)
    with users_code(str(named)):
        return function()
