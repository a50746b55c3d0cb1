"""The code and configs on the docs' pages."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, idx
from snakemake.cli import get_argument_parser
from stored import make

import snrbench
from snrbench import cli
from snrbench.pipeline.config.files import read_yaml
from snrbench.pipeline.config.load import load_study, workflow_study
from snrbench.pipeline.config.schema import Config, Experiment
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.plan import Plan

PAGES = sorted(
    str(page.relative_to(ROOT))
    for pattern in ("README.md", "config/*.md", "docs/*.md", "profiles/**/*.md")
    for page in ROOT.glob(pattern)
)
DEFAULT = ROOT / "config" / "config.yaml"
MODEL, ESTIMATOR = "docs/own-model.md", "docs/own-estimator.md"
README, TUTORIAL = "README.md", "docs/tutorial.md"
WITH_A_TEST_OF_THEIR_OWN = MODEL, ESTIMATOR, TUTORIAL


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def quotes(page):
    return re.findall(r"^> (.*)", (ROOT / page).read_text("utf-8"), re.MULTILINE)


def commands(page, program):
    """The arguments of each indented line that starts with `program`."""
    lines = re.findall(rf"^    {program} (.*)", (ROOT / page).read_text("utf-8"), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(target):
    cli.app(["check", target], standalone_mode=False)


def test_the_readmes_advice_is_a_study_that_plans(tmp_path, monkeypatch):
    def stop(*_, **__):
        raise InterruptedError

    Path("examples").symlink_to(ROOT / "examples")
    monkeypatch.setattr("snrbench.cli.advising._snakemake", stop)
    (arguments,) = commands(README, "snrbench advise")
    with pytest.raises(InterruptedError):
        cli.app(["advise", *arguments], standalone_mode=False)
    study = load_study(read_yaml(tmp_path / "advice-study/advise.yaml"))
    assert "reports/index.html" in Plan(study).targets


@pytest.mark.slow
def test_the_tutorial_prints_what_it_quotes_and_ends_with_a_better_model(capsys):
    exec("".join(blocks(TUTORIAL, "python")), names := {})
    (quoted,) = quotes(TUTORIAL)
    assert quoted in capsys.readouterr().out
    assert names["after"].log_p_low > names["before"].log_p_high


def test_the_reference_has_every_python_call():
    listed = re.findall(r"^::: snrbench\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted([*snrbench.__all__, "PyroLoss"])


def test_the_page_for_a_model(tmp_path, capsys):
    model, call = blocks(MODEL, "python")
    (tmp_path / "my_model.py").write_text(model)
    (tmp_path / "my.yaml").write_text(*blocks(MODEL, "yaml"))
    check("my.yaml")
    assert "No mistake" in capsys.readouterr().out
    (tmp_path / "notebook.py").write_text(model + call)
    runpy.run_path("notebook.py")
    assert "dreg" in (tmp_path / "snr.html").read_text()


def test_the_page_for_an_estimator(tmp_path, capsys):
    (tmp_path / "my_estimator.py").write_text("".join(blocks(ESTIMATOR, "python")))
    (tmp_path / "my.yaml").write_text(*blocks(ESTIMATOR, "yaml"))
    for target in ("my.yaml", "my_estimator.py:leave_one_out", "my_estimator.py:antithetic"):
        check(target)
    check("my_estimator.py:Baseline")
    assert capsys.readouterr().out.count("twin has the same mean") == 3


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")])
def test_a_pages_configs_plan(page, tmp_path, monkeypatch):
    """Each is a config, a part of an experiment, or a part of a Snakemake profile."""
    pyro = (ROOT / "examples/pyro_vae.py").read_text()
    Path("my_model.py").write_text(blocks(MODEL, "python")[0] + pyro)
    Path("my_estimator.py").write_text("".join(blocks(ESTIMATOR, "python")))
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("datasets").mkdir()
    for split in ("train", "t10k"):
        Path(f"datasets/{split}-images-idx3-ubyte").write_bytes(idx(np.ones((30, 28, 28), "u1")))
    for block in blocks(page, "yaml"):
        names = ["a", "b", *["label"] * ("label" in block)]
        points = np.random.default_rng(0).random((1000, len(names)))
        np.savetxt("points.csv", points, "%.3f", ",", header=",".join(names), comments="")
        Path("answers.csv").write_text("q1,q2,q3,group\n" + "1,,0,a\n" * 30)
        Path("my.yaml").write_text(block)
        given = read_yaml(Path("my.yaml"))
        if given.keys() <= Config.model_fields.keys():
            study = workflow_study(yaml.safe_load(block), [Path("my.yaml")], DEFAULT)
        elif given.keys() <= Experiment.model_fields.keys():
            model = "my_model.py:MyModel" if "fields" in block else "vae"
            study = load_study({"experiments": {"e": {"model": model, "train": {}} | given}})
        else:
            options = get_argument_parser().format_help()
            assert not [key for key in given if f"--{key}" not in options]
            continue
        assert {"reports/index.html", "reports/leaderboard.html"} & {*Plan(study).targets}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page not in WITH_A_TEST_OF_THEIR_OWN],
)
def test_a_pages_code_runs_on_the_default_studys_results(page, capsys):
    code, default = "\n".join(blocks(page, "python")), read_yaml(DEFAULT)
    # The same runs and cells, with less work in each.
    less = {
        "train": {"epochs": 1, "batch_size": 500, "seeds": [0]},
        "snr": {
            "replicates": 40,
            "epochs": None,
            "estimators": ["iwae", *["dreg"] * ("dreg" in code)],
        },
        "evaluate": {"samples": 64, "points": 8},
    }
    for name, kind in re.findall(r"results/(\w+)/(\w+)\.nc", code):
        experiment = default["experiments"][name]
        experiment |= {key: experiment[key] | less[key] for key in less.keys() & experiment}
        backends = ["torch", *["tfp"] * ("tfp" in code or kind == "crosscheck")]
        study = load_study({"backends": backends, "experiments": {name: experiment}})
        make(dataset_jobs(study.config, name)[kind])
    Path("example.py").write_text(code)
    capsys.readouterr()
    runpy.run_path("example.py")
    assert code.count("print(") <= capsys.readouterr().out.count("\n")


@pytest.mark.parametrize("name", ["advice", "discrete", "mnist-short"])
def test_a_shipped_config_plans(name):
    study = load_study(read_yaml(ROOT / "config" / f"{name}.yaml"))
    assert "reports/index.html" in Plan(study).targets
