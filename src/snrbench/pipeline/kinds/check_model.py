"""Checking a user's model before any job computes with it. The output holds its starting values."""

from collections.abc import Iterable, Mapping

from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.own import Code
from snrbench.pipeline.config.own_model import OwnModel
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds.check_estimator import estimator_checks
from snrbench.pipeline.kinds.prepare_data import read_data
from snrbench.pipeline.runs import Setup


class CheckModelJob(Job):
    rule, pattern = "check_model", "results/{experiment}/jobs/model/{backend}/{job}.nc"
    setup: Setup
    seed: int

    @property
    def first(self) -> "CheckModelJob":
        """The job whose parameters every backend starts from."""
        setup = self.setup.model_copy(update={"backend": self.setup.model.backends[0]})
        return CheckModelJob(setup=setup, seed=self.seed)

    @property
    def needs(self) -> list[Job]:
        return [self.setup.data, *([self.first] if self.first != self else [])]

    def is_heavy(self, grid: Grid) -> bool:
        return False

    def run(self) -> Dataset:
        import xarray as xr

        from snrbench.backends import load_backend
        from snrbench.pipeline.running.models import check_same, checked_model, layout
        from snrbench.training.checkpoints import BUFFER, tensor_variable

        setup, model, source = self.setup, self.setup.model, self.setup.data.source
        assert isinstance(model, OwnModel) and isinstance(source, DataSet)
        backend = load_backend(setup.backend, setup.device, setup.dtype)
        data = source.marked(read_data(setup.data.output))
        own = checked_model(backend, model, data, self.seed)
        if self.first != self:
            stored = self.first.read()
            first = {str(name): (one.shape, one.attrs["role"]) for name, one in stored.items()}
            check_same(model, {k: v for k, v in first.items() if v[1] != BUFFER}, layout(own))
        variables = {}
        for name, value in own.initial(data.train, self.seed).items():
            role = BUFFER if name in own.buffers else own.role(name)
            variables[name] = tensor_variable(name, value, "starting value", role=role)
        return self.made(xr.Dataset(variables), self.seed, backend)


def model_needs(
    setup: Setup, seed: int, labels: Iterable[str] = (), code: Mapping[str, Code] | None = None
) -> list[Job]:
    """The jobs that it takes to open the model at that seed's start, with those estimators."""
    checked = [CheckModelJob(setup=setup, seed=seed)] if setup.model.record.users_code else []
    return [setup.data, *checked, *estimator_checks(setup, labels, code)]
