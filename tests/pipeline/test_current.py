"""One small study, end to end. The files alone say what is current, and a failure spoils none."""

import os
import random
import re
import shutil
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import netCDF4
import pytest
import xarray as xr
import yaml
from helpers import ROOT
from mock_cluster import MockCluster, say
from workspace import Workspace, snakemake

from snrbench import cli
from snrbench.core.errors import UserError
from snrbench.pipeline.commands.status import states, status_text
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.plan import Plan, save_study, saved_study
from snrbench.pipeline.running.current import is_current
from snrbench.pipeline.running.run import run_job
from snrbench.report.exports import Exports

pytestmark = pytest.mark.xdist_group("small study")

NEW_K = {"measure_snr": 1, "measure_cost": 1, "collect_snr": 1, "render_page": 1}
SNR, PAGE = Path("results/toy/snr.nc"), Path("reports/toy.html")
TOY = {
    "model": {"name": "gaussian", "dim": 2, "points": 4},
    "train": {"epochs": 2},
    "snr": {"K": [1, 30], "replicates": 20},
    "evaluate": {"samples": 64},
}


def workspace_in(folder):
    workspace = Workspace(folder)
    workspace.config = {"backends": "torch", "device": "cpu", "experiments": {"toy": deepcopy(TOY)}}
    return workspace


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A folder from `snrbench init`, in which Snakemake has run."""
    cli.app(["init", str(folder := tmp_path_factory.mktemp("a study's é"))], standalone_mode=False)
    workspace_in(folder).snakemake()
    return folder


@pytest.fixture
def study(small, tmp_path, monkeypatch):
    """That study as `cp -r` leaves it: with any times, and no records of Snakemake's."""
    hidden = shutil.ignore_patterns(".snakemake")
    copy = workspace_in(shutil.copytree(small, tmp_path / "the copy", ignore=hidden))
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


def test_the_study_trains_measures_and_reports(small):
    training, snr = (xr.load_dataset(small / f"reports/toy/{k}.nc") for k in ("training", "snr"))
    assert training.sizes["epoch"] == 2 and (small / training.checkpoint.item()).is_file()
    assert snr.replicates.values.ravel().tolist() == [20, 20]
    assert 'href="toy.html' in (small / "reports/index.html").read_text()
    assert not (small / "workflow").exists()


def test_a_copy_reruns_nothing_and_its_status_is_done(study):
    assert "Nothing to be done" in study.snakemake()
    shutil.rmtree(".snakemake")
    assert {state.name for state in states(Plan(saved_study())).values()} == {"done"}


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


@pytest.mark.slow
def test_a_job_that_leaves_its_old_output_is_retried_and_fails(study):
    """As when a scheduler kills it, and the profile can't tell."""
    study.config["experiments"]["toy"]["snr"]["K"] = [1]
    with Path("Snakefile").open("a") as file:
        file.write('shell.prefix("exit 0; ")\n')
    options = "--latency-wait", "0", "--retries", "1"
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
def test_a_released_study_keeps_its_runs_through_an_upgrade_and_a_move(released):
    def resumed(folder):
        """The experiment of each stored run that the study would go on with."""
        options = "--configfile", folder / "files/config.yaml", "--directory", folder
        output = snakemake("--dry-run", "--cores", "1", *options)
        runs = sorted(one.relative_to(folder) for one in folder.glob("results/*/runs/torch/*"))
        return [run.parts[1] for run in runs if f"output: {run}/curves.nc" in output]

    moved = released.rename(released.with_name("second"))
    assert resumed(moved) == ["built_in", "built_in", "own", "own"]
    with (moved / "files/mine.py").open("a") as model:
        model.write("# edited\n")
    assert resumed(moved) == ["built_in", "built_in"]


