"""The cluster profiles and executors, against mock commands. tests/slurm has a real Slurm."""

import re
import subprocess
import tarfile

import pytest
import yaml
from helpers import ROOT
from mock_cluster import MockCluster, generic_profile, say
from workspace import snakemake

from snrbench.core.errors import UserError
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.workflow.overrides.generic import job_id

# Two jobs that need no framework, with the directives of a study's.
SNAKEFILE = """
import os, signal
from snrbench.pipeline.workflow.overrides import mend_executors
mend_executors()
os.environ["SNAKEMAKE_PID"] = str(os.getpid())
signal.signal(signal.SIGINT, signal.default_int_handler)

rule light:
    output: "light{n}"
    threads: 4
    resources: mem_mb=1300, runtime=11, gpu=0
    params: config.get("setting")
    shell: "echo {params} > {output}"

rule heavy:
    output: "heavy"
    resources: mem_mb=5300, runtime=240, gpu=1, gpu_model="a100-80gb"
    shell: "false"
"""
QUICK = ["--seconds-between-status-checks", "1", "--max-status-checks-per-second", "100"]
QUICK += ["--slurm-init-seconds-before-status-checks", "1", "--latency-wait", "0"]
QUICK += ["--workflow-profile", ROOT / "profiles/default"]

PBS_ROW = """\
Job id            Name             User              Time Use S Queue
----------------  ---------------- ----------------  -------- - -----
71.server         snrbench         ada               00:00:03 {} workq"""
SUBMITTED = {
    "pbs": ("qsub", "71.server"),
    "sge": ("qsub", "71"),
    "lsf": ("bsub", "Job <71> is submitted to default queue <normal>."),
}
# By scheduler: the status command, and its replies about a job that is there, gone or in doubt.
REPLIES = {
    "pbs": (
        "qstat",
        [say(PBS_ROW.format(state)) for state in "BEHMQRSTUW"],
        [
            say("qstat: Unknown Job Id 71.server", 153),
            say("qstat: 71.server Job has finished, use -x or -H to obtain historical job", 35),
            say(PBS_ROW.format("C")),
        ],
        say("Connection refused\nqstat: cannot connect to server server (errno=15010)", 1),
    ),
    "sge": (
        "qstat",
        [say(f"{'=' * 62}\njob_number:                 71\njob_name:                   snrbench")],
        [
            say("Following jobs do not exist: \n71", 1),
            say("Following jobs do not exist or permissions are not sufficient: \n71", 1),
        ],
        say('error: unable to send message to qmaster using port 6444 on host "head"', 1),
    ),
    "lsf": (
        "bjobs",
        [say(state) for state in ("PEND", "PROV", "PSUSP", "RUN", "SSUSP", "UNKWN", "WAIT")],
        [say("Job <71> is not found", 255), say("EXIT"), say("DONE"), say("ZOMBI")],
        say("LSF is down. Please wait ...", 255),
    ),
}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return MockCluster(tmp_path / "bin", monkeypatch)


@pytest.fixture
def folder(tmp_path):
    made = tmp_path / "a $study é"
    made.mkdir()
    (made / "Snakefile").write_text(SNAKEFILE)
    return made


def shipped(name):
    return yaml.safe_load((ROOT / "profiles" / name / "config.yaml").read_text())


def submit(folder, profile, *words, succeeds=True):
    path = ROOT / "profiles" / profile
    return snakemake(*words, "--profile", path, *QUICK, folder=folder, succeeds=succeeds)


def with_deleted_jobs(cluster, scheduler):
    (command, reply), (status, _, gone, _) = SUBMITTED[scheduler], REPLIES[scheduler]
    cluster.set(**{command: say(reply), status: gone[0]})


@pytest.mark.parametrize("scheduler", REPLIES)
@pytest.mark.parametrize("generic", [False, True])
def test_a_status_command_never_says_success_and_an_outage_ends_no_job(cluster, scheduler, generic):
    command = shipped("generic" if generic else scheduler)["cluster-generic-status-cmd"]
    name, there, gone, down = REPLIES[scheduler]

    def status(script):
        cluster.set(**{name: script})
        line = f"{command} {job_id(SUBMITTED[scheduler][1])}"
        return subprocess.run(line, shell=True, capture_output=True, text=True, check=True).stdout

    assert {status(script) for script in [*there, down, "exit 1"]} == {"running\n"}
    assert {status(script) for script in gone} == {"failed\n"}


