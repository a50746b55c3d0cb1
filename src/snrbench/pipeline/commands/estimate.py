"""`snrbench plan`: an estimate of a study's jobs, memory, disk and hours, before it runs."""

import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from snakemake.cli import parse_config

from snrbench.core.errors import UserError
from snrbench.pipeline import TEMPLATE
from snrbench.pipeline.commands import table
from snrbench.pipeline.config.files import merge
from snrbench.pipeline.config.load import default_config, workflow_study
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.advance_trial import TrialStageJob
from snrbench.pipeline.kinds.prepare_data import DataJob, as_read
from snrbench.pipeline.nominal import MB, Work
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.sizes import Sizes
from snrbench.pipeline.sources import versioned
from snrbench.pipeline.workflow.requests import Requests
from snrbench.store.revision import KINDS

_MOST_TIMED = 6  # experiments of one kind, on each backend


class Speeds(NamedTuple):
    devices: list[str]
    plain: Work  # of a job that loads no backend
    measured: dict[tuple[str, str], Work]  # by experiment and backend


def plan_study(files: Sequence[Path], overrides: Sequence[str], directory: Path) -> Plan:
    """The plan that Snakemake would make with `--configfile`, `--config` and `--directory`."""
    files = [file.resolve() for file in files]
    try:
        parsed = parse_config(list(overrides))
    except ValueError as error:
        raise UserError(f"--config: {error}") from None
    given = merge(files, parsed)
    root = Path.cwd() if (Path.cwd() / "Snakefile").exists() else TEMPLATE
    os.chdir(directory)
    return Plan(versioned(workflow_study(given, files, default_config(root))))


def time_study(planned: Plan) -> Speeds:
    # A job has one thread. The timing processes read these variables when they start.
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    from snrbench.pipeline.commands.timing import measure_speeds, start_seconds

    users: dict[str, list[Sizes]] = defaultdict(list)
    for grid in planned.grids.values():
        for setup in grid.setups:
            users[setup.backend].append(Sizes(grid))
    devices, measured = [], {}
    for backend, experiments in users.items():
        stand_ins = _stand_ins(experiments)
        names = list(dict.fromkeys(one.grid.name for one in stand_ins))
        # A login node may have no GPU, and then the hours are those of its CPU.
        device = "cpu" if planned.study.config.device == "cpu" else "auto"
        print(f"Timing a little of the work on {backend}…", file=sys.stderr)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            timing = pool.submit(measure_speeds, planned.study, names, backend, device)
        used, found = timing.result()
        devices.append(used)
        for sizes, other in zip(experiments, stand_ins, strict=True):
            own, theirs = (one.nominal_speeds(backend, False) for one in (sizes, other))
            scaled = zip(found[other.grid.name], own, theirs, strict=True)
            measured[sizes.grid.name, backend] = Work(
                *(t * a / b if b else t for t, a, b in scaled)
            )
    return Speeds(list(dict.fromkeys(devices)), Work(start_seconds(None)), measured)


def _stand_ins(experiments: list[Sizes]) -> list[Sizes]:
    """The experiment that is timed for each: itself or, in a long sweep, one of a similar size."""
    kinds: dict[tuple[object, ...], list[Sizes]] = defaultdict(list)
    for sizes in sorted(experiments, key=lambda one: one.parameters):
        experiment = sizes.grid.experiment
        sections = experiment.snr, experiment.train, experiment.trial
        kinds[experiment.model.name, *map(bool, sections)].append(sizes)
    chosen = {}
    for members in kinds.values():
        stride = -(-len(members) // _MOST_TIMED)
        for i, sizes in enumerate(members):
            chosen[sizes] = members[min(i - i % stride + stride // 2, len(members) - 1)]
    return [chosen[sizes] for sizes in experiments]


def _seconds(job: Job, planned: Plan, speeds: Speeds) -> float:
    sizes, setup = planned.sizes(job), job.runs_on
    work = job.work(sizes) if sizes else Work(starts=2)
    return work.seconds(
        speeds.measured[setup.data.experiment, setup.backend] if setup else speeds.plain
    )


def _size(count: float) -> str:
    return f"{count / MB / 1000:,.1f} GB" if count >= 1000 * MB else f"{count / MB:,.1f} MB"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} hours"


def estimate_text(planned: Plan, speeds: Speeds | None, cores: int) -> str:
    requests, by_rule = Requests(planned), defaultdict(list)
    for job in planned.jobs.values():
        by_rule[job.rule].append(job)
    seconds = {
        output: _seconds(job, planned, speeds) if speeds else 0.0
        for output, job in planned.jobs.items()
    }

    def row(name: str, jobs: list[Job]) -> list[str]:
        asked, times = [requests.request(job) for job in jobs], [seconds[j.output] for j in jobs]
        disk = sum(job.disk(sizes) for job in jobs if (sizes := planned.sizes(job)))
        counts = [f"{len(jobs):,}", f"{sum(one.gpu for one in asked):,}"]
        held = [_size(MB * max(one.mem_mb for one in asked)), _size(disk)]
        return [name, *counts, *held, *(map(_duration, (sum(times), max(times))) if speeds else ())]

    headers = ["rule", "jobs", "on a GPU", "most memory", "disk"]
    rows = [row(rule, by_rule[rule]) for rule in KINDS if rule in by_rule]
    rows.append(row("total", list(planned.jobs.values())))
    lines = [table([*headers, *(("time", "longest") if speeds else ())], rows), ""]
    suite = planned.study.config.suite
    lines += as_read(grid.data for grid in planned.grids.values() if not suite)

    bundles = set(requests.bundles.values())
    local = len(by_rule[DataJob.rule])
    submissions = len(planned.jobs) - local - len(requests.bundles) + len(bundles)
    lines.append(f"On a cluster, that is {submissions:,} submissions.")
    if not all(job.output.exists() for job in by_rule[TrialStageJob.rule]):
        lines.append("A trial drops choices as it goes, so its runs are counted at their most.")
    if speeds:
        total = sum(seconds.values())
        wall = max(total / cores, *seconds.values())
        lines.append(
            f"Timed here on {' and '.join(speeds.devices)}, with one thread for each job: "
            f"{total / 3600:,.2f} hours in all, or about {_duration(wall)} with {cores} at a time."
        )
        lines.append(
            "That is with a fresh process for each job, and no stacks. On one machine, a study of "
            "many light jobs takes less."
        )
        if suite:
            lines.append(
                "The suite's light tasks stack the built-ins, which is several times faster."
            )
        if planned.study.config.gpu and speeds.devices == ["cpu"]:
            lines.append(
                "This machine has no GPU. For a GPU's hours, run this command on its node."
            )
    return "\n".join(lines)
