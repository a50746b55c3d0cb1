import gc
import os
import shutil

import pytest
from hypothesis import settings

from snrbench.backends import learning, load_backend
from snrbench.stats import missing

# The tests' tensors are small, and threads only slow them down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# The frameworks hold millions of objects, and scanning them often takes much of a test's time.
gc.set_threshold(200_000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    """`pytest -m cuda` must run where the other files' imports are missing."""
    other = collection_path.is_file() and collection_path.name != "test_cuda.py"
    return True if other and config.option.markexpr == "cuda" else None


@pytest.fixture(scope="session", autouse=True)
def every_nan_has_a_reason():
    """Fail any test that makes a result with a NaN whose cause is not known."""
    found = missing.missing_values

    def known(dataset):
        gaps = list(found(dataset))
        assert [one.name for one in gaps if one.reason == missing.UNKNOWN] == []
        return gaps

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(missing, "missing_values", known)
        yield


@pytest.fixture(params=["torch", "tfp"])
def backend(request):
    return load_backend(request.param, "cpu", "float64")


@pytest.fixture
def eager(tfp64):
    """For a test of formulas, in which TensorFlow would spend its time tracing."""
    with tfp64.uncompiled():
        yield


@pytest.fixture
def short_fit(monkeypatch):
    """For a test over every estimator, which would spend its time fitting nvil."""
    monkeypatch.setitem(learning.Settings._field_defaults, "fit_steps", 3)


@pytest.fixture
def torch32():
    return load_backend("torch", "cpu", "float32")


@pytest.fixture
def torch64():
    return load_backend("torch", "cpu", "float64")


@pytest.fixture
def tfp32():
    return load_backend("tfp", "cpu", "float32")


@pytest.fixture
def tfp64():
    return load_backend("tfp", "cpu", "float64")


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """The study of fixtures/tiny.yaml. Its tests share the xdist group "study"."""
    from workspace import Workspace

    workspace = Workspace(tmp_path_factory.mktemp("the study's é"))
    workspace.run_here()
    return workspace


@pytest.fixture
def copy(finished, tmp_path):
    """A finished study that a test may change."""
    return type(finished)(shutil.copytree(finished.path, tmp_path / "copy"))


@pytest.fixture
def empty(tmp_path):
    from workspace import Workspace  # here, since a bare GPU machine can't import it

    return Workspace(tmp_path)
