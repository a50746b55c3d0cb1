"""Keep a finished suite's results in the package: python -m benchmarks.suite FOLDER"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.race import table
from snrbench.compare.suite.stored import store, stored_results
from snrbench.core.errors import UserError
from snrbench.pipeline.kinds.render_leaderboard import suite_page
from snrbench.pipeline.plan import saved_study
from snrbench.pipeline.running.current import is_current
from snrbench.pipeline.running.loading import read_checkpoint
from snrbench.store.files import read_dataset

CHOOSING = "gaussian-far", "mixture", "vae", "missing-data"  # the tasks that picked the rule


def store_study(folder: Path) -> None:
    os.chdir(folder)
    config = saved_study().config
    if not config.suite or not is_current(job := suite_page(config).board):
        raise UserError(f"{folder} has no finished leaderboard")
    if config.suite.estimators:
        raise UserError("only the built-in estimators are stored. Leave suite.estimators empty")
    models = {
        task.name: read_checkpoint(pilot.training, pilot.training.checkpoint(pilot.epochs[-1]))
        for task in job.tasks
        if (pilot := task.pilot)
    }
    store(read_dataset(job.output), {name: one.state.parameters for name, one in models.items()})


def predictions(board: xr.Dataset) -> str:
    """How each statistic orders a task's choices. One that diverged comes last."""
    rules = {
        "A smaller `error` of φ": -board["error"].sel(role="phi"),
        "A higher `snr` of φ": board["snr"].sel(role="phi"),
        "A higher `snr` of θ": board["snr"].sel(role="theta"),
        "A smaller `bias` of φ": -board["bias"].sel(role="phi"),
    }
    held = [one for one in board["task"].values if one not in (*CHOOSING, "gaussian-near")]

    def correlation(rule: xr.DataArray, task: str) -> float:
        score = board["log_likelihood"].fillna(-np.inf).where(board["declined"] == "")
        both = xr.Dataset({"rule": rule, "score": score}).sel(task=task).to_dataframe()
        # Two choices that have one gradient count once.
        both = both[["rule", "score"]].dropna().round(4).drop_duplicates()
        return float(both.corr("spearman").iloc[0, 1])

    rows = [
        [
            name,
            *(f"{np.mean([correlation(rule, k) for k in some]):.2f}" for some in (CHOOSING, held)),
        ]
        for name, rule in rules.items()
    ]
    return table(["choices ordered by", "on the choosing tasks", "on the held-out tasks"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.suite", description=__doc__)
    parser.add_argument("folder", type=Path)
    store_study(parser.parse_args().folder)
    print(predictions(stored_results()))


if __name__ == "__main__":
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
