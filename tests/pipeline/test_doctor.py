"""`snrbench doctor`, without a cluster. tests/slurm runs it on a real one."""

import errno
import fcntl

import pytest
from filelock import FileLock
from helpers import ROOT
from mock_cluster import MockCluster, findings, say
from typer.testing import CliRunner

from snrbench.cli import app
from snrbench.pipeline.commands.doctor import files, job
from snrbench.pipeline.commands.doctor.run import orders_for, report
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.plan import Plan

TOY = {"toy": {"model": "gaussian"}}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    folder = tmp_path / "a study é"
    (folder / files.FOLDER).mkdir(parents=True)
    monkeypatch.chdir(folder)
    return MockCluster(tmp_path / "bin", monkeypatch)


def orders(**settings):
    return orders_for(Plan(load_study({"experiments": TOY} | settings)), ROOT, 1)


def doctor(profile, *words):
    words = ["--profile", str(ROOT / "profiles" / profile), *words]
    words += ["--config", "backends=torch", "--config", "experiments={toy: {model: gaussian}}"]
    return CliRunner().invoke(app, ["doctor", *words])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"torch-cpu": "cpu", "tfp-cpu": "cpu"}),
        ({"backends": "tfp", "gpu": True}, {"tfp-cpu": "cpu", "tfp-gpu": "cuda"}),
        ({"backends": "tfp", "gpu": True, "device": "cpu"}, {"tfp-cpu": "cpu", "tfp-gpu": "cpu"}),
        ({"backends": "tfp", "device": "cuda"}, {"tfp-cpu": "cuda"}),
    ],
)
def test_the_jobs_are_of_the_studys_kinds(settings, expected):
    kinds = orders(**settings).kinds
    assert {name: kind.device for name, kind in kinds.items()} == expected
    for kind in kinds.values():
        assert (ROOT / kind.environment).exists()
        assert kind.environment.endswith("-cuda.yaml") == (kind.device == "cuda")


def test_each_framework_trains_and_the_report_says_so(cluster, backend):
    given = orders(backends=backend.name)
    with FileLock(files.HELD_LOCK):
        job.examine(*given.kinds.values(), given)
    text, works = report(given)
    assert works, text
    assert list(findings(text)[backend.name, False]) == ["queue", "folder", "locks", backend.name]
    assert "--config gpu=true" in text


def test_a_job_that_dies_keeps_its_earlier_findings(cluster, monkeypatch):
    def killed(*_):
        raise SystemExit

    given = orders(backends="torch")
    monkeypatch.setattr(job, "check_framework", killed)
    with FileLock(files.HELD_LOCK), pytest.raises(SystemExit):
        job.examine(given.kinds["torch-cpu"], given)
    text, works = report(given)
    assert not works
    assert findings(text)["torch", False]["locks"].startswith("works")
    assert findings(text)["torch", False]["torch"].startswith("FAILS The job ended during this")


def test_locks_fail_if_the_node_misses_the_doctors_or_has_none(cluster, monkeypatch):
    given = orders()._replace(host="login")
    with FileLock(files.HELD_LOCK):
        assert job.check_locks(None, given) == (True, "The node sees a lock that login holds")
    files.HELD_LOCK.touch()
    works, text = job.check_locks(None, given)
    assert (works, text.split(".")[0]) == (False, "The node doesn't see a lock that login holds")

    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    works, text = job.check_locks(None, given)
    assert (works, text.split(":")[0]) == (False, "The file system has no flock")


@pytest.mark.parametrize(
    ("reply", "visible", "works", "text"),
    [
        (say("NVIDIA A100, 580.65.06"), "1", True, "NVIDIA A100, with driver 580.65.06"),
        (say("NVIDIA A100, 580.65.06"), "", False, "CUDA_VISIBLE_DEVICES is ''"),
        (say("NVIDIA-SMI has failed", 9), "0", False, "no GPU that works: NVIDIA-SMI has failed"),
    ],
)
def test_the_gpu_is_the_one_that_the_driver_lists(
    cluster, monkeypatch, reply, visible, works, text
):
    cluster.set(**{"nvidia-smi": reply})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    given = orders(gpu=True)
    found = job.check_gpu(given.kinds["torch-gpu"], given)
    assert found.works is works
    assert text in found.text


@pytest.mark.parametrize(
    ("words", "text"),
    [(["--minutes", "0"], "--minutes is 0"), (["--config", "gpus=true"], "Did you mean 'gpu'")],
)
def test_bad_input_submits_nothing(cluster, words, text):
    assert text in str(doctor("pbs", *words).exception)
    assert not cluster.calls("qsub")


@pytest.mark.slow
def test_it_says_why_pbs_refused_a_job_and_that_another_vanished(cluster, tmp_path):
    refuse = say("qsub: Unknown resource Resource_List.select: ngpus", 168)
    cluster.set(
        qsub=f'case "$*" in *ngpus*) {refuse};; esac; echo 71.server',
        qstat=say("qstat: Unknown Job Id 71.server", 153),
    )
    text = (ROOT / "profiles/pbs/config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(text.replace("latency-wait: 60", "latency-wait: 0"))
    done = doctor(tmp_path, "--config", "gpu=true")
    assert done.exit_code == 1
    assert "Unknown resource" in findings(done.stdout)["torch", True]["queue"]
    assert "71.server was accepted, but" in findings(done.stdout)["torch", False]["queue"]
    assert len(cluster.calls("qsub")) == 2


@pytest.mark.slow
def test_all_works_on_a_workstation_whose_profile_sets_gpu(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    (tmp_path / "my.yaml").write_text(
        "{backends: torch, device: cpu, experiments: {toy: {model: gaussian}}}"
    )
    words = ["--profile", ROOT / "profiles/gpus", "--configfile", tmp_path / "my.yaml"]
    done = CliRunner().invoke(app, ["doctor", *map(str, [*words, "--directory", tmp_path])])
    assert done.exit_code == 0, done.output
    assert findings(done.stdout)["torch", True]["GPU"].startswith("unchecked")
    assert not (tmp_path / "results").exists()
