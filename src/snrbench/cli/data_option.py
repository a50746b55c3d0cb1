"""`--data`: a name, a file, or a config's whole data section."""

from typing import Any

import yaml

from snrbench.core.errors import UserError
from snrbench.pipeline.config.data import DataSet, data_shorthand
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.config.validation import known_keys

_EXAMPLE = "--data '{path: points.csv, header: true}'"


def config_on(data: str | None, name: str, experiment: dict[str, Any]) -> Config:
    """The checked config of one experiment, which runs on what `--data` says."""
    experiment = {"data": data_section(data)} | experiment
    try:
        return load_study({"experiments": {name: experiment}}).config
    except UserError as error:
        # A message about a CSV names a config's keys, so say where they go without a config.
        if data and f"{data.rpartition('/')[2]}: " in str(error) and not _is_section(data):
            raise UserError(f"{error}\nTo set a key, write it as {_EXAMPLE}") from None
        raise


def data_section(typed: str | None) -> dict[str, Any] | None:
    if not typed or not _is_section(typed):
        return data_shorthand(typed) if typed else None
    try:
        return known_keys(yaml.safe_load(typed), DataSet, ["--data"])
    except (yaml.YAMLError, RecursionError):
        raise UserError(
            f"--data is not valid YAML. Quote each mark, and write it as {_EXAMPLE}"
        ) from None


def _is_section(typed: str) -> bool:
    return typed.lstrip().startswith("{") and ":" in typed
