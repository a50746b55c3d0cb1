"""How planning and collecting grow with the grid: `python -m benchmarks.grids`."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.kinds.collect_snr import CollectSnrJob
from snrbench.pipeline.kinds.measure_snr import snr_jobs
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.running.run import run_job
from snrbench.store.files import read_dataset, write_dataset

ROOT = Path(__file__).parents[1]


def enlarged(times: int) -> dict:
    """The default study with `times` as many cells, made up by more values of K."""
    config = yaml.safe_load((ROOT / "config/config.yaml").read_text())
    for experiment in config["experiments"].values():
        if snr := experiment.get("snr"):
            others = len(snr.get("M", [1])) - 1
            if times > 1:
                snr["K"] = [*range(1, times * (len(snr["K"]) + others) - others + 1)]
    return config


def dry_run(config: dict) -> float:
    Path("my.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--dry-run"]
    start = time.perf_counter()
    subprocess.run([*command, "--configfile", "my.yaml"], capture_output=True, check=True)
    return time.perf_counter() - start


def collection(config: dict) -> tuple[int, float]:
    """Of the Gaussian experiment. One real cell, relabelled, stands for all of them."""
    only = {"experiments": {"gaussian": config["experiments"]["gaussian"]}}
    planned = Plan(load_study(config | only))
    cells = snr_jobs(planned.grids["gaussian"])
    for job in (*cells[0].needs, cells[0]):
        run_job(job.rule, job.to_json())
    real = read_dataset(cells[0].output)
    for job in cells:
        labels = {"backend": [job.setup.backend], "M": [job.M], "K": [job.K]}
        write_dataset(real.assign_coords(labels), job.output)
    (collect,) = (job for job in planned.jobs.values() if isinstance(job, CollectSnrJob))
    start = time.perf_counter()
    run_job("collect_snr", collect.to_json())
    return len(cells), time.perf_counter() - start


def main() -> None:
    print("| cells, against the default | jobs | dry run | Gaussian cells | collecting them |")
    print("|---|---|---|---|---|")
    for times in (1, 10, 100):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            config = enlarged(times)
            jobs, planning = len(Plan(load_study(config)).jobs), dry_run(config)
            cells, seconds = collection(config)
            print(f"| {times}× | {jobs:,} | {planning:.1f} s | {cells:,} | {seconds:.1f} s |")


if __name__ == "__main__":
    main()
