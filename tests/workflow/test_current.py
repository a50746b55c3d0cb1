"""The files alone say what is current, and a failed job leaves the last good ones."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import netCDF4
import pytest
import xarray as xr
import yaml
from helpers import ROOT
from mock_cluster import MockCluster, say
from workspace import Workspace, snakemake

from snrbench.config.load import load_study
from snrbench.core.errors import UserError
from snrbench.jobs.current import is_current
from snrbench.jobs.run import run_job
from snrbench.plan.study import Plan
from snrbench.report.exports import Exports
from snrbench.store.revision import revision
from snrbench.workflow.saved import save_study, saved_plan
from snrbench.workflow.status import states, status_text

pytestmark = pytest.mark.xdist_group("study")

NEW_K = {"measure_snr": 2, "measure_cost": 1, "collect_snr": 1}
NEW_K |= {"compare_backends": 1, "render_page": 1}
SNR, PAGE = Path("results/toy/snr.nc"), Path("reports/toy.html")


@pytest.fixture
def study(copy, monkeypatch):
    """A finished study, as `cp -r` leaves it: with any times, and no records of Snakemake's."""
    shutil.rmtree(copy.path / ".snakemake")
    times = random.Random(0)
    for path in sorted(copy.path.rglob("*")):
        os.utime(path, (0, times.randrange(10**9)))
    monkeypatch.chdir(copy.path)
    return copy


@pytest.fixture
def released(tmp_path):
    """The datasets that release 140f9cd left, with the user's files beside the config."""
    folder = shutil.copytree(ROOT / "tests/release/140f9cd/study", tmp_path / "first/files")
    (folder / "results").rename(folder.parent / "results")
    return folder.parent


def plan(workspace):
    return Plan(load_study(workspace.config))


def run(workspace, output):
    job = plan(workspace).jobs[output]
    run_job(job.rule, job.to_json())


def cut_short(path):
    path.write_bytes(path.read_bytes()[:3000])


