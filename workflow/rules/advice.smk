checkpoint advance_trial:
    """Make a trial's next decision, which sets the runs that follow."""
    input:
        JOBS.inputs(trial.TrialStageJob),
    output:
        trial.TrialStageJob.pattern,
    log:
        "logs/{experiment}/advance_trial/{job}.log",
    priority: 2
    conda:
        JOBS.environment(trial.TrialStageJob)
    threads: JOBS.threads(trial.TrialStageJob)
    resources:
        **JOBS.resources(trial.TrialStageJob),
    params:
        settings=JOBS.settings(trial.TrialStageJob),
    shell:
        "snrbench job advance_trial {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule train_trial_run:
    """Train one run of a trial, and score it."""
    input:
        JOBS.inputs(trial.TrialRunJob),
    output:
        trial.TrialRunJob.pattern,
    log:
        "logs/{experiment}/train_trial_run/{backend}/{job}.log",
    priority: 1
    conda:
        JOBS.environment(trial.TrialRunJob)
    threads: JOBS.threads(trial.TrialRunJob)
    resources:
        **JOBS.resources(trial.TrialRunJob),
    params:
        settings=JOBS.settings(trial.TrialRunJob),
    shell:
        "snrbench job train_trial_run {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule collect_advice:
    """Join the budgets' trials into one dataset."""
    input:
        JOBS.inputs(results.CollectAdviceJob),
    output:
        results.CollectAdviceJob.pattern,
    log:
        "logs/{experiment}/collect_advice.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(results.CollectAdviceJob),
    params:
        settings=JOBS.settings(results.CollectAdviceJob),
    shell:
        "snrbench job collect_advice {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
