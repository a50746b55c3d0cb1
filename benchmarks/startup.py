"""What a command or a job costs before it does any work."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.race import figure, table
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.measure_snr import snr_jobs

_REPORT = """
import atexit, sys
atexit.register(lambda: print("\\n" + ", ".join({"torch", "tensorflow"} & set(sys.modules))))
"""
COMMAND = _REPORT + "from snrbench.cli import main; main()"
PLANNING = f"""{_REPORT}
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.plan import Plan
import yaml
Plan(load_study(yaml.safe_load(sys.argv[1]))).targets
"""


def tables(device: str) -> list[str]:
    # A job that is done isn't run again, so each round has its own K.
    snr = {"K": [1, 2, 3], "replicates": 2}
    experiment = {"model": {"name": "gaussian", "points": 1}, "snr": snr}
    jobs = snr_jobs(Grid(load_study({"device": device, "experiments": {"e": experiment}}).config))
    default = (Path(__file__).parents[1] / "config" / "config.yaml").read_text(encoding="utf-8")
    cases = {
        "`snrbench --help`": [[COMMAND, "--help"]] * 3,
        "Planning the default study": [[PLANNING, default]] * 3,
    }
    for job in jobs:
        title = f"An SNR job of two replicates, on {job.setup.backend}"
        cases.setdefault(title, []).append([COMMAND, "job", "measure_snr", job.to_json()])

    with TemporaryDirectory() as folder:

        def run(*arguments: str) -> tuple[float, str]:
            start, command = time.perf_counter(), [sys.executable, "-c", *arguments]
            output = subprocess.check_output(command, cwd=folder, text=True)
            return time.perf_counter() - start, output.splitlines()[-1]

        run(COMMAND, "job", "prepare_data", jobs[0].setup.data.to_json())
        run(COMMAND, "job", "measure_reference", jobs[0].reference.to_json())
        rounds = [[run(*commands[i]) for commands in cases.values()] for i in range(3)]
    rows = []
    for title, found in zip(cases, zip(*rounds, strict=True), strict=True):
        times = np.array([seconds for seconds, _ in found])
        spread = f"{figure(times.min())}–{figure(times.max())}"
        rows.append([title, f"{figure(np.median(times))} s ({spread})", found[0][1] or "none"])
    return [table(["a fresh process", "time", "frameworks imported"], rows)]
