"""Which jobs of a GPU study are worth waiting for a GPU."""

from typing import TypeVar

from snrbench.config.schema import Config, Experiment, Snr
from snrbench.plan.checks import CheckModelJob
from snrbench.plan.compute import CostJob, ProbeJob, ReferenceJob, SnrJob
from snrbench.plan.job import Job
from snrbench.plan.runs import IMAGE_BATCH_SIZE, Subject
from snrbench.plan.setup import SetupJob

REFERENCE_REPLICATES = 20
# A job is heavy from this many samples times the model's width. That decides its device, and so
# its noise, which makes this number part of the results.
_HEAVY = 10**9
J = TypeVar("J", bound=SetupJob)


def is_heavy(job: Job, experiment: Experiment) -> bool:
    def heavy(subject: Subject, samples: int) -> bool:
        drawn = experiment.model.drawn_points(0)
        points = subject.batch_size or (drawn.points if drawn else IMAGE_BATCH_SIZE)
        return points * samples * experiment.model.width >= _HEAVY

    match job:
        case CostJob():  # it times the device that the rest of the experiment runs on
            snr = experiment.snr or Snr()
            most = max(snr.cell(M, K).replicates * M * K for M, K in snr.cells)
            return bool(experiment.train) or heavy(job.subject, most)
        case SnrJob():
            return heavy(job.reference.subject, job.replicates * job.M * job.K)
        case ReferenceJob():
            return heavy(job.subject, REFERENCE_REPLICATES * (job.K or 0))
    # Any other job that runs a model is a check, or else it trains, scores or times a run.
    return job.runs_on is not None and not isinstance(job, CheckModelJob | ProbeJob)


def default_device(config: Config) -> str:
    """In a GPU study, `auto` means that the heavy jobs must have a GPU."""
    return "cuda" if config.gpu and config.device == "auto" else config.device


def placed(job: J, config: Config, experiment: Experiment) -> J:
    """The job, moved to the CPU if it is a light one of a GPU study."""
    if default_device(config) == config.device or is_heavy(job, experiment):
        return job
    return job.model_copy(update={"setup": job.setup.model_copy(update={"device": "cpu"})})
