"""The suite's config, and the jobs that it plans."""

import shutil
from pathlib import Path

import pytest
import yaml
from helpers import ROOT
from stored import raise_revision

from snrbench import cli
from snrbench.core.errors import UserError
from snrbench.core.estimator_records import BUILT_IN
from snrbench.pipeline.commands.estimate import estimate_text, plan_study
from snrbench.pipeline.config.load import load_study, workflow_study
from snrbench.pipeline.kinds._suite import RunsJob, TaskJob
from snrbench.pipeline.kinds.measure_cost import CostJob
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.kinds.tune_rates import TuningJob
from snrbench.pipeline.plan import Plan

MINE = "new_estimator.py:blend"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples" / "new_estimator.py", tmp_path)


def jobs(kind, top=None, **suite):
    planned = Plan(load_study({"suite": {"tasks": "vae"} | suite} | (top or {})))
    return [job for job in planned.jobs.values() if isinstance(job, kind)]


def computed(kind=TaskJob, **settings):
    return {label for job in jobs(kind, **settings) for label in job.estimators}


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ("suite: {estimator: dreg}", "suite: .*Did you mean 'estimators'"),
        ("suite: {estimators: dregg}", "suite.estimators: .*Did you mean 'dreg'"),
        ("suite: {estimators: gone.py:f}", "suite.estimators: there is no gone.py"),
        ("suite: {estimators: 'new_estimator.py:blnd'}", "suite.estimators: .*'blend'"),
        ("suite: {estimators: 'other.py:f'}", "written for tfp"),
        ("suite: {size: large}", "suite.size: must be 'small' or 'full'"),
        ("suite: {tasks: [mixtur]}", "suite.tasks: .*Did you mean 'mixture'"),
        ("suite: {tasks: []}", "suite.tasks: is empty"),
        (f"suite: {{against: '{MINE}'}}", "List it under suite.estimators"),
        (f"suite: {MINE}", "suite: must be a section"),
        ("{suite: {}, seed: 3}", "seed: the suite's tasks are fixed"),
        ("{suite: {}, backends: tfp}", "backends: the suite's tasks are fixed"),
        ("{suite: {}, experiments: {a: {model: vae}}}", "either a suite or experiments"),
    ],
)
def test_a_bad_config_names_its_key(config, error):
    Path("other.py").write_text("import tensorflow as tf\ndef f(log_w): return tf.exp(log_w)")
    with pytest.raises(UserError, match=error):
        load_study(yaml.safe_load(config))


def test_a_file_of_one_kind_replaces_a_default_of_the_other():
    def names(text, default):
        Path("my.yaml").write_text(text)
        study = workflow_study(yaml.safe_load(text), [Path("my.yaml")], ROOT / "config" / default)
        return list(study.config.experiments)

    assert names("Suite: {Tasks: Gaussian_Near}", "config.yaml") == ["suite-gaussian-near"]
    assert names("experiments: {a: {model: gaussian}}", "suite.yaml") == ["a"]
    assert len(names("suite:", "config.yaml")) == 10


def test_init_makes_the_suite_the_default(capsys):
    cli.app(["init", "--suite"], standalone_mode=False)
    assert "config/suite.yaml" in capsys.readouterr().out
    planned = plan_study([], ["suite={tasks: mixture}"], Path("suite-study"))
    assert "reports/leaderboard.html" in planned.targets
    assert "train_tuned" in estimate_text(planned, None, 2)


def test_declining_a_task_is_no_mistake(capsys):
    Path("my.yaml").write_text(f"suite: {{estimators: '{MINE}', tasks: mixture}}")
    cli.app(["check", "my.yaml"], standalone_mode=False)
    assert "twin has the same mean\nNo mistake" in capsys.readouterr().out


def test_a_newcomer_needs_its_own_jobs_and_the_baselines():
    assert computed(estimators=MINE) == {MINE, "iwae"}
    assert computed(TuningJob, estimators=[MINE, "ciwae:beta=0.5"]) == {MINE}
    assert computed(estimators="ciwae:beta=0.1", tasks="mixture") == {"ciwae:beta=0.1", "vimco"}
    assert computed(CostJob, estimators=MINE) == {MINE, *BUILT_IN}
    assert not jobs(TrainJob, estimators=MINE)


def test_stored_results_serve_only_the_settings_that_made_them(monkeypatch):
    everything = set(BUILT_IN)
    assert computed(stored=False) == computed(top={"gpu": True}) == everything
    with monkeypatch.context() as patch:
        patch.setattr("snrbench.compare.suite.tasks.VERSION", 0)
        assert computed() == everything
    before = computed()
    raise_revision(monkeypatch, "measure_snr")
    assert computed() == before != everything
    raise_revision(monkeypatch, "train_model")
    assert computed() == everything


def test_editing_your_estimator_reruns_no_other():
    before = {job.output: job.estimators for job in jobs(TaskJob, estimators=MINE, stored=False)}
    with Path("new_estimator.py").open("a") as file:
        file.write("# edited\n")
    after = {job.output for job in jobs(TaskJob, estimators=MINE, stored=False)}
    assert {before[output] for output in before.keys() - after} == {(MINE,)}


def test_a_long_run_is_a_job_of_its_own():
    runs = jobs(RunsJob, size="full", against=[])
    assert len(runs) == 2 * (5 * 2 + 5) and {(job.runs, job.long) for job in runs} == {(1, True)}
