"""Configs and their errors."""

import json

import pytest
import yaml
from helpers import ROOT

from snrbench.core.errors import UserError
from snrbench.pipeline.config.load import load_study, workflow_study


def study(experiment, **top):
    return load_study({"experiments": {"e": yaml.safe_load(experiment)}} | top)


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ("{model: gaussian, snr: {K: [0]}}", "experiments.e.snr.K: must be at least 1, not 0"),
        ("{model: gaussian, snr: {K: [1.5]}}", "snr.K: must be a whole number, not 1.5"),
        ("{model: gaussian, snr: {K: [true]}}", "snr.K: must be a number, not true"),
        ("{model: gaussian, snr: {K: []}}", "snr.K: is empty"),
        ("{model: gaussian, snr: {k: 1, K: 2}}", "K is given twice"),
        ("{model: gaussian, snr: {replicates: 1}}", "snr.replicates: must be at least 2"),
        (
            "{model: gaussian, snr: {replicate: 9}}",
            "unknown key 'replicate'. Did you mean 'replicates'",
        ),
        ("{model: gaussian, snr: {estimators: [drge]}}", "snr.estimators: unknown .* 'dreg'"),
        ("{model: gaussian, snr: {K: 9, max_samples: 8}}", "max_samples skips every cell"),
        ("{model: gaussian, snr: {M: 1e4, K: 1e4}}", "M × K is 100,000,000, past the limit"),
        ("{model: gaussian, snr: {epochs: 1}}", "Add a train section"),
        ("{model: gaussian, snr: {precision: 0.1}}", "need replicates: auto"),
        ("{model: gaussian, snr: {K: 10, max_draws: 19}}", "Raise it to 20"),
        ("{model: gaussian, snr: {reference_K: 9}}", "is exact"),
        ("{model: gaussian, snr: 3}", "snr: must be a section"),
        ("{model: gaussian, data: digits}", "Remove data"),
        ("{model: gaussian, backends: [jax]}", "backends: unknown backend 'jax'"),
        ("{model: {name: gaussian, variance: 0}}", "model.variance: must be greater than 0"),
        ("{model: {name: gaussian, offset: .nan}}", "model.offset: must be"),
        ("{model: {name: gaussian, dim: [2, 0]}}", "model.dim: must be at least 1"),
        ("{model: {name: gaussian, latent: 2}}", "model: unknown key 'latent'"),
        ("{model: {name: gausian}}", "model.name: unknown model .* Did you mean 'gaussian'"),
        ("{snr: {}}", "model: needs a name"),
        ("{model: {name: vae, hidden: [9999, 9999]}}", "number of parameters .* past the limit"),
        ("{model: vae, train: {epochs: 2}, snr: {epochs: 3}}", "train.epochs is 2"),
        ("{model: vae, train: {runs: [{M: 0}]}}", "train.runs.M: must be at least 1"),
        ("{model: vae, snr: {batch_size: 1501}}", "only 1500 training points"),
        ("{model: vae, train: {}, snr: {runs: {K: 3}}}", "Add it to train.runs"),
        ("{model: vae, train: {}, snr: {seeds: 3}}", "Add it to train.seeds"),
        ("{model: vae, train: {}, evaluate: {epochs: 11}}", "train.epochs is 10"),
        ("{model: {name: vae, top_latent: 3}}", "need stochastic_layers: 2"),
        ("{model: vae, data: minst}", "Did you mean 'mnist'"),
        ("{model: vae, data: {name: mnist, test: 5}}", "test doesn't apply to mnist"),
        ("{model: vae, data: {name: mnist, fingerprint: abc}}", "not the data"),
        ("{model: vae, evaluate: {}}", "Add a train section"),
    ],
)
def test_an_error_is_one_line_that_names_the_key(experiment, message):
    with pytest.raises(UserError, match=message) as error:
        study(experiment)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("names", [["index"], ["Index"], ["a b"], ["../up"], ["a\n"], ["a", "A"]])
def test_a_name_that_is_no_safe_file_name_is_refused(names):
    with pytest.raises(UserError, match="rename"):
        load_study({"experiments": {name: {"model": "gaussian"} for name in names}})


def test_spellings_mean_the_same():
    plain = (
        "{model: {name: vae, hidden: [8]}, snr: {K: [1, 1000]}, train: {learning_rate: [0.001]}}"
    )
    typed = "{Model: {Name: VAE, hidden: 8}, SNR: {k: [1e3, '1', 1]}, train: {learning-rate: 1e-3}}"
    assert study(plain, backends=["torch"]) == study(typed, backends="Torch")


def test_a_users_experiments_replace_the_default_ones():
    default = ROOT / "config" / "config.yaml"
    assert "digits" in workflow_study({"seed": "3"}, [], default).config.experiments
    own = workflow_study({"experiments": {"gaussian": {"model": "gaussian"}}}, [], default).config
    assert list(own.experiments) == ["gaussian"]
    assert own.experiments["gaussian"].snr is None


def test_a_stored_config_is_a_valid_config():
    config = workflow_study({}, [], ROOT / "config" / "config.yaml").config.only("digits")
    assert load_study(json.loads(config.to_json())).config == config


def test_a_list_of_numbers_is_a_sweep():
    swept = study("{model: {name: gaussian, dim: [20, 5], offset: [0.5]}}")
    assert swept.sweeps == {
        "e": {
            "e_dim-5_offset-0p5": "dim = 5, offset = 0.5",
            "e_dim-20_offset-0p5": "dim = 20, offset = 0.5",
        }
    }
    assert [one.model.dim for one in swept.config.experiments.values()] == [5, 20]
