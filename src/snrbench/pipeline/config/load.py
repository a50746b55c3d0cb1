"""From what the user typed to a checked config, or to an error that names the key and the fix."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit, folded
from snrbench.data.sources import Source, Summary
from snrbench.pipeline import TEMPLATE
from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.files import layers, overlay, read_yaml
from snrbench.pipeline.config.own import estimator_code
from snrbench.pipeline.config.paths import Folders
from snrbench.pipeline.config.schema import Config, Experiment
from snrbench.pipeline.config.suite import FIXED, Suite
from snrbench.pipeline.config.sweeps import expand
from snrbench.pipeline.config.validation import known_keys, located, validate

CONFIG, SUITE = Path("config", "config.yaml"), Path("config", "suite.yaml")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,100}")
_EXAMPLE = "{toy: {model: {name: gaussian}}}"


class Study(NamedTuple):
    config: Config
    sweeps: dict[str, dict[str, str]]  # each sweep's experiments, and the values that they take

    def sweep_of(self, experiment: str) -> str | None:
        return next((name for name, members in self.sweeps.items() if experiment in members), None)


def default_config(folder: Path) -> Path:
    """The working directory's, or else that beside the Snakefile in `folder`, or the package's."""
    files = (place / name for place in (Path(), folder) for name in (CONFIG, SUITE))
    return next((file for file in files if file.exists()), TEMPLATE / CONFIG)


def workflow_study(merged: dict[str, Any], files: Sequence[Path], default_file: Path) -> Study:
    """`merged` is what Snakemake made of the config `files` and of `--config`.

    A key in a file replaces that key of the default file whole, so experiments never merge.
    """
    of_files, overrides = layers(merged, files)
    given, default = _top_level(of_files), _top_level(read_yaml(default_file))
    own, asked = _names_a_model(overrides), {*given, *map(folded, overrides)}
    if own or "experiments" in given:
        default.pop("experiments", None)
        default.pop("suite", None)
    if "suite" in asked:
        default = {k: v for k, v in default.items() if k not in ("experiments", *FIXED)}
    beside = files if own or given.keys() & {"experiments", "suite"} else [default_file]
    return load_study(overlay(default | given, overrides), beside=[file.parent for file in beside])


def _top_level(given: Any) -> dict[str, Any]:
    """A `suite` with no keys under it still asks for the suite."""
    known = known_keys(given, Config, [])
    return {"suite": {}} | known if "suite" in map(folded, given) else known


def _names_a_model(overrides: dict[str, Any]) -> bool:
    """Whether `--config` has experiments of its own, and not just changes to the default ones."""

    def entry(section: Any, key: str) -> Any:
        pairs = section.items() if isinstance(section, dict) else ()
        return next((value for typed, value in pairs if folded(typed) == key), None)

    experiments = entry(overrides, "experiments")
    sections = experiments.values() if isinstance(experiments, dict) else ()
    models = [entry(section, "model") for section in sections]
    return any(isinstance(model, str) or entry(model, "name") for model in models)


def load_study(given: dict[str, Any], beside: Sequence[Path] = ()) -> Study:
    """`beside` has the folders of the files that `given` came from."""
    raw = _top_level(given)
    if "suite" in raw:
        raw = _with_tasks(raw, Folders(beside))
    if not raw.get("experiments") or not isinstance(raw["experiments"], dict):
        raise UserError(f"experiments: name at least one, as in {_EXAMPLE}")

    experiments: dict[str, Experiment] = {}
    sweeps: dict[str, dict[str, str]] = {}
    backends = validate(Config, raw | {"experiments": {}}).backends
    pages, summaries = {"index"}, dict[str, Summary]()

    def summarise(source: Source) -> Summary:
        """Experiments often share their data, which is then read once."""
        if repr(source) not in summaries:
            summaries[repr(source)] = source.summary()
        return summaries[repr(source)]

    if {"model", "snr", "train"} & set(map(folded, raw["experiments"])) and not all(
        isinstance(one, dict) and "model" in map(folded, one) for one in raw["experiments"].values()
    ):
        raise UserError(f"experiments: put each one's sections under a name, as in {_EXAMPLE}")
    cells = 0
    for typed, section in raw["experiments"].items():
        name = str(typed)
        _claim(name, pages)
        for member, values, experiment in expand(name, section):
            if values:
                _claim(member, pages)
                sweeps.setdefault(name, {})[member] = values
            # The plan checks this limit exactly. Here it stops a sweep of large grids early.
            cells += len(experiment.snr.cells) if experiment.snr else 0
            check_limit("the number of jobs", cells, limits.JOBS, "Make the grid smaller")
            size = len(experiment.model_dump_json(exclude_none=True).encode())
            check_limit(f"the size of {name} in bytes", size, limits.EXPERIMENT_BYTES, "Split it")
            try:
                found = _with_files(experiment, Folders(beside), backends)
                experiments[member] = _with_data(found, summarise)
            except (UserError, OSError) as error:
                raise located(["experiments", name], error) from None
        check_limit("the number of experiments", len(experiments), limits.EXPERIMENTS, "List fewer")
    return Study(validate(Config, raw | {"experiments": experiments}), sweeps)


def _with_tasks(raw: dict[str, Any], folders: Folders) -> dict[str, Any]:
    """A config of the suite, with an experiment for each task."""
    if "experiments" in raw:
        raise UserError("a config has either a suite or experiments. Give each a file of its own")
    suite = validate(Suite, raw["suite"], ["suite"])
    config = validate(Config, FIXED | raw | {"experiments": {}, "suite": suite})
    for key in (key for key, value in FIXED.items() if getattr(config, key) != value):
        raise UserError(
            f"{key}: the suite's tasks are fixed, and run on PyTorch in float32 with seeds of "
            "their own. Remove it"
        )
    try:
        check_limit("their number", len(suite.labels), limits.ESTIMATORS, "List fewer")
        for name, code in estimator_code(suite.estimators, folders).items():
            if code.backend != "torch":
                raise UserError(f"{name} is written for {code.backend}, and the suite for torch")
    except (UserError, OSError) as error:
        raise located(["suite", "estimators"], error) from None
    # A GPU draws other noise than the stored results had, so the small size uses none unasked.
    unasked = suite.size == "small" and config.device == "auto" and not config.gpu
    device = {"device": "cpu"} if unasked else {}
    return raw | FIXED | device | {"suite": suite, "experiments": suite.experiments()}


def _with_files(experiment: Experiment, folders: Folders, backends: Sequence[str]) -> Experiment:
    """Find the files that it names, and keep the backends that its model exists on."""
    model, data, asked = experiment.model, experiment.data, experiment.backends or backends
    update: dict[str, Any] = {"code": estimator_code(experiment.all_estimators, folders) or None}
    if data:
        update["data"] = data.located(folders)
    model = update["model"] = model.located(folders)
    usable = tuple(name for name in asked if name in model.backends)
    # A stored config names the backends of a user's model, even where it has all that were asked.
    update["backends"] = usable if model.record.users_code else experiment.backends
    written = {name: [code.backend] for name, code in (update["code"] or {}).items()}
    written = {model.name: model.backends} | written
    for name, own in written.items():
        if not set(own) & set(asked):
            raise UserError(f"{name} is written for {own[0]}, but this runs on {asked[0]} alone")
        asked = usable
    return experiment.model_copy(update=update)


def _with_data(experiment: Experiment, summarise: Callable[[Source], Summary]) -> Experiment:
    """Read the experiment's files, check its sizes against them, and note their fingerprint."""
    model, snr = experiment.model, experiment.snr
    if drawn := model.drawn_points(0):
        features, points = drawn.features, drawn.points
    else:
        data = experiment.data or DataSet()
        features, points, found, fields, _, own = summarise(data.source(model.binary(data)))
        if own and data.validation not in (0, own):
            raise UserError(
                f"the data have {own} validation points already. Remove data.validation"
            )
        data = data.model_copy(update={"validation": own or data.validation})
        if not model.record.users_code and (fields != 1 or data.missing == "keep"):
            raise UserError(
                f"the {model.name} model takes one array of points, with no missing values. "
                "Give it that, or use a model of your own"
            )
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
        if experiment.advice and experiment.trial and not data.validation and fields:
            advice = experiment.advice.model_copy(
                update={"trial": experiment.trial.holding_out(points)}
            )
            experiment = experiment.model_copy(update={"advice": advice})
    model.check_size(features)
    if snr and (snr.batch_size or 0) > points:
        raise UserError(
            f"snr.batch_size is {snr.batch_size}, but there are only {points} training points. "
            "Lower it"
        )
    return experiment


def _claim(name: str, pages: set[str]) -> None:
    if not _NAME.fullmatch(name):
        raise UserError(
            f"experiments: rename {name!r}. A name is up to 100 letters, digits, - and _"
        )
    # Some file systems ignore case.
    if name.lower() in pages:
        raise UserError(f"experiments: rename {name!r}. Another page of the report has that name")
    pages.add(name.lower())
