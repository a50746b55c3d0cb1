from snrbench.pipeline.kinds.collect_training import CollectTrainingJob
from snrbench.pipeline.kinds.evaluate_model import EvaluateJob
from snrbench.pipeline.kinds.evaluate_weights import EvaluateWeightsJob
from snrbench.pipeline.kinds.train_model import TrainJob


rule train_model:
    """Train one run with one seed. Its checkpoints lie beside the output."""
    input:
        JOBS.inputs(TrainJob),
    output:
        TrainJob.pattern,
    log:
        "logs/{experiment}/train_model/{backend}/{job}.log",
    priority: 1  # the longest chains start here
    conda:
        JOBS.environment(TrainJob)
    threads: JOBS.threads(TrainJob)
    resources:
        **JOBS.resources(TrainJob),
    params:
        settings=JOBS.settings(TrainJob),
    shell:
        "snrbench job train_model {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule evaluate_model:
    """Score a trained model on the test set."""
    input:
        JOBS.inputs(EvaluateJob),
    output:
        EvaluateJob.pattern,
    log:
        "logs/{experiment}/evaluate_model/{backend}/{job}.log",
    group:
        JOBS.group(EvaluateJob)
    conda:
        JOBS.environment(EvaluateJob)
    threads: JOBS.threads(EvaluateJob)
    resources:
        **JOBS.resources(EvaluateJob),
    params:
        settings=JOBS.settings(EvaluateJob),
    shell:
        "snrbench job evaluate_model {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule evaluate_weights:
    """Find the log p(x) of a model that is trained already."""
    input:
        JOBS.inputs(EvaluateWeightsJob),
    output:
        EvaluateWeightsJob.pattern,
    log:
        "logs/{experiment}/evaluate_weights.log",
    conda:
        JOBS.environment(EvaluateWeightsJob)
    threads: JOBS.threads(EvaluateWeightsJob)
    resources:
        **JOBS.resources(EvaluateWeightsJob),
    params:
        settings=JOBS.settings(EvaluateWeightsJob),
    shell:
        "snrbench job evaluate_weights {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule collect_training:
    """Join the runs into one dataset."""
    input:
        JOBS.inputs(CollectTrainingJob),
    output:
        CollectTrainingJob.pattern,
    log:
        "logs/{experiment}/collect_training.log",
    conda:
        JOBS.environment(CollectTrainingJob)
    resources:
        **JOBS.resources(CollectTrainingJob),
    params:
        settings=JOBS.settings(CollectTrainingJob),
    shell:
        "snrbench job collect_training {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
