"""From an experiment as it was typed to one for each value that its model sweeps."""

import math
import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import product
from typing import Any

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit, unknown
from snrbench.core.estimators import format_number
from snrbench.pipeline.config.fields import Dotted, Section, listed, lower, plain_number
from snrbench.pipeline.config.models import MODELS
from snrbench.pipeline.config.own_model import OwnModel
from snrbench.pipeline.config.schema import Experiment
from snrbench.pipeline.config.validation import known_keys, located, validate
from snrbench.plugins.code import split_name

_OWN = "or a class of your own, as in my_model.py:MyModel"
_CHOICES = f"{', '.join(MODELS)}, {_OWN}"


def expand(name: str, given: Any) -> Iterator[tuple[str, str, Experiment]]:
    """The name, the swept values and the settings of each experiment that a section stands for."""
    where = ["experiments", name]
    section = known_keys(given, Experiment, where)
    at_model = [*where, "model"]
    model = section.get("model")
    model = {"name": model} if isinstance(model, str) else model
    typed = {lower(key): value for key, value in model.items()} if isinstance(model, dict) else {}
    if "name" not in typed:
        if near := get_close_matches("name", map(str, typed), n=1, cutoff=0.7):
            raise located(at_model, f"unknown key {near[0]!r}. Did you mean 'name'?")
        raise located(at_model, f"needs a name, as in {{name: gaussian}}: {_CHOICES}")
    family = lower(str(typed["name"]))
    assert isinstance(model, dict)
    try:
        own = family not in MODELS and split_name(str(typed["name"]))
        model, values = OwnModel.sort_keys(model) if own else (model, {})
    except UserError as error:
        raise located(at_model, error) from None
    if own:
        values = {key: _numbers(value) for key, value in values.items()}
        swept = {k: v for k, v in sorted(values.items()) if isinstance(v, list) and _numeric(v)}
    elif family in MODELS:
        model = values = known_keys(model, MODELS[family], at_model) | {"name": family}
        swept = {
            key: listed(value)
            for key, value in sorted(model.items())
            if key not in MODELS[family].unswept and (isinstance(value, list) or ", " in str(value))
        }
    else:
        raise located([*at_model, "name"], f"{unknown('model', family, MODELS)}, {_OWN}")

    count = math.prod(map(len, swept.values()))
    if count == 0:
        raise located(at_model, "a sweep's list is empty. Give at least one value")
    check_limit(f"the size of the sweep {name}", count, limits.EXPERIMENTS, "List fewer values")
    models: dict[tuple[float, ...], Section] = {}
    for chosen in product(*swept.values()):
        settings = values | dict(zip(swept, chosen, strict=True))
        if own:
            args = _exponents(validate(OwnModel, model, at_model).args)
            if twice := sorted(args.keys() & settings):
                raise located(at_model, f"{twice[0]} is given twice, once under args. Keep one")
            models[chosen] = validate(OwnModel, model | {"args": args | settings}, at_model)
        else:
            built_in = validate(MODELS[family], settings, at_model)
            models[tuple(getattr(built_in, key) for key in swept)] = built_in
    for chosen in sorted(models):
        pairs = list(zip(swept, map(format_number, chosen), strict=True))
        suffix = "".join(f"_{key}-{value}" for key, value in pairs)
        yield (
            name + suffix.replace(".", "p").replace("+", ""),
            ", ".join(f"{key} = {value}" for key, value in pairs),
            validate(Experiment, section | {"model": models[chosen]}, where),
        )


def _numbers(value: Any) -> Any:
    """A constructor's argument, with the numbers that YAML left as text."""
    if isinstance(value, list):
        return [*map(_numbers, value)]
    if isinstance(value, Dotted):
        return float(value)
    return plain_number(value) if isinstance(value, str) else value


def _exponents(value: Any) -> Any:
    """A value under `args`, where only text such as 1e-3 becomes a number."""
    if isinstance(value, dict):
        return {key: _exponents(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [*map(_exponents, value)]
    return float(value) if re.fullmatch(r"-?\d+\.?\d*[eE][-+]?\d\d?", str(value)) else value


def _numeric(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)
