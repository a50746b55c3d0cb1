import re
import sys
from pathlib import Path

from snrbench.core.errors import UserError
from snrbench.plan import checks, compute, results, setup, suite, trial
from snrbench.workflow.rules import Rules

try:
    JOBS = Rules(workflow, Path(str(workflow.current_basedir)).parents[1], checkpoints)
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
    board=one_of([suite.BOARD] if JOBS.plan.study.config.suite else []),
    backend="torch|tfp",
    job="[^/]+",
