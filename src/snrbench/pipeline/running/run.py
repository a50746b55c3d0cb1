"""From a rule's name and settings to its output file."""

from contextlib import nullcontext

from snrbench.pipeline.kinds import kind_of
from snrbench.pipeline.running.attempts import attempt
from snrbench.pipeline.running.current import check_current, stamped
from snrbench.pipeline.running.gpus import own_gpu
from snrbench.pipeline.running.spares import keep_spare, restore_spare
from snrbench.pipeline.sources import tracking
from snrbench.store.files import write_dataset, write_text


def run_job(rule: str, settings: str, log: str = "", gpu: bool = False) -> None:
    job = kind_of(rule).model_validate_json(settings)
    with attempt(job.output, log):
        if restore_spare(job.output):
            print(f"{job.output} was finished already")
            return
        for needed in job.needs:
            check_current(needed)
        with own_gpu() if gpu else nullcontext(), tracking(job):
            result = stamped(job, job.run())
        if isinstance(result, str):
            write_text(result, job.output)
        else:
            write_dataset(result, job.output)
            if job.runs_on and job.named_by_digest:
                keep_spare(job.output)
