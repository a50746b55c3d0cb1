"""From what the user typed to a checked config, or to an error that names the key and the fix."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import ValidationError

from snrbench import limits
from snrbench.architectures import parameter_count
from snrbench.config.data import DataSet
from snrbench.config.fields import Section, canonical_keys, lower
from snrbench.config.schema import MODELS, Config, Experiment, GaussianModel
from snrbench.data.sources import Source, Summary
from snrbench.errors import UserError, check_limit, unknown
from snrbench.estimators import format_number

S = TypeVar("S", bound=Section)

_NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")
_NO_NUMBER = ("hidden", "top_hidden", "likelihood")  # so a list there is no sweep
_PHRASES = {
    "Input should be a valid dictionary": "must be a section of keys and values",
    "Input should be a valid integer": "must be a whole number",
    "Input should be a valid number": "must be a number",
    "Input should be a valid string": "must be a name",
}


class Study(NamedTuple):
    config: Config
    sweeps: dict[str, dict[str, str]]  # each sweep's experiments, and the values that they take


def load_study(given: dict[str, Any], default_file: Path | None = None) -> Study:
    """A key in `given` replaces that key of the default file whole, so experiments never merge."""
    raw = _section(given, Config, [])
    if default_file is not None:
        try:
            defaults = yaml.safe_load(default_file.read_bytes())
        except yaml.YAMLError as error:
            raise UserError(f"{default_file} is not valid YAML: {error}") from None
        raw = _section(defaults or {}, Config, []) | raw
    if not raw.get("experiments") or not isinstance(raw["experiments"], dict):
        raise UserError("experiments: name at least one, as in {toy: {model: {name: gaussian}}}")

    experiments: dict[str, Experiment] = {}
    sweeps: dict[str, dict[str, str]] = {}
    pages, summarise = {"index"}, cache(Source.summary)
    for typed, section in raw["experiments"].items():
        name = str(typed)
        _claim(name, pages)
        for member, values, experiment in _expand(name, section):
            if values:
                _claim(member, pages)
                sweeps.setdefault(name, {})[member] = values
            try:
                experiments[member] = _with_data(experiment, summarise)
            except (UserError, OSError) as error:
                raise _located(["experiments", name], error) from None
        check_limit("the number of experiments", len(experiments), limits.EXPERIMENTS, "List fewer")
    return Study(validate(Config, raw | {"experiments": experiments}), sweeps)


def _with_data(experiment: Experiment, summarise: Callable[[Source], Summary]) -> Experiment:
    """Read the experiment's files, check its sizes against them, and note their fingerprint."""
    model, snr = experiment.model, experiment.snr
    if isinstance(model, GaussianModel):
        features, points = model.dim, model.points
    else:
        data = experiment.data or DataSet()
        features, points, found = summarise(data.source(model.likelihood == "bernoulli"))
        if data.fingerprint not in (None, found):
            raise UserError(
                f"{data.path or data.name} is not the data that this config was made with. "
                "To use it all the same, remove data.fingerprint"
            )
        if data.validation >= points:
            raise UserError(
                f"data.validation is {data.validation}, but there are only {points} training "
                "points. Lower it"
            )
        points -= data.validation
        data = data.model_copy(update={"fingerprint": found})
        experiment = experiment.model_copy(update={"data": data})
    count = parameter_count(model.architecture(features))
    check_limit("the model's number of parameters", count, limits.PARAMETERS, "Make it smaller")
    if snr and (snr.batch_size or 0) > points:
        raise UserError(
            f"snr.batch_size is {snr.batch_size}, but there are only {points} training points. "
            "Lower it"
        )
    return experiment


def validate(section: type[S], given: Any, where: Sequence[str] = ()) -> S:
    """`given` as a `section`, or its first error."""
    try:
        return section.model_validate(given)
    except ValidationError as errors:
        error = errors.errors()[0]
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    else:
        message = next(
            (plain for start, plain in _PHRASES.items() if error["msg"].startswith(start)),
            error["msg"]
            .replace("Input should", "must")
            .replace("greater than or equal to", "at least"),
        )
        message += f", not {error['input']!r:.60}"
    path = [*where, *(part for part in error["loc"] if isinstance(part, str))]
    raise _located(path, message)


def _located(path: Sequence[str], message: object) -> UserError:
    return UserError(f"{'.'.join(path)}: {message}" if path else str(message))


def _section(given: Any, section: type[Section], where: Sequence[str]) -> dict[str, Any]:
    if not isinstance(given, dict):
        keys = ", ".join(section.model_fields)
        raise _located(where, f"must be a section with keys from {keys}, not {given!r:.60}")
    try:
        return canonical_keys(given, section.model_fields)
    except UserError as error:
        raise _located(where, error) from None


def _claim(name: str, pages: set[str]) -> None:
    if not _NAME.fullmatch(name):
        raise UserError(
            f"experiments: rename {name!r}. A name is up to 100 letters, digits, - and _"
        )
    # Some file systems ignore case.
    if name.lower() in pages:
        raise UserError(f"experiments: rename {name!r}. Another page of the report has that name")
    pages.add(name.lower())


def _expand(name: str, given: Any) -> Iterator[tuple[str, str, Experiment]]:
    """The name, the swept values and the settings of each experiment that a section stands for."""
    where = ["experiments", name]
    section = _section(given, Experiment, where)
    at_model = [*where, "model"]
    model = section.get("model")
    model = {"name": model} if isinstance(model, str) else model
    typed = {lower(key): value for key, value in model.items()} if isinstance(model, dict) else {}
    if "name" not in typed:
        raise _located(at_model, f"needs a name: {' or '.join(MODELS)}, as in {{name: gaussian}}")
    kind = lower(str(typed["name"]))
    if kind not in MODELS:
        raise _located([*at_model, "name"], unknown("model", kind, MODELS))
    model = _section(model, MODELS[kind], at_model) | {"name": kind}

    swept = {k: v for k, v in sorted(model.items()) if isinstance(v, list) and k not in _NO_NUMBER}
    count = math.prod(map(len, swept.values()))
    if count == 0:
        raise _located(at_model, "a sweep's list is empty. Give at least one value")
    check_limit(f"the size of the sweep {name}", count, limits.EXPERIMENTS, "List fewer values")
    models = dict.fromkeys(
        validate(MODELS[kind], model | dict(zip(swept, values, strict=True)), at_model)
        for values in product(*swept.values())
    )
    for checked in sorted(models, key=lambda one: [getattr(one, key) for key in swept]):
        values = [(key, format_number(getattr(checked, key))) for key in swept]
        suffix = "".join(f"_{key}-{value}" for key, value in values)
        yield (
            name + suffix.replace(".", "p").replace("+", ""),
            ", ".join(f"{key} = {value}" for key, value in values),
            validate(Experiment, section | {"model": checked}, where),
        )
