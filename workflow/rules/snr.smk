rule measure_reference:
    """Find what a model's cells share: log p(x), its gradient, and the weights' tail."""
    input:
        JOBS.inputs(compute.ReferenceJob),
    output:
        compute.ReferenceJob.pattern,
    log:
        "logs/{experiment}/measure_reference/{backend}/{job}.log",
    group:
        JOBS.group(compute.ReferenceJob)
    conda:
        JOBS.environment(compute.ReferenceJob)
    threads: JOBS.threads(compute.ReferenceJob)
    resources:
        **JOBS.resources(compute.ReferenceJob),
    params:
        settings=JOBS.settings(compute.ReferenceJob),
    shell:
        "snrbench job measure_reference {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule measure_snr:
    """Measure every estimator at one M and K, on the same draws."""
    input:
        JOBS.inputs(compute.SnrJob),
    output:
        compute.SnrJob.pattern,
    log:
        "logs/{experiment}/measure_snr/{backend}/{job}.log",
    group:
        JOBS.group(compute.SnrJob)
    conda:
        JOBS.environment(compute.SnrJob)
    threads: JOBS.threads(compute.SnrJob)
    resources:
        **JOBS.resources(compute.SnrJob),
    params:
        settings=JOBS.settings(compute.SnrJob),
    shell:
        "snrbench job measure_snr {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule measure_cost:
    """Time a training step with each estimator, at each M and K."""
    input:
        JOBS.inputs(compute.CostJob),
    output:
        compute.CostJob.pattern,
    log:
        "logs/{experiment}/measure_cost.log",
    conda:
        JOBS.environment(compute.CostJob)
    threads: JOBS.threads(compute.CostJob)
    resources:
        **JOBS.resources(compute.CostJob),
    params:
        settings=JOBS.settings(compute.CostJob),
    shell:
        "snrbench job measure_cost {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule collect_snr:
    """Join the cells into one dataset, and fit their laws."""
    input:
        JOBS.inputs(results.CollectSnrJob),
    output:
        results.CollectSnrJob.pattern,
    log:
        "logs/{experiment}/collect_snr.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(results.CollectSnrJob),
    params:
        settings=JOBS.settings(results.CollectSnrJob),
    shell:
        "snrbench job collect_snr {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
