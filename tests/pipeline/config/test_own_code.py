"""Naming the user's own code in a config, and what an edit reruns. No framework is imported."""

import json
import shutil

import pytest
from helpers import ROOT

from snrbench.core.errors import UserError
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.measure_snr import snr_jobs
from snrbench.pipeline.kinds.train_model import train_jobs

MODEL, BLEND = "conv_vae.py:ConvVae", "new_estimator.py:blend"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The files lie beside the config, which is not in the working directory."""
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(ROOT / "examples", tmp_path / "my files")
    shutil.copy(ROOT / "tests/own_models_tfp.py", folder)
    return folder


def study(folder, model=MODEL, **sections):
    return load_study({"experiments": {"e": {"model": model, **sections}}}, beside=[folder])


def grid(folder, *arguments, **sections):
    return Grid(study(folder, *arguments, **sections).config.only("e"))


def test_a_model_runs_on_the_backends_that_it_is_written_for(folder):
    assert grid(folder).config.backends == ("torch",)
    assert grid(folder, "own_models_tfp.py:Walled").config.backends == ("tfp",)
    both = grid(folder, {"name": MODEL, "tfp": "own_models_tfp.py:Linear"})
    assert both.config.backends == ("torch", "tfp")


def test_an_edit_reruns_the_jobs_of_that_file_and_a_move_reruns_none(folder):
    def outputs(folder):
        runs = [{"estimator": "iwae"}, {"estimator": BLEND}]
        made = grid(
            folder, train={"runs": runs}, snr={"estimators": BLEND, "K": 2, "runs": runs[:1]}
        )
        return [job.output for job in (*train_jobs(made), *snr_jobs(made))]

    def changed_by(name, text):
        before = outputs(folder)
        with (folder / name).open("a") as file:
            file.write(text)
        return [a != b for a, b in zip(before, outputs(folder), strict=True)]

    assert changed_by("new_estimator.py", "# edited\n") == [False, True, True]
    assert changed_by("layers.py", "WIDTH = 3\n") == [False] * 3
    assert changed_by("conv_vae.py", "from layers import WIDTH\n") == [True] * 3
    assert changed_by("layers.py", "WIDTH = 4\n") == [True] * 3
    assert outputs(shutil.copytree(folder, folder.with_name("moved"))) == outputs(folder)


def test_an_installed_module_is_read_and_not_imported(folder, monkeypatch):
    package = folder / "site" / "their_models"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from .inner import Net\nraise SystemExit\n")
    (package / "inner.py").write_text("import tensorflow as tf\nclass Net(tf.Module): ...\n")
    monkeypatch.syspath_prepend(package.parent)
    first = grid(folder, "their_models:Net").experiment.model
    assert first.backends == ["tfp"]
    (package / "inner.py").write_text("import tensorflow as tf\nclass Net: ...\n")
    assert grid(folder, "their_models:Net").experiment.model.code != first.code


def test_other_keys_go_to_the_constructor_and_a_list_of_numbers_is_a_sweep(folder):
    model = {"Name": MODEL, "latent": [8, "2", 8], "Rate": "1e-3", "args": {"hidden": [4, 4]}}
    config = study(folder, model).config
    assert {name: one.model.args for name, one in config.experiments.items()} == {
        f"e_latent-{size}": {"hidden": [4, 4], "latent": size, "Rate": 0.001} for size in (2, 8)
    }
    assert load_study(json.loads(config.to_json()), beside=[folder]).config == config


def test_an_own_label_has_one_spelling(folder):
    typed = [f" {BLEND} : share = .50", f"{BLEND}:share=0.5", "CIWAE:beta=1"]
    labels = grid(folder, snr={"estimators": typed}).experiment.snr.estimators
    assert labels == ("ciwae:beta=1", f"{BLEND}:share=0.5")


def test_discrete_models_default_to_estimators_that_they_can_run(folder):
    assert grid(folder, "gmm", snr={}, train={}).experiment.estimators == ["ovis", "vimco"]


@pytest.mark.parametrize(
    ("model", "sections", "message"),
    [
        ("conv_vae.py", {}, "must name a file and what to take from it"),
        ("conv_vea.py:ConvVae", {}, "there is no conv_vea.py beside the config"),
        ("conv_vae.py:ConvVAE", {}, "Did you mean 'ConvVae'"),
        ("nowhere:ConvVae", {}, "For a file, write 'nowhere.py'"),
        ("ConvVae", {}, "or a class of your own"),
        ({"name": MODEL, "weights": "w.pt"}, {}, "no w.pt beside the config"),
        (MODEL, {"backends": "tfp"}, "is written for torch, but this runs on tfp alone"),
        ("own_models_tfp.py:Linear", {"snr": {"estimators": BLEND}}, "blend is written for torch"),
        ("gaussian", {"snr": {"estimators": f"{BLEND}:0.5"}}, "a name and a number"),
        ("gaussian", {"snr": {"estimators": "ciwea:beta"}}, "Did you mean 'ciwae'"),
        ("vae", {"data": {"binarize": False}}, "likelihood decides"),
        ("gaussian", {"advice": {"samples": 4}}, "Add an snr section"),
    ],
)
def test_a_bad_name_is_explained(folder, model, sections, message):
    with pytest.raises(UserError, match=message):
        study(folder, model, **sections)


def test_a_file_that_is_broken_or_in_two_places_is_refused(folder):
    shutil.copy(folder / "conv_vae.py", ".")
    with pytest.raises(UserError, match=r"conv_vae\.py may be .* Give the whole path"):
        study(folder)
    (folder / "broken.py").write_text("class A(\n")
    with pytest.raises(UserError, match=r"broken\.py is not valid Python.*line 1"):
        study(folder, "broken.py:A")