def contents(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*"))
    return {path: path.read_bytes() for path in paths if path.is_file() and path.name[0] != "."}


def test_a_copy_reruns_nothing_and_its_status_is_done(study):
    assert "Nothing to be done" in study.snakemake()
    shutil.rmtree(".snakemake")
    assert {state.name for state in states(saved_plan()).values()} == {"done"}


def test_a_change_shows_in_a_copy_even_after_snakemake_has_touched_the_old_outputs(study):
    study.config["experiments"]["toy"]["snr"]["K"] = [1, 20]
    assert study.pending() == NEW_K
    study.snakemake("--touch", str(SNR), "results/toy/cost.nc")
    assert study.pending() == NEW_K
    assert states(plan(study))[SNR].name == "waiting"
    with pytest.raises(UserError, match=r"snr\.nc is damaged or out of date"):
        run(study, PAGE)


@pytest.mark.slow
def test_a_job_that_is_deleted_in_the_queue_leaves_the_last_good_dataset(study, monkeypatch):
    study.config["experiments"]["toy"]["snr"]["K"] = [1]
    cluster = MockCluster(study.path / "bin", monkeypatch)
    cluster.set(qsub=say("71.server"), qstat=say("qstat: Unknown Job Id 71.server", 153))
    options = ["--profile", ROOT / "profiles/pbs", "--latency-wait", "0", "--retries", "0"]
    options += ["--seconds-between-status-checks", "1"]
    assert "left the queue" in study.snakemake(str(SNR), *options, succeeds=False)
    assert xr.load_dataset(SNR).K.values.tolist() == [1, 30]
    assert study.pending()["collect_snr"] == 1


def test_a_job_that_leaves_its_old_output_is_retried_and_fails(study):
    """As when a scheduler kills it, and the profile can't tell."""
    study.config["experiments"]["toy"]["snr"]["K"] = [1]
    Path("Snakefile").write_text(
        f'include: "{ROOT}/workflow/Snakefile"\nshell.prefix("exit 0; ")\n'
    )
    options = "--snakefile", study.path / "Snakefile", "--latency-wait", "0", "--retries", "1"
    output = study.snakemake(str(SNR), *options, succeeds=False)
    assert output.count("snr.nc is out of date: its job failed") == 2
    assert xr.load_dataset(SNR).K.values.tolist() == [1, 30]


@pytest.mark.parametrize(
    "name", [SNR, PAGE, "results/toy/cost.nc", "reports/toy/snr.nc", "reports/index.html"]
)
def test_a_file_that_is_cut_short_is_not_current(study, name):
    cut_short(Path(name))
    assert not is_current(plan(study).jobs[PAGE if name == "reports/toy/snr.nc" else Path(name)])


def test_a_dataset_follows_its_cells_content_and_outlasts_their_deletion(study):
    job = plan(study).jobs[SNR]
    assert is_current(job)
    cell = xr.load_dataset(job.sources[0])
    cell.assign(bound=cell.bound + 1).to_netcdf(job.sources[0])
    assert not is_current(job)
    shutil.rmtree("results/toy/jobs")
    assert study.pending() == {}


@pytest.mark.slow
def test_a_released_study_keeps_its_datasets_through_an_upgrade_and_a_move(released):
    def rules(folder, *words):
        options = "--configfile", folder / "files/config.yaml", "--directory", folder
        output = snakemake(*words, "--cores", "1", *options)
        return set(re.findall(r"^ *(?:local)?rule (\w+):", output, re.MULTILINE))

    moved = released.rename(released.with_name("second"))
    # A dataset whose revision has risen since is made again.
    kinds = {"snr": "collect_snr", "training": "collect_training", "cost": "measure_cost"}
    kinds["crosscheck"] = "compare_backends"
    kept = [kind for kind, rule in kinds.items() if revision(rule) == 1]
    targets = [f"results/{name}/{kind}.nc" for name in ("built_in", "own") for kind in kept]
    assert "training" in kept
    assert rules(moved, *targets, "--dry-run") == set()
    with (moved / "files/mine.py").open("a") as model:
        model.write("# edited\n")
    assert {"train_model", "measure_snr", "collect_snr"} <= rules(moved, "--dry-run")


@pytest.mark.slow
def test_an_upgrade_that_corrects_the_snr_measures_again_and_trains_nothing(study, tmp_path):
    package = shutil.copytree(ROOT / "src/snrbench", tmp_path / "upgrade/snrbench")
    with (package / "store/revision.py").open("a") as file:
        file.write('REVISIONS["measure_snr"] += 1\n')
    before, old = contents("results/narrow/runs"), Path("results/narrow/snr.nc").read_bytes()
    line = [sys.executable, "-m", "snakemake", "reports/narrow.html", *study.options()]
    upgraded = os.environ | {"PYTHONPATH": str(package.parent)}
    done = subprocess.run(line, cwd=ROOT, env=upgraded, capture_output=True, text=True, check=True)
    ran = set(re.findall(r"^(?:local)?rule (\w+):", done.stdout + done.stderr, re.MULTILINE))
    assert ran == {"measure_snr", "collect_snr", "render_page"}
    assert contents("results/narrow/runs") == before
    (kept,) = Path("results/narrow").glob("revision-*/*")
    assert (kept.name, kept.read_bytes()) == ("snr.nc", old)
    assert str(kept.parent) in done.stderr
    then, now = (xr.load_dataset(one).attrs["revision"] for one in (kept, "reports/narrow/snr.nc"))
    assert now == then + 1


def test_deleting_all_output_deletes_the_checkpoints_of_this_configs_runs_alone(study):
    def experiments():
        return {path.parts[1] for path in Path("results").glob("*/runs/*/*/epoch-*.nc")}

    assert "Would delete results/narrow/runs/" in study.snakemake("--delete-all-output", "-n")
    study.snakemake("--delete-temp-output")
    assert experiments() == {"images", "narrow"}
    study.config["experiments"]["images"]["train"]["learning_rate"] = 0.5
    study.snakemake("--delete-all-output")
    assert experiments() == {"images"}


def test_the_status_of_a_moved_study_finds_its_data(released, monkeypatch):
    monkeypatch.chdir(released)
    config = yaml.safe_load(Path("files/config.yaml").read_text())
    save_study(load_study(config, [released / "files"]))
    monkeypatch.chdir(released.rename(released.with_name("second")))
    assert re.search(r"^collect_training +2 +0 +0 +0$", status_text(saved_plan()), re.MULTILINE)


@pytest.mark.slow
def test_a_rule_of_the_users_still_reruns_when_its_params_change(tmp_path):
    def write(value):
        rule = f'rule mine:\n output: "mine"\n params: {value}\n shell: "touch mine"\n'
        (tmp_path / "Snakefile").write_text(f'include: "{ROOT}/workflow/Snakefile"\n{rule}')
        return "mine", "results/toy/cost.nc", "--snakefile", tmp_path / "Snakefile"

    workspace = Workspace(tmp_path)
    workspace.snakemake(*write(1), "--until", "mine")
    assert "rule mine" not in workspace.snakemake(*write(1), "--dry-run")
    assert "rule mine" in workspace.snakemake(*write(2), "--dry-run")


@pytest.mark.slow
def test_failed_jobs_leave_the_last_good_datasets_and_pages(study):
    cut_short(plan(study).jobs[SNR].sources[0])
    Path("reports/narrow/training.nc").unlink()
    Path("reports/narrow/training.nc").mkdir()  # where the page's job can't write
    before = contents("results", "reports")
    output = study.snakemake(succeeds=False)
    assert set(re.findall(r"Error in rule (\w+)", output)) == {"collect_snr", "render_page"}
    after = contents("results", "reports")
    assert set(after) == set(before)
    assert [after[path] == before[path] for path in (SNR, Path("reports/narrow.html"))] == [1, 1]


@pytest.mark.parametrize("fault", ["dataset", "figure"])
def test_a_page_that_fails_replaces_nothing_in_its_folder(study, monkeypatch, fault):
    def files(_):
        yield "config.yaml", b"new"
        raise UserError("no figure")

    before = contents("reports")
    if fault == "dataset":
        cut_short(Path("results/narrow/snr.nc"))
    else:
        monkeypatch.setattr(Exports, "files", files)
    with pytest.raises(UserError, match=r"snr\.nc is damaged|no figure"):
        run(study, Path("reports/narrow.html"))
    assert contents("reports") == before


def test_a_page_removes_the_files_that_it_no_longer_has(study, monkeypatch):
    monkeypatch.setattr(Exports, "files", lambda _: [("tables/only.csv", b"")])
    run(study, Path("reports/narrow.html"))
    assert [path.name for path in Path("reports/narrow").glob("*/*")] == ["only.csv"]
    assert len([*Path("reports/narrow").glob("*.nc")]) == 3


def test_the_releases_pages_are_current_until_a_dataset_or_the_experiments_change(study):
    def outdated():
        return {str(output) for output, job in plan(study).jobs.items() if not is_current(job)}

    for path in Path("results").glob("*/*.nc"):
        with netCDF4.Dataset(path, "a") as file:
            if "made_from" in file.ncattrs():
                file.delncattr("made_from")
        shutil.copy(path, Path("reports", *path.parts[1:]))
    for path in [*Path("reports").glob("*.html"), Path("results/.backends-agree")]:
        text = path.read_text().rpartition("\n<!-- settings")[0]
        path.write_text(text.replace('<a class="experiment"', "<h3><a"))  # the release's markup
    assert outdated() == set()
    study.config["experiments"]["toy"]["advice"] = {"samples": 4}
    assert outdated() == {str(PAGE)}
    del study.config["experiments"]["toy"]
    assert outdated() == {"reports/index.html", "results/.backends-agree"}
    run(study, Path("results/narrow/training.nc"))
    assert "reports/narrow.html" in outdated()
