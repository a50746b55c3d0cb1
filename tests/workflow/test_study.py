"""What jobs ask a scheduler for, and what the commands say of a study."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from snrbench import cli
from snrbench.config.load import load_study, workflow_study
from snrbench.core.errors import UserError
from snrbench.jobs.attempts import forget_failures
from snrbench.jobs.run import run_job
from snrbench.jobs.spares import forget_deleted, keep_spare, restore_spare
from snrbench.plan.compute import EvaluateJob, SnrJob, TrainJob
from snrbench.plan.setup import DataJob
from snrbench.plan.study import JOB_KINDS, Plan
from snrbench.workflow import partial, scaffold
from snrbench.workflow.forecast import _stand_ins
from snrbench.workflow.requests import Requests
from snrbench.workflow.saved import save_study
from snrbench.workflow.sizes import Sizes
from snrbench.workflow.status import states
from snrbench.workflow.timing import _line

PAPER = yaml.safe_load((ROOT / "config/paper.yaml").read_text())


def requests(config, **changes):
    return Requests(Plan(load_study(config | changes)))


def first(asked, kind):
    return next(job for job in asked.plan.jobs.values() if isinstance(job, kind))


def test_in_a_gpu_study_a_job_is_on_cuda_exactly_if_it_asks_for_a_gpu():
    asked = requests(PAPER, cluster={"gpu_type": "a100"})
    for job in asked.plan.jobs.values():
        request, setup = asked.request(job), job.runs_on
        assert (setup.device if setup else "cpu") == ("cuda" if request.gpu else "cpu")
        assert request.gpu_model == ("a100" if request.gpu else None)
        if isinstance(job, TrainJob | EvaluateJob):
            assert request.gpu == 1
        if isinstance(job, SnrJob):
            assert request.gpu == (job.M * job.K == 64)


def test_asking_for_a_gpu_is_apart_from_the_device():
    def on_gpu(**changes):
        asked = requests(PAPER, **changes)
        return sum(asked.gpu(job) for job in asked.plan.jobs.values())

    assert on_gpu(gpu=False, device="cuda") == 0
    assert on_gpu(device="cpu") == on_gpu() < on_gpu(device="cuda")


def test_a_clusters_settings_rerun_nothing():
    plans = (
        requests(PAPER, cluster=c).plan for c in ({}, {"gpu_partition": "p", "max_minutes": 9})
    )
    before, after = ([job.to_json() for job in one.jobs.values()] for one in plans)
    assert before == after


def test_requests_follow_the_size_and_grow_on_a_retry():
    def asked_for(kind, K, attempt=1):
        experiment = {"model": "vae", "data": "mnist", "snr": {"K": K**2}}
        experiment["train"] = {"runs": {"K": K}}
        asked = requests({"backends": "torch", "experiments": {"e": experiment}})
        return asked.request(first(asked, kind), attempt)

    for kind in (TrainJob, SnrJob):
        small, large, again = asked_for(kind, 1), asked_for(kind, 3000), asked_for(kind, 1, 2)
        assert all(a < b for a, b in zip(small[:2], large[:2], strict=True))
        assert small.runtime < again.runtime <= large.runtime == 240
        assert small.mem_mb < again.mem_mb
        # More threads would change a resumed run's rounding.
        assert again.threads == (1 if kind is TrainJob else 2)


@settings(max_examples=15)
@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 300), st.integers(1, 4))
def test_a_bundle_fits_the_time_limit_and_shares_its_needs(Ms, Ks, limit, attempt):
    snr = {"M": [*range(1, Ms + 1)], "K": [*range(1, Ks + 1)]}
    config = {"experiments": {"e": {"model": {"name": "gaussian", "points": 8}, "snr": snr}}}
    asked = requests(config, cluster={"max_minutes": limit}, gpu=True)
    for group in set(asked.bundles.values()):
        members = [asked.plan.jobs[out] for out, own in asked.bundles.items() if own == group]
        own = [asked.request(job, attempt) for job in members]
        assert len(members) == group.size <= 50
        assert len(members) <= sum(one.runtime for one in own) <= limit
        assert len({(type(job), one.gpu) for job, one in zip(members, own, strict=True)}) == 1
    if limit >= 120 and Ms * Ks > 1:
        assert len(set(asked.bundles.values())) <= 1 + Ms * Ks / 10
        assert len(asked.bundles) >= 2 * Ms * Ks - 1


def test_jobs_that_run_at_once_have_gpus_of_their_own(tmp_path):
    code = (
        "import os, sys; from snrbench.jobs.gpus import own_gpu\n"
        "with own_gpu(): print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); sys.stdin.read()"
    )
    env, pipe = os.environ | {"SNRBENCH_SHARED_GPUS": "GPU-a GPU-b"}, subprocess.PIPE

    def start():
        command = [sys.executable, "-c", code]
        return subprocess.Popen(command, cwd=tmp_path, env=env, stdin=pipe, stdout=pipe, text=True)

    with start() as one:
        assert one.stdout.readline() == "GPU-a\n"
        with start() as two:
            assert two.stdout.readline() == "GPU-b\n"
            with start() as three:
                two.kill()
                assert three.stdout.readline() == "GPU-b\n"


def run(planned, chosen):
    for job in sorted(planned.jobs.values(), key=lambda job: JOB_KINDS.index(type(job))):
        if chosen(job):
            run_job(job.rule, job.to_json())


def test_status_and_report_of_a_study_that_is_partly_done(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="no study has started"):
        cli.app(["status"], standalone_mode=False)
    train = {"runs": [{"K": 2}, {"K": 3}], "epochs": 2}
    experiment = {"model": {"name": "gaussian", "dim": 2, "points": 4}, "train": train}
    experiment |= {"snr": {"K": [1, 2], "replicates": 20}, "evaluate": {"samples": 64}}
    study = load_study({"backends": "torch", "experiments": {"e": experiment}})
    planned = Plan(study)
    save_study(study)

    def of_the_first_run(job):
        trained = job if isinstance(job, TrainJob) else job.checkpoint
        return isinstance(job, DataJob) or (trained and trained.training.recipe.K == 2)

    run(planned, of_the_first_run)
    waiting = planned.grids["e"].evaluate_jobs()[1]
    with pytest.raises(UserError):
        run_job("evaluate_model", waiting.to_json(), "its.log")
    cli.app(["status"], standalone_mode=False)
    text = capsys.readouterr().out
    assert re.search(r"^measure_snr +2 +0 +0 +2$", text, re.MULTILINE)
    assert re.search(r"K2-lr0.001-seed0 +done +2 of 2 +100%", text)
    assert re.search(r"K3-lr0.001-seed0 +waiting +0 of 2 +0%", text)
    assert re.search(r"Failed: scores of iwae-M1-K3.*\n.* is gone.*\n  its.log", text)

    written = {}
    monkeypatch.setattr(partial, "write_partial", lambda *given: written.update(given[2]["e"]))
    partial.write_report(planned)
    assert written["snr"].stopped_by.squeeze().transpose("run", "K").values.tolist() == [
        ["count", "count"],
        ["missing", "missing"],
    ]
    assert written["snr"].train_K.values.tolist() == written["training"].K.values.tolist() == [2, 3]
    assert written["training"].log_likelihood.notnull().values.ravel().tolist() == [True, False]

    forget_failures()
    assert states(planned)[waiting.output].name == "waiting"


def test_a_spare_saves_what_snakemake_deletes_but_not_what_the_user_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = Path("cell.nc")
    output.write_text("result")
    keep_spare(output)
    forget_deleted()
    output.unlink()
    assert restore_spare(output)
    assert output.read_text() == "result"
    output.unlink()
    forget_deleted()
    assert not restore_spare(output)


def test_plan_counts_the_papers_jobs(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    words = ["plan", "--no-probe", "--configfile", "config/paper.yaml", "--config", "gpu=false"]
    cli.app(words, standalone_mode=False)
    assert re.search(r"^train_model +60 +0 +[\d.]+ GB +[\d.]+ GB$", capsys.readouterr().out, re.M)


@pytest.mark.slow
def test_plans_timing_gives_a_longer_run_more_time(tmp_path):
    def experiment(epochs):
        return {"model": {"name": "vae", "hidden": 8}, "train": {"epochs": epochs}, "snr": {}}

    config = {"backends": "torch", "experiments": {"a": experiment(1), "b": experiment(10**6)}}
    (tmp_path / "my.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "snrbench", "plan", "--configfile", "my.yaml"]
    text = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert re.search(r"^train_model +2 .* hours$", text, re.MULTILINE)
    assert re.search(r"^prepare_data +2 .* s$", text, re.MULTILINE)
    assert [path.name for path in tmp_path.iterdir()] == ["my.yaml"]


def test_measured_times_are_split_into_a_fixed_part_and_a_rate():
    assert _line({10: 3.0, 50: 7.0}) == pytest.approx((2, 0.1))
    assert _line({10: 3.0}) == (0, 0.3)
    assert _line({10: 3.0, 50: 2.0}) == (2, 0)


def test_a_long_sweep_is_timed_at_a_few_sizes():
    model = {"name": "gaussian", "dim": [*range(1, 61)]}
    planned = Plan(load_study({"experiments": {"e": {"model": model, "snr": {}}}}))
    sizes = [*map(Sizes, planned.grids.values())]
    others = _stand_ins(sizes)
    assert len(set(others)) == 6
    assert max(abs(a.features - b.features) for a, b in zip(sizes, others, strict=True)) == 5


@pytest.mark.parametrize("backend", ["torch", "tfp"])
def test_init_names_only_the_backend_that_is_installed(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(scaffold, "installed_backends", lambda: [backend])
    scaffold.write_workflow(tmp_path)
    planned = Plan(workflow_study({}, [], tmp_path / "config/config.yaml"))
    assert {grid.config.backends for grid in planned.grids.values()} == {(backend,)}
