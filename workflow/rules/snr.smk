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
        COMMAND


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
        COMMAND
