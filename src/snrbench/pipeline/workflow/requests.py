"""What each job asks a scheduler for, and which small jobs share a submission."""

import math
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from snrbench.pipeline.job import Job
from snrbench.pipeline.nominal import SAFETY, host_megabytes
from snrbench.pipeline.plan import Plan

_SLACK_MINUTES = 10  # for imports from a busy file system
_SMALL_SECONDS = 60
_BUNDLE_SIZE, _BUNDLE_MINUTES = 50, 120
_THREADS, _MOST_THREADS = 4, 8
_THREADED_SECONDS = 600
_THREADED_BLOCK_SECONDS = 0.01  # threads don't speed up a step that is mostly overhead
_GATHER_MB = 4000


class Request(NamedTuple):
    threads: int
    mem_mb: int
    runtime: int  # minutes
    gpu: int
    gpu_model: str | None


class Bundle(NamedTuple):
    name: str
    size: int


class Requests:
    def __init__(self, planned: Plan):
        self.plan, self.config = planned, planned.study.config

    def gpu(self, job: Job) -> bool:
        setup = job.runs_on
        if not self.config.gpu or setup is None:
            return False
        # With `device: cpu` the heavy jobs still ask, so that a profile can be tried on fake GPUs.
        grid = self.plan.grids[setup.data.experiment]
        return setup.device == "cuda" or (self.config.device == "cpu" and job.is_heavy(grid))

    def seconds(self, job: Job) -> float:
        """The job's duration at the nominal speeds, with one thread."""
        sizes, setup = self.plan.sizes(job), job.runs_on
        if sizes is None:
            return 10 * len(self.plan.grids)
        speeds = sizes.nominal_speeds(setup.backend if setup else None, self.gpu(job))
        return job.work(sizes).seconds(speeds)

    def request(self, job: Job, attempt: int = 1) -> Request:
        gpu, cluster = self.gpu(job), self.config.cluster
        minutes, most = self._minutes(job), cluster.max_minutes
        if bundle := self.bundles.get(job.output):
            most //= bundle.size  # a bundle asks for its members' sum
        else:
            minutes += _SLACK_MINUTES
        return Request(
            threads=1 if bundle or gpu else self._threads(job, attempt),
            # Memory stops growing: a long run has many attempts, each of which just resumes it.
            mem_mb=self._megabytes(job, gpu) * min(attempt, 3),
            runtime=min(minutes * 2 ** (attempt - 1), most),
            gpu=int(gpu),
            gpu_model=cluster.gpu_type if gpu else None,
        )

    def _megabytes(self, job: Job, gpu: bool) -> int:
        if (sizes := self.plan.sizes(job)) is None:
            return _GATHER_MB
        backend = job.runs_on.backend if job.runs_on else None
        values = sizes.points * sizes.features
        return host_megabytes(sizes.model, values, job.memory(sizes), backend, gpu)

    def _minutes(self, job: Job) -> int:
        return math.ceil(SAFETY * self.seconds(job) / 60)

    def _threads(self, job: Job, attempt: int) -> int:
        sizes, setup = self.plan.sizes(job), job.runs_on
        if sizes is None or setup is None:
            return 1
        long = self.seconds(job) > _THREADED_SECONDS
        if job.is_training:
            # A retry gets no more threads: they change the rounding, and so a resumed run's result.
            work, speeds = job.work(sizes), sizes.nominal_speeds("torch", False)
            wide = work.trained * speeds.trained / work.steps > _THREADED_BLOCK_SECONDS
            return _THREADS if wide else 1
        return min((_THREADS if long else 1) * attempt, _MOST_THREADS)

    @cached_property
    def bundles(self) -> dict[Path, Bundle]:
        """The small jobs that share a submission, by each one's output.

        A bundle's members all wait for the same training, so none holds up another.
        """
        most = min(_BUNDLE_MINUTES, self.config.cluster.max_minutes)
        packs: dict[tuple[object, ...], list[list[Path]]] = defaultdict(lambda: [[]])
        minutes: dict[tuple[object, ...], int] = defaultdict(int)
        for output, job in self.plan.jobs.items():
            if not job.bundled or self.seconds(job) > _SMALL_SECONDS:
                continue
            run = job.checkpoint and job.checkpoint.training.curves
            key = type(job), job.wildcards["experiment"], run, self.gpu(job)
            own = self._minutes(job)
            if len(packs[key][-1]) == _BUNDLE_SIZE or minutes[key] + own > most:
                packs[key].append([])
                minutes[key] = 0
            packs[key][-1].append(output)
            minutes[key] += own
        shared = (pack for own in packs.values() for pack in own if len(pack) > 1)
        return {
            output: Bundle(f"small{number}", len(pack))
            for number, pack in enumerate(shared, 1)
            for output in pack
        }
