rule check_model:
    """Look for mistakes in the user's model, and store its starting parameters."""
    input:
        inputs(specs.CheckModelJob),
    output:
        specs.CheckModelJob.pattern,
    log:
        "logs/{experiment}/check_model/{backend}/{job}.log",
    priority: 1
    conda:
        backend_environment
    params:
        settings=settings(specs.CheckModelJob),
    shell:
        "snrbench job check_model {params.settings:q} 2>&1 | tee {log:q} >&2"


rule check_estimator:
    """Look for mistakes in the user's estimator, and test its twin."""
    input:
        inputs(specs.CheckEstimatorJob),
    output:
        specs.CheckEstimatorJob.pattern,
    log:
        "logs/{experiment}/check_estimator/{backend}/{job}.log",
    priority: 1
    conda:
        backend_environment
    params:
        settings=settings(specs.CheckEstimatorJob),
    shell:
        "snrbench job check_estimator {params.settings:q} 2>&1 | tee {log:q} >&2"
