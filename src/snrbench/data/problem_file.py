"""A Gaussian problem from the user's JSON file, for `snrbench snr`."""

import json
import math
import sys
from collections import Counter
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.core.models import Array, Gaussian, Parameters
from snrbench.data.formats import reading


def read_problem(path: Path) -> tuple[Gaussian, Parameters, Array]:
    """The model, its parameters and the points x [N, D], from a JSON file."""

    def once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise UserError(f"{key} is given twice. Keep one")
        return dict(pairs)

    with reading(path):
        check_limit("its size in bytes", path.stat().st_size, limits.FILE_BYTES, "Use fewer points")
        try:
            content = json.loads(path.read_bytes(), object_pairs_hook=once)
        except UserError:
            raise
        except (ValueError, RecursionError) as error:
            raise UserError(f"is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object with the keys x, mu, A and b")
    # A key that is spelt exactly wins over one in another case.
    content = {key.strip().lower(): value for key, value in content.items()} | content

    def read(key: str, default: Any = None) -> Array:
        value = content.get(key, content.get(key.lower(), default))
        if value is None:
            raise UserError(f"{path} has no {key!r}. It needs x, mu, A and b")
        try:
            array = np.array(value, dtype=np.float64)
        except (TypeError, ValueError, OverflowError):
            raise UserError(
                f"{path}: {key} must hold only numbers, in rows of one length"
            ) from None
        if not np.isfinite(array).all():
            raise UserError(f"{path}: {key} holds a value that is missing or not finite")
        return array

    x, variance = read("x"), read("variance", Gaussian.variance)
    # Other keys are ignored, so a misspelt one would leave the default in place.
    if "variance" not in content and (near := get_close_matches("variance", content, 1, 0.85)):
        hint = f"{path} has {near[0]!r}, which is ignored. Did you mean 'variance'?"
        print(f"Note: {hint}", file=sys.stderr)
    if x.ndim != 2 or x.size == 0:
        raise UserError(
            f"{path}: x must be a list of points, such as [[1, 2]], not shape {x.shape}"
        )
    if variance.ndim != 0 or variance <= 0:
        raise UserError(f"{path}: variance must be one number above 0")
    model = Gaussian(x.shape[1], float(variance))
    parameters = {name: read(name) for name in model.shapes}
    for name, shape in model.shapes.items():
        if parameters[name].size == math.prod(shape) == 1:  # a single value for a list of one
            parameters[name] = parameters[name].reshape(shape)
        if parameters[name].shape != shape:
            raise UserError(
                f"{path}: {name} has shape {parameters[name].shape}, "
                f"but x's {model.latent} columns call for {shape}"
            )
    return model, parameters, x