@pytest.mark.slow
def test_an_upgrade_that_corrects_the_snr_measures_again_and_trains_nothing(study, tmp_path):
    """The new package has its workflow inside, as a wheel does."""
    package = shutil.copytree(ROOT / "src/snrbench", tmp_path / "an upgrade/snrbench")
    for part in ("workflow", "envs"):
        shutil.copytree(ROOT / part, package / "template" / part)
    with (package / "store/revision.py").open("a") as file:
        file.write('KINDS["measure_snr"] = (1 + KINDS["measure_snr"][0], KINDS["measure_snr"][1])')
    before, old = contents("results/toy/runs"), Path("results/toy/snr.nc").read_bytes()
    line = [sys.executable, "-m", "snakemake", "reports/toy.html", "-p", *study.options()]
    upgraded = os.environ | {"PYTHONPATH": str(package.parent)}
    done = subprocess.run(line, env=upgraded, capture_output=True, text=True, check=True)
    ran = set(re.findall(r"^(?:local)?rule (\w+):", done.stdout + done.stderr, re.MULTILINE))
    assert ran == {"measure_snr", "collect_snr", "render_page"}
    assert contents("results/toy/runs") == before
    (kept,) = Path("results/toy").glob("revision-*/*")
    assert (kept.name, kept.read_bytes()) == ("snr.nc", old)
    assert str(kept.parent) in done.stderr
    then, now = (xr.load_dataset(one).attrs["revision"] for one in (kept, "reports/toy/snr.nc"))
    assert now == then + 1


@pytest.mark.slow
def test_deleting_all_output_deletes_the_checkpoints_of_this_configs_runs_alone(study):
    def checkpoints():
        return list(Path("results").glob("*/runs/*/*/epoch-*.nc"))

    assert "Would delete results/toy/runs/" in study.snakemake("--delete-all-output", "-n")
    study.snakemake("--delete-temp-output")
    study.config["experiments"]["toy"]["train"]["learning_rate"] = 0.5
    study.snakemake("--delete-all-output")
    assert len(checkpoints()) == 1
    del study.config["experiments"]["toy"]["train"]["learning_rate"]
    study.snakemake("--delete-all-output")
    assert not checkpoints()


def test_the_status_of_a_moved_study_finds_its_data(released, monkeypatch):
    monkeypatch.chdir(released)
    config = yaml.safe_load(Path("files/config.yaml").read_text())
    save_study(load_study(config, [released / "files"]))
    monkeypatch.chdir(released.rename(released.with_name("second")))
    assert re.search(
        r"^own +torch +\S+seed0 +waiting +2 of 3", status_text(Plan(saved_study())), re.MULTILINE
    )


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
@pytest.mark.parametrize("rule", ["collect_snr", "render_page"])
def test_a_failed_job_leaves_the_last_good_dataset_and_page(study, rule):
    if rule == "collect_snr":
        cut_short(plan(study).jobs[SNR].sources[0])
    else:
        Path("reports/toy/training.nc").unlink()
        Path("reports/toy/training.nc").mkdir()  # where the page's job can't write
    before = contents("results", "reports")
    output = study.snakemake(succeeds=False)
    assert set(re.findall(r"Error in rule (\w+)", output)) == {rule}
    after = contents("results", "reports")
    assert set(after) == set(before)
    assert [after[path] == before[path] for path in (SNR, PAGE)] == [True, True]


@pytest.mark.parametrize("fault", ["dataset", "figure"])
def test_a_page_that_fails_replaces_nothing_in_its_folder(study, monkeypatch, fault):
    def files(_):
        yield "config.yaml", b"new"
        raise UserError("no figure")

    before = contents("reports")
    if fault == "dataset":
        cut_short(Path("results/toy/snr.nc"))
    else:
        monkeypatch.setattr(Exports, "files", files)
    with pytest.raises(UserError, match=r"snr\.nc is damaged|no figure"):
        run(study, Path("reports/toy.html"))
    assert contents("reports") == before


def test_a_page_removes_the_files_that_it_no_longer_has(study, monkeypatch):
    monkeypatch.setattr(Exports, "files", lambda _: [("tables/only.csv", b"")])
    run(study, Path("reports/toy.html"))
    assert [path.name for path in Path("reports/toy").glob("*/*")] == ["only.csv"]
    assert len([*Path("reports/toy").glob("*.nc")]) == 3


def test_a_page_that_doesnt_say_what_it_was_made_from_is_made_again(study):
    PAGE.write_text(PAGE.read_text().rpartition("\n<!-- settings")[0])
    assert study.pending() == {"render_page": 1}


def test_a_dataset_that_doesnt_say_what_it_was_made_from_is_kept(study):
    with netCDF4.Dataset(SNR, "a") as file:
        file.delncattr("made_from")
    assert is_current(plan(study).jobs[SNR])
