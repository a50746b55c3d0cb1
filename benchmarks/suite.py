"""Keep a finished suite's results in the package: python -m benchmarks.suite FOLDER"""

import argparse
import os
import sys
from pathlib import Path

from snrbench.compare.suite.stored import store
from snrbench.core.errors import UserError
from snrbench.pipeline.kinds.render_leaderboard import suite_page
from snrbench.pipeline.plan import saved_study
from snrbench.pipeline.running.current import is_current
from snrbench.pipeline.running.loading import read_checkpoint
from snrbench.store.files import read_dataset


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


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.suite", description=__doc__)
    parser.add_argument("folder", type=Path)
    store_study(parser.parse_args().folder)


if __name__ == "__main__":
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
