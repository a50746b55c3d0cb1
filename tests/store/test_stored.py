"""Stored results: old formats, other revisions, damaged files and a full disk."""

import json
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import DATA
from stored import (
    CASES,
    SEEDED,
    changed,
    config_of,
    raise_revision,
    seeded_results,
    seeded_revisions,
)

from snrbench import cli
from snrbench.core.errors import UserError
from snrbench.pipeline.config.files import read_yaml
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.measure_snr import snr_jobs
from snrbench.pipeline.kinds.render_page import PageJob
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.running.loading import open_checkpoint
from snrbench.store.files import read_dataset, write_dataset, write_text
from snrbench.store.layout import FORMAT_VERSION, VARIABLES
from snrbench.store.revision import revision

COLLECTED = ("snr", "training", "crosscheck", "cost")
TOY = {"model": {"name": "gaussian", "dim": 1, "points": 4}, "snr": {"K": 2, "replicates": 4}}
QUICK = ("vae-torch-float32",)
CELL = DATA / "format-1" / "cell.nc"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def folder(request):
    return DATA / f"format-{request.param}"


@pytest.mark.parametrize("kind", ["cell", "checkpoint", *COLLECTED])
def test_a_file_of_every_format_opens_whole(folder, kind):
    dataset, plain = read_dataset(folder / f"{kind}.nc"), xr.load_dataset(folder / f"{kind}.nc")
    assert dataset.identical(plain)
    assert {"revision", "config", "seed", "versions", "git_commit"} <= set(dataset.attrs)
    assert not any("/" in str(value) for value in dataset.attrs.values())  # so no machine's path
    # A name keeps its units for ever.
    known = {name: v.attrs["units"] for name, v in dataset.variables.items() if name in VARIABLES}
    assert known
    assert known == {name: VARIABLES[name][1] for name in known}


def test_a_checkpoint_of_every_format_is_measured_and_resumed(folder):
    words = ["snr", "--model", "vae", "--params", str(folder / "checkpoint.nc"), "-K", "8"]
    cli.app([*words, "--replicates", "20", "--out", "cell.nc"], standalone_mode=False)
    trained, checkpoint = open_checkpoint(folder / "checkpoint.nc")
    # Far above the −64·log 2 of a model that wasn't loaded.
    assert read_dataset(Path("cell.nc")).bound.item() > -38

    data = trained.training.setup.data
    write_dataset(data.run(), data.output)
    trained.path.parent.mkdir(parents=True)
    shutil.copy(folder / "checkpoint.nc", trained.path)
    curves = TrainJob(training=trained.training, epochs=(2,)).run()
    first, second = curves.train_bound.values
    assert first == checkpoint.train_bound[0] < second
    assert open_checkpoint(trained.training.checkpoint(2))[1].state.step == 30


def test_an_upgrade_that_keeps_the_revision_finds_the_old_runs(folder):
    trained, _ = open_checkpoint(folder / "checkpoint.nc")
    config = load_study(read_yaml(folder / "config.json")).config
    stored = read_dataset(folder / "training.nc")
    if stored.attrs["revision"] == revision("collect_training"):
        planned = {str(one.checkpoint(2)) for one in Grid(config).trainings}
        assert planned == set(stored.checkpoint.values.ravel())
    assert trained.training.setup.data.revision == stored.attrs["revision"]


@pytest.mark.slow
def test_the_datasets_of_every_format_make_a_page(folder):
    Path("results/toy").mkdir(parents=True)
    for kind in COLLECTED:
        shutil.copy(folder / f"{kind}.nc", "results/toy")
    page = PageJob(config=load_study(read_yaml(folder / "config.json")).config).run()
    score = read_dataset(folder / "training.nc").log_likelihood.values.ravel()[0]
    assert "vimco" in page
    assert f"{abs(score):.2f}"[:3] in page


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "new.nc has format version .* Upgrade snrbench"),
        ({}, "new.nc is not one of snrbench's files"),
    ],
)
def test_a_newer_or_foreign_file_is_refused(attributes, message):
    undecodable = xr.Variable("t", [1], {"units": "days since never"})
    xr.Dataset({"t": undecodable}, attrs=attributes).to_netcdf("new.nc")
    with pytest.raises(UserError, match=message):
        read_dataset(Path("new.nc"))


@pytest.mark.parametrize("share", [0, 0.0001, 0.5, 0.999])
def test_a_truncated_result_names_the_file_and_the_fix(share):
    whole = CELL.read_bytes()
    for name, fix in {"snr.nc": "workflow again$", "epoch-1.nc": "--forcerun train_model"}.items():
        Path(name).write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(UserError, match=f"{name} is damaged or cut short.*delete it.*{fix}"):
            read_dataset(Path(name))


@pytest.mark.parametrize("room", [0, 20_000])
def test_a_write_with_no_room_names_the_file_and_keeps_the_old_one(tmp_path, room):
    path, dataset = tmp_path / "result.nc", read_dataset(CELL)
    path.write_text("whole")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    for write, content in ((write_dataset, dataset), (write_text, "x" * 30_000)):
        with pytest.raises(UserError, match=r"result\.nc can't be written: .* Make room"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
            try:
                write(content, path)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]


_OF_SNR = {"measure_snr", "collect_snr", "compare_backends", "advance_trial", "collect_advice"}
_OF_SCORES = {"evaluate_model", "collect_training"}
_OF_RUNS = {"train_trial_run", *_OF_SCORES}


@pytest.mark.parametrize(
    ("rule", "again"),
    [
        ("measure_snr", _OF_SNR),
        ("evaluate_model", _OF_SCORES),
        (
            "train_model",
            {"train_model", "measure_reference", *_OF_SNR, *_OF_RUNS},
        ),
        ("measure_cost", {"measure_cost"}),
        ("render_page", {"render_page"}),
    ],
)
def test_a_revision_changes_only_its_jobs_and_those_made_from_them(monkeypatch, rule, again):
    experiment = {"model": "vae", "snr": {"K": 2}, "train": {}}
    experiment["advice"] = {"samples": 2, "trial": {"epochs": 4}}
    study = load_study({"experiments": {"e": experiment}})
    before = Plan(study).jobs.values()
    raise_revision(monkeypatch, rule)
    pairs = list(zip(before, Plan(study).jobs.values(), strict=True))
    assert {old.rule for old, new in pairs if old.digest != new.digest} == again
    moved = {old.output != new.output for old, new in pairs if old.rule == "train_model"}
    assert moved == {rule == "train_model"}
    old = next(job for job in before if job.rule == rule)
    with pytest.raises(UserError, match=f"planned for revision {old.revision}"):
        type(old).model_validate_json(old.to_json())


def test_a_changed_copy_of_a_job_has_its_own_name():
    (job,) = snr_jobs(Grid(config_of(TOY, backends="torch")))
    assert job.output != job.model_copy(update={"replicates": 5}).output
    assert job == type(job).model_validate_json(job.to_json())


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case not in QUICK)) for case in CASES]
)
def test_seeded_results_change_only_with_the_revision(case):
    recorded = json.loads(SEEDED.read_text())
    assert recorded["revisions"] == seeded_revisions(), "Run: python tests/stored.py seeded"
    assert np.count_nonzero([*recorded["cases"][case].values()]) > 100
    assert not changed(case, recorded["cases"][case], seeded_results(case)), (
        "The same settings now give other results. If that is meant, raise a number in "
        "src/snrbench/store/revision.py, and run: python tests/stored.py seeded"
    )
