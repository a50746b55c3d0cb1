import re
import sys

from snrbench.core.errors import UserError
from snrbench.pipeline.kinds.render_leaderboard import BOARD
from snrbench.pipeline.workflow.rules import Rules

try:
    JOBS = Rules(workflow, checkpoints)
except UserError as error:
    print(f"Error in the config: {error}", file=sys.stderr, flush=True)
    sys.exit(1)


onstart:
    JOBS.start()


onsuccess:
    JOBS.succeed()


onerror:
    JOBS.fail()


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


wildcard_constraints:
    experiment=one_of(JOBS.plan.grids),
    sweep=one_of(JOBS.plan.study.sweeps),
    board=one_of([BOARD] if JOBS.config.suite else []),
    backend="torch|tfp",
    job="[^/]+",
