from snrbench.pipeline.kinds.check_agreement import VerdictJob
from snrbench.pipeline.kinds.compare_backends import CompareJob
from snrbench.pipeline.kinds.probe_backend import ProbeJob


rule probe_backend:
    """Take gradients and training steps on noise that the backends share."""
    input:
        JOBS.inputs(ProbeJob),
    output:
        ProbeJob.pattern,
    log:
        "logs/{experiment}/probe_backend/{backend}/{job}.log",
    conda:
        JOBS.environment(ProbeJob)
    threads: JOBS.threads(ProbeJob)
    resources:
        **JOBS.resources(ProbeJob),
    params:
        settings=JOBS.settings(ProbeJob),
    shell:
        "snrbench job probe_backend {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule compare_backends:
    """Compare the probes, and the moments that each backend measured."""
    input:
        JOBS.inputs(CompareJob),
    output:
        CompareJob.pattern,
    log:
        "logs/{experiment}/compare_backends.log",
    conda:
        JOBS.environment(CompareJob)
    resources:
        **JOBS.resources(CompareJob),
    params:
        settings=JOBS.settings(CompareJob),
    shell:
        "snrbench job compare_backends {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"


rule check_agreement:
    """Fail if the backends disagree, once the report is written."""
    input:
        JOBS.inputs(VerdictJob),
    output:
        VerdictJob.pattern,
    log:
        "logs/check_agreement.log",
    conda:
        JOBS.environment(VerdictJob)
    resources:
        **JOBS.resources(VerdictJob),
    params:
        settings=JOBS.settings(VerdictJob),
    shell:
        "snrbench job check_agreement {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
