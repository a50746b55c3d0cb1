"""`snrbench check`: looking for mistakes in the user's own models and estimators."""

import math
from pathlib import Path
from typing import Any

from snrbench.backends import load_backend
from snrbench.backends.estimator_checks import declined, twinless
from snrbench.backends.protocol import Backend
from snrbench.cli.data_option import config_on
from snrbench.compare.trial.state import UNTIMED_SAMPLES, splits
from snrbench.core.errors import UserError
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import Estimator, OwnFunction
from snrbench.core.models import DISCRETE, ROLES, SHARED, Model
from snrbench.pipeline.config.files import read_yaml
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.config.own_model import OwnModel
from snrbench.pipeline.config.paths import Folders
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.check_estimator import CheckEstimatorJob, estimator_checks
from snrbench.pipeline.kinds.prepare_data import as_read, make_data
from snrbench.pipeline.running.loading import open_estimators
from snrbench.pipeline.running.models import check_same, checked_model, layout
from snrbench.plugins.code import Named, load_code, locate_code
from snrbench.plugins.estimators import own_name


def check_target(target: str, data: str | None, guide: str | None = None) -> None:
    """`target` is a config file, or the name of a class or a function."""
    if target.lower().endswith((".yaml", ".yml", ".json")):
        if data or guide:
            raise UserError("a config names its own data and guide. Leave out --data and --guide")
        file = Path(target).absolute()
        config = load_study(read_yaml(file), beside=[file.parent]).config
    else:
        experiment = _experiment(target, guide)
        config = config_on(None if "snr" in experiment else data, "check", experiment)
    grids = [Grid(config.only(name)) for name in config.experiments]
    if config.suite:  # its models are not the user's, and an estimator may decline some of them
        for job in _estimator_checks(grids[0]):
            job.run()
    else:
        for line in as_read(grid.data for grid in grids):
            print(line)
        for grid in grids:
            if grid.experiment.code or grid.experiment.model.record.users_code:
                _check_experiment(grid)
    print("No mistake was found.")


def _experiment(target: str, guide: str | None) -> dict[str, Any]:
    """An experiment that has the class as its model, or the function on the Gaussian model."""
    named = own_name(target)
    if named is None:
        raise UserError(f"give a config, or a name such as 'mine.py:MyModel', not {target!r}")
    if guide:
        return {"model": {"name": target, "guide": guide}}
    found = locate_code(named, Folders().resolve)
    load_backend(found.backend, "cpu", "float32")  # hides its banners, or says it is missing
    if isinstance(code := load_code(named, found), type) and not _is_estimator(code):
        return {"model": target}
    return {"model": "gaussian", "snr": {"estimators": target, "M": 3, "K": [2, 5, 64]}}


def _is_estimator(code: type) -> bool:
    return OwnFunction(code).learns and not hasattr(code, "q")


def _estimator_checks(grid: Grid) -> list[CheckEstimatorJob]:
    return estimator_checks(grid.fastest, grid.experiment.all_estimators, grid.experiment.code)


def _check_experiment(grid: Grid) -> None:
    model, code = grid.experiment.model, grid.experiment.code or {}
    data, models = make_data(grid.data), {}
    wanted = model.backends if isinstance(model, OwnModel) else [c.backend for c in code.values()]
    backends = {name: load_backend(name, "cpu", grid.config.dtype) for name in wanted}
    for name, backend in backends.items():
        models[name] = checked_model(backend, model, data, 0)
        if isinstance(model, OwnModel):
            print(_summary(model.names[model.backends.index(name)], name, models[name]))
            for line in (*models[name].notes, *_declined(backend, models[name])):
                print(f"  {line}")
    if isinstance(model, OwnModel) and model.tfp:
        check_same(model, layout(models["torch"]), layout(models["tfp"]))

    snr, train = grid.experiment.snr, grid.experiment.train
    for job in _estimator_checks(grid):
        job.run()
        backend, loaded = backends[job.code.backend], models[job.code.backend]
        (estimator,) = open_estimators(backend, [job.estimator], code)
        cells = {(r.M, r.K) for r in (train.runs if train else ()) if r.estimator == job.estimator}
        cells.update(snr.cells if snr and job.estimator in snr.estimators else ())
        for trial in grid.experiment.trials(0):
            samples = int(trial.budget) if trial.unit == "samples" else UNTIMED_SAMPLES
            cells.update(
                splits(samples, loaded.discrete)
                if job.estimator in (trial.estimators or ())
                else ()
            )
        parameters = loaded.initial(data.train, 0)
        lines = [
            f"  M = {M:,}, K = {K:,} is declined: {reason}"
            for M, K in sorted(cells)
            if (reason := declined(backend, loaded, parameters, estimator, M, K))
        ]
        if len(lines) == len(cells):
            raise UserError("\n".join([f"{job.estimator} runs in no cell:", *lines]))
        for line in lines:
            print(line)


def _declined(backend: Backend, model: Model) -> list[str]:
    """The built-in estimators that the model's traits rule out."""
    by_reason: dict[str, list[str]] = {}
    for name in (
        k for k, one in BUILT_IN.items() if (model.discrete if one.draws else twinless(model))
    ):
        by_reason.setdefault(declined(backend, model, {}, Estimator(name), 1, 2), []).append(name)
    return [
        f"{', '.join(names)}: declined, since {why}." for why, names in by_reason.items() if why
    ]


def _summary(named: Named, backend: str, model: Model) -> str:
    sizes = dict.fromkeys((*ROLES, SHARED), 0)
    for name, shape in model.shapes.items():
        sizes[model.role(name)] += math.prod(shape)
    shared = f", {sizes[SHARED]:,} shared" if sizes[SHARED] else ""
    kinds = {"": "reparameterised latents", DISCRETE: "discrete latents"}
    kind = kinds.get(model.traits.no_path, "no gradient through z")
    return (
        f"{named} runs on {backend}, with {sizes['theta']:,} parameters in θ and "
        f"{sizes['phi']:,} in φ{shared}, and {kind}"
    )
