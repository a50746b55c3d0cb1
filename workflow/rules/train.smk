rule train_model:
    """Train one run with one seed. Its checkpoints lie beside the output."""
    input:
        JOBS.inputs(compute.TrainJob),
    output:
        compute.TrainJob.pattern,
    log:
        "logs/{experiment}/train_model/{backend}/{job}.log",
    priority: 1  # the longest chains start here
    conda:
        JOBS.environment(compute.TrainJob)
    threads: JOBS.threads(compute.TrainJob)
    resources:
        **JOBS.resources(compute.TrainJob),
    params:
        settings=JOBS.settings(compute.TrainJob),
    shell:
        "snrbench job train_model {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule evaluate_model:
    """Score a trained model on the test set."""
    input:
        JOBS.inputs(compute.EvaluateJob),
    output:
        compute.EvaluateJob.pattern,
    log:
        "logs/{experiment}/evaluate_model/{backend}/{job}.log",
    group:
        JOBS.group(compute.EvaluateJob)
    conda:
        JOBS.environment(compute.EvaluateJob)
    threads: JOBS.threads(compute.EvaluateJob)
    resources:
        **JOBS.resources(compute.EvaluateJob),
    params:
        settings=JOBS.settings(compute.EvaluateJob),
    shell:
        "snrbench job evaluate_model {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule collect_training:
    """Join the runs into one dataset."""
    input:
        JOBS.inputs(results.CollectTrainingJob),
    output:
        results.CollectTrainingJob.pattern,
    log:
        "logs/{experiment}/collect_training.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(results.CollectTrainingJob),
    params:
        settings=JOBS.settings(results.CollectTrainingJob),
    shell:
        "snrbench job collect_training {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
