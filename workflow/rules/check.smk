rule check_model:
    """Look for mistakes in the user's model, and store its starting parameters."""
    input:
        JOBS.inputs(checks.CheckModelJob),
    output:
        checks.CheckModelJob.pattern,
    log:
        "logs/{experiment}/check_model/{backend}/{job}.log",
    priority: 2
    conda:
        JOBS.environment(checks.CheckModelJob)
    threads: JOBS.threads(checks.CheckModelJob)
    resources:
        **JOBS.resources(checks.CheckModelJob),
    params:
        settings=JOBS.settings(checks.CheckModelJob),
    shell:
        "snrbench job check_model {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule check_estimator:
    """Look for mistakes in the user's estimator, and test its twin."""
    input:
        JOBS.inputs(checks.CheckEstimatorJob),
    output:
        checks.CheckEstimatorJob.pattern,
    log:
        "logs/{experiment}/check_estimator/{backend}/{job}.log",
    priority: 2
    conda:
        JOBS.environment(checks.CheckEstimatorJob)
    threads: JOBS.threads(checks.CheckEstimatorJob)
    resources:
        **JOBS.resources(checks.CheckEstimatorJob),
    params:
        settings=JOBS.settings(checks.CheckEstimatorJob),
    shell:
        "snrbench job check_estimator {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"
