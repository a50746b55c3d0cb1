"""What `snrbench status`, `report` and `plan` say of a study."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr
import yaml
from helpers import ROOT
from stored import run_study

from snrbench import cli
from snrbench.core.errors import UserError
from snrbench.pipeline.commands.estimate import _stand_ins
from snrbench.pipeline.commands.status import states
from snrbench.pipeline.commands.timing import _line
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.kinds.evaluate_model import evaluate_jobs
from snrbench.pipeline.kinds.prepare_data import DataJob
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.plan import Plan, save_study
from snrbench.pipeline.running.attempts import forget_failures
from snrbench.pipeline.running.run import run_job
from snrbench.pipeline.running.spares import forget_deleted, keep_spare, restore_spare
from snrbench.pipeline.sizes import Sizes


@pytest.mark.usefixtures("undrawn")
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

    run_study(study, of_the_first_run)
    waiting = evaluate_jobs(planned.grids["e"])[1]
    with pytest.raises(UserError):
        run_job("evaluate_model", waiting.to_json(), "its.log")
    cli.app(["status"], standalone_mode=False)
    text = capsys.readouterr().out
    assert re.search(r"^measure_snr +2 +0 +0 +2$", text, re.MULTILINE)
    assert re.search(r"K2-lr0.001-seed0 +done +2 of 2 +100%", text)
    assert re.search(r"K3-lr0.001-seed0 +waiting +0 of 2 +0%", text)
    assert re.search(r"Failed: scores of iwae-M1-K3.*\n.* is gone.*\n  its.log", text)

    cli.app(["report"], standalone_mode=False)
    written = {path.stem: xr.load_dataset(path) for path in Path("partial-report/e").glob("*.nc")}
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