def test_an_sge_job_in_the_error_state_is_deleted(cluster):
    cluster.set(qstat=say("job_number: 71\nerror reason    1: can't chdir to /study"), qdel="")
    command = shipped("sge")["cluster-generic-status-cmd"]
    reply = subprocess.run(f"{command} 71", shell=True, capture_output=True, text=True)
    assert cluster.calls("qdel") == ["71"]
    assert "can't chdir" in reply.stderr


@pytest.mark.parametrize("scheduler", REPLIES)
def test_the_generic_profile_agrees_with_each_schedulers_own(scheduler):
    ours, theirs = generic_profile(scheduler), shipped(scheduler)
    for profile in (ours, theirs):
        del profile["cluster-generic-status-cmd"]
    assert ours == theirs


@pytest.mark.parametrize(
    ("reply", "name"),
    [
        ("71.server.example.org\n", "71.server.example.org"),
        ("71\n", "71"),
        ("71;cluster\n", "71"),
        ('Your job 71 ("snrbench") has been submitted\n', "71"),
        ("Submitted batch job 71\n", "71"),
        ("Job <71> is submitted to queue <gpu>.\n", "71"),
        ("Verifying the account...\n5 units left\nJob <71> is submitted to queue <gpu>.\n", "71"),
        ("another-scheduler/7\nmore\n", "another-scheduler/7"),
        ("", None),
    ],
)
def test_a_jobs_id_is_found_in_the_reply(reply, name):
    assert job_id(reply) == name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheduler", "light", "heavy"),
    [
        (
            "pbs",
            "walltime=660 -l select=1:ncpus=4:mem=1300mb /",
            "walltime=14400 -l select=1:ncpus=1:mem=5300mb:ngpus=1 /",
        ),
        ("sge", "h_rt=660,mem_free=1300M -pe smp 4 /", "h_rt=14400,mem_free=5300M -l gpu=1 /"),
        (
            "lsf",
            r"-n 4 -W 11 -R span\[hosts=1] rusage\[mem=1300MB]$",
            r"-n 1 -W 240 -R span\[hosts=1] rusage\[mem=5300MB] -gpu num=1$",
        ),
    ],
    ids=list(REPLIES),
)
def test_only_a_gpu_job_names_gpus_and_ctrl_c_cancels_by_id(
    cluster, folder, scheduler, light, heavy
):
    (command, reply), (status, there, *_) = SUBMITTED[scheduler], REPLIES[scheduler]
    cancel = shipped(scheduler)["cluster-generic-cancel-cmd"]
    # Ctrl-C comes while the jobs are being checked.
    interrupt = f'[ $n = 2 ] && kill -INT "$SNAKEMAKE_PID" && sleep 0.3; {there[0]}'
    numbered = f'echo "{reply.replace("71", "7$n")}"'
    cluster.set(**{command: numbered, status: interrupt, cancel: ""})
    submit(folder, scheduler, "light1", "heavy", succeeds=False)
    for pattern in (light, heavy):
        assert sum(bool(re.search(pattern, call)) for call in cluster.calls(command)) == 1
    (cancelled,) = cluster.calls(cancel)
    assert sorted(cancelled.replace(".server", "").split()) == ["71", "72"]


@pytest.mark.slow
@pytest.mark.parametrize("released", [False, True])
def test_a_job_deleted_in_the_queue_leaves_its_old_result_out_of_date(cluster, folder, released):
    """The released profile's status command calls that job a success."""
    with tarfile.open(ROOT / "tests/release/140f9cd/workflow.tar.gz") as archive:
        old = archive.extractfile("profiles/generic/config.yaml").read()
    (folder / "old.yaml").write_bytes(old)
    profile = folder / "old.yaml" if released else "generic"
    local = ["light1", "--workflow-profile", ROOT / "profiles/default", "--cores", "1"]
    snakemake(*local, "--config", "setting=old", folder=folder)

    with_deleted_jobs(cluster, "pbs")
    words = ["light1", "--config", "setting=new", "--retries", "1"]
    assert "left the queue without finishing" in submit(folder, profile, *words, succeeds=False)
    assert len(cluster.calls("qsub")) == 2
    snakemake(*local, "--config", "setting=new", folder=folder)
    assert (folder / "light1").read_text() == "new\n"


