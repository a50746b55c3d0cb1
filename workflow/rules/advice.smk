from snrbench.pipeline.kinds.advance_trial import TrialStageJob
from snrbench.pipeline.kinds.collect_advice import CollectAdviceJob
from snrbench.pipeline.kinds.train_trial_run import TrialRunJob


checkpoint advance_trial:
    """Make a trial's next decision, which sets the runs that follow."""
    input:
        JOBS.inputs(TrialStageJob),
    output:
        TrialStageJob.pattern,
    log:
        "logs/{experiment}/advance_trial/{job}.log",
    priority: 2
    conda:
        JOBS.environment(TrialStageJob)
    threads: JOBS.threads(TrialStageJob)
    resources:
        **JOBS.resources(TrialStageJob),
    params:
        settings=JOBS.settings(TrialStageJob),
    shell:
        "snrbench job advance_trial {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule train_trial_run:
    """Train one run of a trial, and score it."""
    input:
        JOBS.inputs(TrialRunJob),
    output:
        TrialRunJob.pattern,
    log:
        "logs/{experiment}/train_trial_run/{backend}/{job}.log",
    priority: 1
    conda:
        JOBS.environment(TrialRunJob)
    threads: JOBS.threads(TrialRunJob)
    resources:
        **JOBS.resources(TrialRunJob),
    params:
        settings=JOBS.settings(TrialRunJob),
    shell:
        "snrbench job train_trial_run {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule collect_advice:
    """Join the budgets' trials into one dataset."""
    input:
        JOBS.inputs(CollectAdviceJob),
    output:
        CollectAdviceJob.pattern,
    log:
        "logs/{experiment}/collect_advice.log",
    conda:
        JOBS.environment(CollectAdviceJob)
    resources:
        **JOBS.resources(CollectAdviceJob),
    params:
        settings=JOBS.settings(CollectAdviceJob),
    shell:
        "snrbench job collect_advice {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
