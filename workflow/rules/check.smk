from snrbench.pipeline.kinds.check_estimator import CheckEstimatorJob
from snrbench.pipeline.kinds.check_model import CheckModelJob


rule check_model:
    """Look for mistakes in the user's model, and store its starting parameters."""
    input:
        JOBS.inputs(CheckModelJob),
    output:
        CheckModelJob.pattern,
    log:
        "logs/{experiment}/check_model/{backend}/{job}.log",
    priority: 2
    conda:
        JOBS.environment(CheckModelJob)
    threads: JOBS.threads(CheckModelJob)
    resources:
        **JOBS.resources(CheckModelJob),
    params:
        settings=JOBS.settings(CheckModelJob),
    shell:
        "snrbench job check_model {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule check_estimator:
    """Look for mistakes in the user's estimator, and test its twin."""
    input:
        JOBS.inputs(CheckEstimatorJob),
    output:
        CheckEstimatorJob.pattern,
    log:
        "logs/{experiment}/check_estimator/{backend}/{job}.log",
    priority: 2
    conda:
        JOBS.environment(CheckEstimatorJob)
    threads: JOBS.threads(CheckEstimatorJob)
    resources:
        **JOBS.resources(CheckEstimatorJob),
    params:
        settings=JOBS.settings(CheckEstimatorJob),
    shell:
        "snrbench job check_estimator {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"
