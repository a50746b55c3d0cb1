"""The config that makes a page again."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import yaml

Settings: TypeAlias = dict[str, Any]  # a config of one experiment, as JSON gives it


def experiment_of(settings: Settings) -> dict[str, Any]:
    (experiment,) = settings["experiments"].values()
    return dict(experiment)


def as_yaml(settings: Settings) -> str:
    """The config as YAML. It gives the path of each user's file, since it is saved elsewhere."""
    experiment = experiment_of(settings)
    model = experiment["model"]
    names = (model[key] for key in ("name", "tfp", "guide") if key in model)
    code = dict(zip(names, model.get("code", ()), strict=False))
    paths = {
        name: f"{found['path']}:{name.rpartition(':')[2]}"
        for name, found in (code | experiment.get("code", {})).items()
        if "path" in found
    }

    def located(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                k: inner if k == "args" else located(inner)
                for k, inner in value.items()
                if k != "code"
            }
        if isinstance(value, list):
            return [*map(located, value)]
        for name, path in paths.items():
            if isinstance(value, str) and f"{value}:".startswith(f"{name}:"):
                return path + value.removeprefix(name)
        return value

    return str(yaml.safe_dump(located(settings), sort_keys=False, default_flow_style=None))


def swept(name: str, members: Mapping[str, Settings]) -> Settings:
    """The sweep that has these members, each under its values as in "dim = 5, points = 8"."""
    setting, first = next(iter(members.items()))
    models = [experiment_of(member)["model"] for member in members.values()]
    lists = {
        key: sorted({model.get("args", model)[key] for model in models})
        for key in (pair.partition(" = ")[0] for pair in setting.split(", "))
    }
    # Only outside `args` is a list a sweep of a user's model.
    model = models[0] | lists
    if "args" in model:
        model["args"] = {key: value for key, value in model["args"].items() if key not in lists}
    return first | {"experiments": {name: experiment_of(first) | {"model": model}}}
