"""What jobs ask a scheduler for."""

import os
import subprocess
import sys

import yaml
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.kinds.evaluate_model import EvaluateJob
from snrbench.pipeline.kinds.measure_snr import SnrJob
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.workflow.requests import Requests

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
        "import os, sys; from snrbench.pipeline.running.gpus import own_gpu\n"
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
