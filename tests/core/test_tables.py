"""Each layer's table has an entry for every record, and a missing one is never guessed."""

import numpy as np
import pytest
from helpers import ALL, DISCRETE, DRAWING, EVERY_MODEL, MODELS, cell_of, problem_for

from snrbench.backends.tfp.estimators import built_in as tfp_estimators
from snrbench.backends.tfp.estimators import discrete as tfp_discrete
from snrbench.backends.tfp.models import built_in as tfp_models
from snrbench.backends.torch.estimators import built_in as torch_estimators
from snrbench.backends.torch.estimators import discrete as torch_discrete
from snrbench.backends.torch.models import built_in as torch_models
from snrbench.core.estimator_records import BUILT_IN, RECORDS, Record
from snrbench.core.estimators import Estimator
from snrbench.core.models import FAMILIES, Own
from snrbench.pipeline.config.models import MODELS as SECTIONS
from snrbench.theory import THEORIES, gaussian, mixture


def test_each_backend_has_every_estimator_and_twin():
    for table in (
        torch_estimators.COEFFICIENTS | torch_discrete.OBJECTIVES,
        tfp_estimators.SURROGATES | tfp_discrete.OBJECTIVES,
    ):
        assert set(table) == set(RECORDS)
        assert all(isinstance(table[name], type) == one.learns for name, one in RECORDS.items())
    twins = {Estimator.parse(label).twin.name for label in ALL + DRAWING}
    assert set(RECORDS) - set(BUILT_IN) <= twins <= set(RECORDS)


def test_each_layer_has_every_model_family():
    assert set(torch_models.MODELS) == set(tfp_models.MODELS) == set(SECTIONS)
    assert {*SECTIONS, Own.family} == set(FAMILIES)
    assert set(THEORIES) == {name for name, model in FAMILIES.items() if model.synthetic}
    # So the tests that run over these models cover a new family too.
    assert {model.family for model in (EVERY_MODEL | DISCRETE).values()} == set(SECTIONS)


def test_the_exact_solutions_are_of_known_estimators():
    assert set(gaussian.SOLUTIONS) <= set(BUILT_IN)
    assert not [name for name in mixture.SOLUTIONS if BUILT_IN[name].needs_path]


@pytest.mark.parametrize("model", [MODELS["gaussian"], DISCRETE["gmm"]], ids=repr)
def test_an_estimator_that_the_theory_doesnt_know_is_unsolved(torch64, monkeypatch, model):
    record = Record("newcomer", needs_path=False)
    monkeypatch.setitem(RECORDS, record.name, record)
    monkeypatch.setitem(torch_estimators.COEFFICIENTS, record.name, torch_estimators.rws)
    cell = cell_of(torch64, problem_for(model), [Estimator(record.name)], 2, 3, 20)
    assert np.isfinite(cell.snr).all()
    assert cell.snr_exact.isnull().all() and cell.grad_mean_exact.isnull().all()
    assert cell.snr_exact_reason.item() == "there is no exact solution for newcomer"
