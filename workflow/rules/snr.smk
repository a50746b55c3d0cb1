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


rule collect_snr:
    """Join the cells into one dataset."""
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
