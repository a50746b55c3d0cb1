rule train_model:
    """Train one run with one seed. Its checkpoints lie beside the output."""
    input:
        inputs(specs.TrainJob),
    output:
        specs.TrainJob.pattern,
    log:
        "logs/{experiment}/train_model/{backend}/{job}.log",
    conda:
        backend_environment
    params:
        settings=settings(specs.TrainJob),
    shell:
        "snrbench job train_model {params.settings:q} 2>&1 | tee {log:q} >&2"


rule evaluate_model:
    """Score a trained model on the test set."""
    input:
        inputs(specs.EvaluateJob),
    output:
        specs.EvaluateJob.pattern,
    log:
        "logs/{experiment}/evaluate_model/{backend}/{job}.log",
    conda:
        backend_environment
    params:
        settings=settings(specs.EvaluateJob),
    shell:
        "snrbench job evaluate_model {params.settings:q} 2>&1 | tee {log:q} >&2"


rule collect_training:
    """Join the runs into one dataset."""
    input:
        inputs(plan.CollectTrainingJob),
    output:
        plan.CollectTrainingJob.pattern,
    log:
        "logs/{experiment}/collect_training.log",
    conda:
        "../../envs/report.yaml"
    params:
        settings=settings(plan.CollectTrainingJob),
    shell:
        "snrbench job collect_training {params.settings:q} 2>&1 | tee {log:q} >&2"