@pytest.mark.slow
def test_a_job_reports_its_own_end_through_an_outage(cluster, folder):
    """The first submission meets the outage too, and there is no retry to spare."""
    refuse = say("qsub: cannot connect to server server (errno=15010)", 1)
    run = 'for script; do :; done; (cd /; "$script") >/dev/null 2>&1 & echo 7$n.server'
    cluster.set(qsub=f"if [ $n = 1 ]; then {refuse}; fi; {run}", qstat=REPLIES["pbs"][3])
    words = ["light1", "heavy", "--config", "setting=new", "--retries", "0"]
    console = submit(folder, "pbs", *words, succeeds=False)
    assert (folder / "light1").read_text() == "new\n"
    assert re.findall(r"Error in rule (\w+)", console)[:1] == ["heavy"]
    assert "1 of 2 steps" in console
    assert len(cluster.calls("qsub")) == 3
    assert console.count("qstat: cannot connect") == 1


def with_slurm(cluster, **scripts):
    """Jobs are numbered from 1, and each makes the output that it was submitted for."""
    output = r"s/.*--comment rule_([a-z]+)(_wildcards_)?([0-9]*).*/\1\3/"
    sbatch = f"""touch "$(echo "$*" | sed -E '{output}')"; echo $n"""
    cluster.set(**{"sbatch": sbatch, "sinfo": say("compute*"), "sacctmgr": say("my-lab")} | scripts)


def on_slurm(folder, *words, account="my-lab", succeeds=True):
    words += ("--slurm-status-command", "sacct", "--default-resources", f"slurm_account={account}")
    return submit(folder, "slurm", *words, succeeds=succeeds)


@pytest.mark.slow
def test_slurm_retries_each_job_that_will_never_end_well(cluster, folder):
    ends = ["CANCELLED by 1000", "PREEMPTED", "NODE_FAIL", "UNKNOWN"]  # and it has lost the fifth
    states = [f"{n}|{state}" for n, state in enumerate([*ends, None, *["COMPLETED"] * 5], 1)]
    with_slurm(cluster, sacct=say("\n".join(states[:4] + states[5:])), squeue=say("2|PREEMPTED"))
    on_slurm(folder, *(f"light{n}" for n in range(5)))
    assert len(cluster.calls("sbatch")) == 10


@pytest.mark.slow
def test_slurm_waits_through_failed_queries_and_for_a_requeued_job(cluster, folder):
    """One failure is a whole check's here, as five in a row are by default."""
    down = say("error: Unable to contact slurm controller (connect failure)", 1)
    recorded = "if [ $n -le 4 ]; then echo '1|PREEMPTED'; else echo '1|COMPLETED'; fi"
    with_slurm(
        cluster,
        sacct=f"if [ $n -le 2 ]; then exit 1; fi; {recorded}",
        squeue=f"if [ $n = 1 ]; then {down}; fi; echo '1|PENDING'",
    )
    assert "doesn't answer" in on_slurm(folder, "light1", "--slurm-status-attempts", "1")
    assert [len(cluster.calls(name)) for name in ("sbatch", "sacct")] == [1, 5]


def test_slurm_needs_no_accounting_and_takes_a_gpu_type_with_a_hyphen(cluster, folder):
    disabled = say("Slurm accounting storage is disabled", 1)
    with_slurm(cluster, sacct=disabled, squeue=say("1|COMPLETED"))
    on_slurm(folder, "heavy")
    (call,) = cluster.calls("sbatch")
    assert re.findall(r"--gpus\S*", call) == ["--gpus=a100-80gb:1"]


@pytest.mark.slow
def test_a_bundle_that_slurm_refuses_fails_with_the_reason(cluster, folder):
    with_slurm(cluster)
    words = ["light1", "light2", "--groups", "light=small", "--retries", "0"]
    console = on_slurm(folder, *words, account="another-lab", succeeds=False)
    assert "another-lab appears to be invalid" in console


@pytest.mark.slow
def test_a_failed_bundle_keeps_what_it_made_and_no_older_result(cluster, folder):
    for name in ("light1", "light2"):
        (folder / name).write_text("old")
    with_slurm(
        cluster,
        sbatch="[ $n = 1 ] && echo new >light1; echo $n",
        sacct=say("1|TIMEOUT\n2|CANCELLED by 1000"),
    )
    words = ["light1", "light2", "--groups", "light=small", "--force", "--retries", "1"]
    on_slurm(folder, *words, succeeds=False)
    assert len(cluster.calls("sbatch")) == 2
    assert {path.name: path.read_text() for path in folder.glob("light*")} == {"light1": "new\n"}


def test_a_list_of_gpu_types_is_refused():
    config = {"cluster": {"gpu_type": "a100,h100"}, "experiments": {"e": {"model": "gaussian"}}}
    with pytest.raises(UserError, match=r"cluster\.gpu_type.*only one type"):
        load_study(config)
