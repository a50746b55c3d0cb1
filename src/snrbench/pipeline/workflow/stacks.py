"""Which training jobs share a stack.

Every run stays a job, with its own files. The first job of a stack trains all of its runs, and the
others, which wait for that one, then find their checkpoints there.
"""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

from snrbench.core.estimators import labelled
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.advance_trial import TrialStageJob
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.kinds.train_trial_run import TrialRunJob
from snrbench.pipeline.workflow.requests import Requests
from snrbench.training.recipe import stacking_pays

SWITCH = "SNRBENCH_STACK"  # 0 trains each run alone
_MOST_ON_CPU, _MOST_ON_GPU = 16, 20
_FEWEST_STEPS = 500  # a shorter run has little to gain


class Stacks:
    def __init__(self, requests: Requests, cores: int, pending: Callable[[Path], bool]):
        """Each of this machine's `cores` gets a stack. With none, only jobs on GPUs have any."""
        self.requests, self.plan = requests, requests.plan
        self._cores, self._pending = cores, pending
        self._stacks: dict[Path, list[TrainJob]] = {}
        self._firsts: dict[Path, Path | None] = {}

    def of(self, job: Job) -> list[TrainJob]:
        """The job's stack, with itself. Empty if it trains alone."""
        if not isinstance(job, TrainJob) or os.environ.get(SWITCH) == "0":
            return []
        if job.output not in self._stacks:
            self._form(one for one in self._peers(job) if one.output not in self._stacks)
        return self._stacks.setdefault(job.output, [])

    def first(self, job: Job) -> Path | None:
        """The output of the job that trains this one's stack, if this one is yet to run."""
        self.of(job)
        return self._firsts.get(job.output)

    def settings(self, job: Job) -> str:
        recipes = [asdict(one.training.recipe) for one in self.of(job)]
        if not recipes:
            return job.to_json()
        return f'{job.to_json().removesuffix("}")},"stack":{json.dumps(recipes)}}}'

    def _peers(self, job: TrainJob) -> list[TrainJob]:
        """The study's runs, or those that one stage of a trial is known to need."""
        jobs: Iterable[Job] = (one for one in self.plan.jobs.values() if type(one) is TrainJob)
        if isinstance(job, TrialRunJob):
            stages = (one for one in self.plan.jobs.values() if isinstance(one, TrialStageJob))
            needs = (one.needs for one in stages if one.awaits and one.awaits.output.exists())
            jobs = next((some for some in needs if job in some), [])
        return [one for one in jobs if isinstance(one, TrainJob)]

    def _form(self, jobs: Iterable[TrainJob]) -> None:
        alike: dict[object, list[TrainJob]] = defaultdict(list)
        for job in list(jobs):
            recipe, self._stacks[job.output] = job.training.recipe, []
            if self._pays(job):
                setup = job.training.setup.digest
                alike[setup, job.epochs, recipe.batch_size, recipe.M * recipe.K].append(job)
        for runs in alike.values():
            count = math.ceil(len(runs) / _MOST_ON_GPU)
            if not self.requests.gpu(runs[0]):
                count = max(self._cores, math.ceil(len(runs) / _MOST_ON_CPU))
            for i in range(count):
                if len(stack := runs[i * len(runs) // count : (i + 1) * len(runs) // count]) > 1:
                    self._stacks |= dict.fromkeys((one.output for one in stack), stack)
                    waiting = [one.output for one in stack if self._pending(one.output)]
                    self._firsts |= dict.fromkeys(waiting[1:], next(iter(waiting), None))

    def _pays(self, job: TrainJob) -> bool:
        setup, sizes = job.training.setup, self.plan.sizes(job)
        if not sizes or setup.backend != "torch" or job.training.code:
            return False
        if labelled(job.training.recipe.estimator).learns:
            return False
        if job.work(sizes).steps < _FEWEST_STEPS:
            return False
        # A user's model is known only once it runs. If it then trains alone, the others have
        # waited for nothing, which costs no time while each core has a stack.
        users = setup.model.record.users_code
        if self.requests.gpu(job):
            return not users
        return bool(self._cores) and (users or stacking_pays(sizes.model, job.training.recipe))
