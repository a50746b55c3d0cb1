"""From a rule's name and settings to its output file."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import xarray as xr

from snrbench.jobs import (
    checks,
    evaluate,
    gather,
    leaderboard,
    measure,
    prepare,
    suite,
    train,
    trial,
)
from snrbench.jobs.attempts import attempt
from snrbench.jobs.current import check_current, stamped
from snrbench.jobs.gpus import own_gpu
from snrbench.jobs.sources import tracking
from snrbench.jobs.spares import keep_spare, restore_spare
from snrbench.plan.checks import CheckEstimatorJob, CheckModelJob
from snrbench.plan.compute import CostJob, EvaluateJob, ProbeJob, ReferenceJob, SnrJob, TrainJob
from snrbench.plan.job import Job
from snrbench.plan.results import (
    CollectAdviceJob,
    CollectSnrJob,
    CollectTrainingJob,
    CompareJob,
    IndexJob,
    PageJob,
    SweepPageJob,
    VerdictJob,
)
from snrbench.plan.setup import DataJob
from snrbench.plan.study import JOB_KINDS
from snrbench.plan.suite import (
    GradientsJob,
    LeaderboardJob,
    LeaderboardPageJob,
    TunedRunsJob,
    TuningJob,
)
from snrbench.plan.trial import TrialRunJob, TrialStageJob
from snrbench.store.files import write_dataset, write_text


def _publish(job: PageJob | SweepPageJob | IndexJob | LeaderboardPageJob) -> str:
    from snrbench.jobs import publish  # Altair is slow to import, and only one environment has it

    if isinstance(job, LeaderboardPageJob):
        return publish.render_leaderboard(job)
    if isinstance(job, PageJob):
        return publish.render_page(job)
    return publish.render_index(job) if isinstance(job, IndexJob) else publish.render_sweep(job)


_WORK: dict[type[Job], Callable[[Any], xr.Dataset | str]] = {
    DataJob: prepare.prepare_data,
    CheckModelJob: checks.check_model,
    CheckEstimatorJob: checks.check_estimator,
    TrainJob: train.train_model,
    EvaluateJob: evaluate.evaluate_model,
    ReferenceJob: measure.measure_reference,
    SnrJob: measure.measure_snr,
    CostJob: measure.measure_cost,
    ProbeJob: measure.probe_backend,
    CollectSnrJob: gather.collect_snr,
    CollectTrainingJob: gather.collect_training,
    TrialRunJob: trial.train_trial_run,
    TrialStageJob: trial.advance_trial,
    CollectAdviceJob: trial.collect_advice,
    GradientsJob: suite.measure_gradients,
    TuningJob: suite.tune_rates,
    TunedRunsJob: suite.train_tuned,
    LeaderboardJob: leaderboard.collect_leaderboard,
    CompareJob: gather.compare_backends,
    VerdictJob: gather.check_agreement,
    **dict.fromkeys((PageJob, SweepPageJob, IndexJob, LeaderboardPageJob), _publish),
}
_SPARED = (
    EvaluateJob,
    ReferenceJob,
    SnrJob,
    ProbeJob,
    TrialRunJob,
    GradientsJob,
    TuningJob,
    TunedRunsJob,
)


def run_job(rule: str, settings: str, log: str = "", gpu: bool = False) -> None:
    job = {kind.rule: kind for kind in JOB_KINDS}[rule].model_validate_json(settings)
    with attempt(job.output, log):
        if restore_spare(job.output):
            print(f"{job.output} was finished already")
            return
        for needed in job.needs:
            check_current(needed)
        with own_gpu() if gpu else nullcontext(), tracking(job):
            result = stamped(job, _WORK[type(job)](job))
        if isinstance(result, str):
            write_text(result, job.output)
        else:
            write_dataset(result, job.output)
        if isinstance(job, _SPARED):
            keep_spare(job.output)
