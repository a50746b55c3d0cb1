"""The jobs that check the user's own code, before anything is computed with it."""

import json
import shlex
from collections.abc import Iterable, Mapping

import xarray as xr

from snrbench.backends import load_backend
from snrbench.backends.checks.bernoulli import is_bernoulli
from snrbench.backends.checks.mistakes import check_mistakes
from snrbench.backends.own_model import as_model
from snrbench.backends.protocol import Backend, Inspector
from snrbench.config.data import DataSet
from snrbench.config.model_section import ModelSection
from snrbench.config.own_model import OwnModel
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model
from snrbench.data import Data
from snrbench.jobs.loading import construct_own, open_estimators
from snrbench.jobs.prepare import read_data
from snrbench.measurement.twins import check_own_estimator, verdicts
from snrbench.plan.checks import CheckEstimatorJob, CheckModelJob
from snrbench.store.files import read_dataset
from snrbench.store.provenance import provenance
from snrbench.training.checkpoints import BUFFER, tensor_variable


def checked_model(backend: Backend, section: ModelSection, data: Data, seed: int) -> Model:
    """The model without a job's files. A user's is checked, and starts as `seed` constructs it."""
    if not isinstance(section, OwnModel):
        return section.build(data.train.shape[1])
    try:
        return as_model(checked_own(backend, section, data, seed))
    except UserError as error:
        name = section.names[section.backends.index(backend.name)]
        raise UserError(f"{name}:\n  " + str(error).replace("\n", "\n  ")) from None


def checked_own(backend: Backend, section: OwnModel, data: Data, seed: int) -> Inspector:
    check_mistakes(wrapped := construct_own(backend, section, data, seed))
    if data.presumed and not is_bernoulli(wrapped):
        raise UserError(
            "the images are grey, and the model's likelihood is not seen to be Bernoulli. Set "
            "data.binarize to false to keep them grey, or to true to draw each pixel as a coin "
            f"flip.\nOn the command line: --data {shlex.quote(data.presumed)}"
        )
    return wrapped


def layout(model: Model) -> dict[str, object]:
    return {name: (shape, model.role(name)) for name, shape in model.shapes.items()}


def check_same(model: OwnModel, first: Mapping[str, object], own: Mapping[str, object]) -> None:
    """Raise unless the two backends' classes have the same `layout`."""
    if differing := sorted(name for name in {*first, *own} if first.get(name) != own.get(name)):
        lines = (f"  {k}: {first.get(k, 'none')} against {own.get(k, 'none')}" for k in differing)
        heading = f"{model.name} and {model.tfp} must have the same parameters, shapes and roles"
        raise UserError("\n".join([heading, *lines]))


def check_model(job: CheckModelJob) -> xr.Dataset:
    """Its output holds the starting parameters."""
    setup, model, source = job.setup, job.setup.model, job.setup.data.source
    assert isinstance(model, OwnModel) and isinstance(source, DataSet)
    backend = load_backend(setup.backend, setup.device, setup.dtype)
    data = source.marked(read_data(setup.data.output))
    own = checked_model(backend, model, data, job.seed)
    if job.first != job:
        stored = read_dataset(job.first.output)
        first = {str(name): (one.shape, one.attrs["role"]) for name, one in stored.items()}
        check_same(model, {k: v for k, v in first.items() if v[1] != BUFFER}, layout(own))
    variables = {
        name: tensor_variable(
            name, value, "starting value", role=BUFFER if name in own.buffers else own.role(name)
        )
        for name, value in own.initial(data.train, job.seed).items()
    }
    return xr.Dataset(variables, attrs=provenance(job.to_json(), job.seed, backend))


def check_estimator(job: CheckEstimatorJob) -> str:
    backend = load_backend(job.code.backend, "cpu", "float64")
    (estimator,) = open_estimators(backend, [job.estimator], {job.name: job.code})
    summary = check_own_estimator(backend, estimator)
    print(summary)
    return json.dumps({"summary": summary, "refusal": verdicts(backend).get(estimator)}) + "\n"


def recall_twin_tests(
    backend: Backend, estimators: Iterable[Estimator], checks: Iterable[CheckEstimatorJob]
) -> None:
    """Take over the verdicts that `check_estimator` stored, so that a cell needn't test again."""
    found = {job.estimator: json.loads(job.output.read_bytes())["refusal"] for job in checks}
    for one in estimators:
        if found.get(one.label) is not None:
            verdicts(backend)[one] = found[one.label]
