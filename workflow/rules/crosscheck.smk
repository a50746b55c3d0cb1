rule probe_backend:
    """Take gradients and training steps on noise that the backends share."""
    input:
        JOBS.inputs(compute.ProbeJob),
    output:
        compute.ProbeJob.pattern,
    log:
        "logs/{experiment}/probe_backend/{backend}/{job}.log",
    conda:
        JOBS.environment(compute.ProbeJob)
    threads: JOBS.threads(compute.ProbeJob)
    resources:
        **JOBS.resources(compute.ProbeJob),
    params:
        settings=JOBS.settings(compute.ProbeJob),
    shell:
        "snrbench job probe_backend {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule compare_backends:
    """Compare the probes, and the moments that each backend measured."""
    input:
        JOBS.inputs(results.CompareJob),
    output:
        results.CompareJob.pattern,
    log:
        "logs/{experiment}/compare_backends.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(results.CompareJob),
    params:
        settings=JOBS.settings(results.CompareJob),
    shell:
        "snrbench job compare_backends {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"


rule check_agreement:
    """Fail if the backends disagree, once the report is written."""
    input:
        JOBS.inputs(results.VerdictJob),
    output:
        results.VerdictJob.pattern,
    log:
        "logs/check_agreement.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(results.VerdictJob),
    params:
        settings=JOBS.settings(results.VerdictJob),
    shell:
        "snrbench job check_agreement {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
