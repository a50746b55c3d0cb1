"""The jobs that a config plans."""

import json
import re

import pytest
import yaml
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from snrbench.core.errors import UserError
from snrbench.pipeline.config.load import load_study, workflow_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds import kind_of
from snrbench.pipeline.kinds.evaluate_model import evaluate_jobs
from snrbench.pipeline.kinds.measure_snr import snr_jobs
from snrbench.pipeline.kinds.train_model import train_jobs
from snrbench.pipeline.plan import Plan
from snrbench.store.revision import KINDS


def study(experiment, **top):
    return load_study({"experiments": {"e": yaml.safe_load(experiment)}} | top)


def outputs(experiment, **top):
    grid = Grid(study(experiment, **top).config.only("e"))
    return {job.output for job in (*snr_jobs(grid), *train_jobs(grid), *evaluate_jobs(grid))}


def test_too_many_jobs_are_refused_before_they_are_made():
    many = list(range(1, 301))
    with pytest.raises(UserError, match="number of jobs"):
        Plan(study(f"{{model: vae, train: {{seeds: {many}}}, snr: {{K: {many}}}}}"))
    with pytest.raises(UserError, match="number of cells"):
        study(f"{{model: vae, snr: {{M: {many}, K: {many}}}}}")
    with pytest.raises(UserError, match="number of jobs"):
        study(f"{{model: {{name: gaussian, dim: {many}}}, snr: {{M: {many[:30]}, K: {many}}}}}")
    with pytest.raises(UserError, match="size of e in bytes"):
        load_study({"experiments": {"e": {"model": "vae", "train": {"seeds": [*range(30_000)]}}}})


def test_the_papers_gaussian_study_plans_its_two_axes():
    paper = workflow_study({}, [], ROOT / "config" / "paper-gaussian.yaml")
    counts = {(j.M, j.K): j.replicates for j in snr_jobs(Grid(paper.config.only("near")))}
    assert all(1 in cell for cell in counts)
    assert {cell for cell, count in counts.items() if count < 10**4} == {(1, 1000), (1000, 1)}
    assert "reports/dimension.html" in Plan(paper).targets


@given(*[st.lists(st.integers(1, 9), min_size=1, max_size=3)] * 4)
def test_a_larger_grid_keeps_the_jobs_of_a_smaller_one(K, more_K, seeds, more_seeds):
    template = "{{model: vae, snr: {{K: {}}}, train: {{seeds: {}}}}}"
    assert outputs(template.format(K, seeds)) <= outputs(
        template.format(more_K + K, more_seeds + seeds)
    )


def test_every_kind_of_job_has_its_file_and_its_rule():
    text = "".join(path.read_text() for path in (ROOT / "workflow/rules").iterdir())
    rules = re.findall(r"(?ms)^(?:rule|checkpoint) (\w+):.*?settings\((\w+)\).*? job (\w+) ", text)
    assert sorted(rules) == sorted((rule, kind_of(rule).__name__, rule) for rule in KINDS)
    files = (ROOT / "src/snrbench/pipeline/kinds").glob("[a-z]*.py")
    assert {file.stem for file in files} == set(KINDS)


def test_two_spellings_of_an_estimator_are_measured_and_trained_once():
    def runs(*labels):
        return [{"estimator": label, "K": 2} for label in labels]

    def planned(estimators, trained, measured):
        snr = {"estimators": estimators, "runs": runs(measured)}
        return outputs(json.dumps({"model": "vae", "snr": snr, "train": {"runs": runs(*trained)}}))

    once = planned(["ciwae"], ["ciwae"], "ciwae")
    assert planned(["ciwae:0.5", "ciwae"], ["ciwae:0.5", "ciwae"], "ciwae:0.5") == once
    assert planned(["ciwae"], ["ciwae", "ciwae:0.4"], "ciwae") > once
    # On its own, a spelling keeps its label, and so the digests that it was released with.
    assert not planned(["ciwae:0.5"], ["ciwae:0.5"], "ciwae") & once
