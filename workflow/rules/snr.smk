rule measure_reference:
    """Find what a model's cells share: log p(x), its gradient, and the weights' tail."""
    input:
        inputs(specs.ReferenceJob),
    output:
        specs.ReferenceJob.pattern,
    log:
        "logs/{experiment}/measure_reference/{backend}/{job}.log",
    conda:
        backend_environment
    params:
        settings=settings(specs.ReferenceJob),
    shell:
        "snrbench job measure_reference {params.settings:q} 2>&1 | tee {log:q} >&2"


rule measure_snr:
    """Measure every estimator at one M and K, on the same draws."""
    input:
        inputs(specs.SnrJob),
    output:
        specs.SnrJob.pattern,
    log:
        "logs/{experiment}/measure_snr/{backend}/{job}.log",
    conda:
        backend_environment
    params:
        settings=settings(specs.SnrJob),
    shell:
        "snrbench job measure_snr {params.settings:q} 2>&1 | tee {log:q} >&2"


rule measure_cost:
    """Time a training step with each estimator, at each M and K."""
    input:
        inputs(specs.CostJob),
    output:
        specs.CostJob.pattern,
    log:
        "logs/{experiment}/measure_cost.log",
    conda:
        cost_environment
    params:
        settings=settings(specs.CostJob),
    shell:
        "snrbench job measure_cost {params.settings:q} 2>&1 | tee {log:q} >&2"


rule collect_snr:
    """Join the cells into one dataset, and fit their laws."""
    input:
        inputs(plan.CollectSnrJob),
    output:
        plan.CollectSnrJob.pattern,
    log:
        "logs/{experiment}/collect_snr.log",
    conda:
        "../../envs/report.yaml"
    params:
        settings=settings(plan.CollectSnrJob),
    shell:
        "snrbench job collect_snr {params.settings:q} 2>&1 | tee {log:q} >&2"
