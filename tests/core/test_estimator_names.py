"""Estimators' names, labels and keys."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snrbench import UserError
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import IWAE, Estimator, labelled


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        (" IWAE ", "iwae"),
        ("miwae", "iwae"),
        ("CIWAE: Beta = .50", "ciwae:beta=0.5"),
        ("ciwae:0.5", "ciwae:beta=0.5"),
        ("ciwae:beta=1.0", "ciwae:beta=1"),
        ("ciwae:beta=-0", "ciwae:beta=0"),
    ],
)
def test_a_label_has_one_spelling(typed, label):
    assert Estimator.parse(typed).label == label


@given(st.floats(0, 1))
def test_a_label_keeps_its_option_exactly(beta):
    label = Estimator.parse(f"ciwae:beta={beta}").label
    assert Estimator.parse(label).options == {"beta": beta}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("iwea", "Did you mean 'iwae'"),
        ("iwae:beta=1", "takes no options"),
        ("ciwae:bta=1", "Did you mean 'beta'"),
        ("ciwae:beta=2", "from 0 to 1"),
        ("ciwae:beta=nan", "from 0 to 1"),
        ("ciwae:beta=0,5", "not '0,5'"),
        ("ciwae:beta=0.1,beta=0.2", "twice"),
    ],
)
def test_a_bad_estimator_is_explained(typed, message):
    with pytest.raises(UserError, match=message):
        Estimator.parse(typed)


@given(
    st.sampled_from([name for name, record in BUILT_IN.items() if record.options]), st.floats(0, 1)
)
def test_two_spellings_are_one_estimator_exactly_at_the_default(name, value):
    value = max(value, BUILT_IN[name].span[0])
    bare, spelt = Estimator.parse(name), Estimator.parse(f"{name}:{value}")
    assert bare.label != spelt.label
    assert (bare.key == spelt.key) == ([value] == [*BUILT_IN[name].options.values()])
    assert labelled(bare.key).key == bare.key


def test_only_the_elbo_is_one_gradient_however_its_samples_are_grouped():
    elbo = Estimator("vae").gradient_key(2, 8)
    assert elbo == Estimator("vae").gradient_key(8, 2) == IWAE.gradient_key(16, 1)
    assert elbo not in (IWAE.gradient_key(2, 8), Estimator("dreg").gradient_key(16, 1))


def test_a_users_label_takes_no_built_in_facts():
    own = labelled("dreg.py:dreg:alpha=0")
    assert (own.key, own.record.unbiased) == ("dreg.py:dreg:alpha=0", False)
