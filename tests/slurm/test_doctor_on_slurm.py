"""`snrbench doctor` on a real Slurm."""

import pytest
from mock_cluster import MockCluster, say

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("failures")]

TOY = {"toy": {"model": "gaussian"}}


def verdicts(checks):
    return {check: text.split()[0] for check, text in checks.items()}


def test_it_finds_that_a_node_has_no_gpu_and_that_the_rest_works(study, monkeypatch):
    """Slurm hands out a device that doesn't exist."""
    no_devices = say("No devices were found", 6)
    MockCluster(study.path / "bin", monkeypatch, covering=()).set(**{"nvidia-smi": no_devices})
    cluster = {"gpu_type": "other", "gpu_partition": "accelerated"}
    study.use(TOY, gpu=True, device="auto", cluster=cluster)
    status, found = study.doctor()
    assert status == 1
    works = dict.fromkeys(("queue", "folder", "locks"), "works")
    assert verdicts(found["torch", False]) == works | {"torch": "works"}
    assert verdicts(found["torch", True]) == works | {"GPU": "FAILS", "torch": "FAILS"}
    assert "No devices were found. CUDA_VISIBLE_DEVICES is '2'" in found["torch", True]["GPU"]
    assert "finds no CUDA device" in found["torch", True]["torch"]
    asked = {(job["Partition"], job.get("TresPerJob")) for job in study.jobs()}
    assert asked == {("compute", None), ("accelerated", "gres:gpu:other:1")}


def test_it_gives_slurms_reason_for_a_wrong_partition_and_for_one_without_gpus(study):
    profile = study.path / "profiles/slurm/config.yaml"
    profile.write_text(profile.read_text().replace("partition: compute", "partition: comptue"))
    study.use(TOY, gpu=True, cluster={"gpu_partition": "plain"})
    status, found = study.doctor()
    assert status == 1
    assert "invalid partition specified: comptue" in found["torch", False]["queue"]
    assert "node configuration is not available" in found["torch", True]["queue"]
    assert [verdicts(checks) for checks in found.values()] == [{"queue": "FAILS"}] * 2


def test_it_cancels_a_job_that_never_starts(study):
    profile = study.path / "profiles/slurm/config.yaml"
    profile.write_text(profile.read_text().replace("partition: compute", "partition: closed"))
    study.use(TOY)
    status, found = study.doctor("--minutes", "0.1")
    assert status == 1
    assert found["torch", False]["queue"].startswith("FAILS The job didn't start in 0.1 minutes")
    assert [job["JobState"] for job in study.jobs()] == ["CANCELLED"]
