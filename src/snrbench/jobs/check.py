"""The command that checks the user's own models and estimators."""

from pathlib import Path

import yaml

from snrbench.backends import load_backend
from snrbench.config.load import load_study
from snrbench.config.own import Code, Folders, OwnModel
from snrbench.errors import UserError
from snrbench.jobs import own
from snrbench.jobs.grid import Grid
from snrbench.jobs.prepare import make_data
from snrbench.jobs.specs import CheckEstimatorJob
from snrbench.plugins import rules, source


def check(target: str, data: str | None) -> None:
    """`target` is a config file, or the name of a class or a function."""
    if target.lower().endswith((".yaml", ".yml", ".json")):
        if data:
            raise UserError("a config names its own data. Leave out --data")
        try:
            given = yaml.safe_load(Path(target).read_bytes())
        except yaml.YAMLError as error:
            raise UserError(f"{target} is not valid YAML: {error}") from None
        return _check_study(given, Path(target).resolve().parent)
    named = rules.own_name(target)
    if named is None:
        raise UserError(f"give a config, or a name such as 'mine.py:MyModel', not {target!r}")
    code = Code.of(named, Folders())
    load_backend(code.backend, "cpu", "float32")  # so that a missing framework is named
    if isinstance(source.load(named, code.found), type):
        experiment = {"model": {"name": target}, "data": data}
        return _check_study({"experiments": {"check": experiment}}, Path())
    own.check_estimator(CheckEstimatorJob(experiment="", estimator=target, code=code))


def _check_study(given: dict[str, object], folder: Path) -> None:
    config = load_study(given, beside=[folder]).config
    grids = [Grid(config.only(name)) for name in config.experiments]
    for grid in grids:
        if isinstance(grid.experiment.model, OwnModel):
            _check_model(grid, grid.experiment.model)
    for job in {job.estimator: job for grid in grids for job in grid.estimator_checks()}.values():
        own.check_estimator(job)
    print("No mistake was found.")


def _check_model(grid: Grid, model: OwnModel) -> None:
    x, first = own.some_points(make_data(grid.setups[0].data)), None
    for place, name in enumerate(model.backends):
        found = own.checked_model(load_backend(name, "cpu", grid.config.dtype), model, x, 0)
        if first:
            own.check_same(model, first, found)
        first = {key: (shape, found.role(key)) for key, shape in found.shapes.items()}
        sizes = {"theta": 0, "phi": 0}
        for key, value in found.start(0).items():
            sizes[found.role(key)] += value.size
        latents = "discrete" if found.discrete else "reparameterised"
        print(
            f"{model.names[place]} on {name}: {sizes['theta']:,} parameters in θ and "
            f"{sizes['phi']:,} in φ, with {latents} latents"
        )
