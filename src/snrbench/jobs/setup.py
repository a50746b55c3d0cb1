"""Opening a job's backend, model and data."""

from snrbench.architectures import Architecture
from snrbench.backends import Backend, load_backend
from snrbench.config.own import OwnModel
from snrbench.data import Data
from snrbench.jobs.own import own_architecture
from snrbench.jobs.prepare import read_data
from snrbench.jobs.specs import Setup


def architecture(backend: Backend, setup: Setup, data: Data) -> Architecture:
    if not isinstance(setup.model, OwnModel):
        return setup.model.architecture(data.train.shape[1])
    return own_architecture(backend, setup, data)


def open_setup(setup: Setup) -> tuple[Backend, Architecture, Data]:
    data = read_data(setup.data.output)
    backend = load_backend(setup.backend, setup.device, setup.dtype)
    return backend, architecture(backend, setup, data), data
