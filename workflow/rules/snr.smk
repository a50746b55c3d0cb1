from snrbench.pipeline.kinds.collect_snr import CollectSnrJob
from snrbench.pipeline.kinds.measure_cost import CostJob
from snrbench.pipeline.kinds.measure_reference import ReferenceJob
from snrbench.pipeline.kinds.measure_snr import SnrJob


rule measure_reference:
    """Find what a model's cells share: log p(x), its gradient, and the weights' tail."""
    input:
        JOBS.inputs(ReferenceJob),
    output:
        ReferenceJob.pattern,
    log:
        "logs/{experiment}/measure_reference/{backend}/{job}.log",
    group:
        JOBS.group(ReferenceJob)
    conda:
        JOBS.environment(ReferenceJob)
    threads: JOBS.threads(ReferenceJob)
    resources:
        **JOBS.resources(ReferenceJob),
    params:
        settings=JOBS.settings(ReferenceJob),
    shell:
        "snrbench job measure_reference {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule measure_snr:
    """Measure every estimator at one M and K, on the same draws."""
    input:
        JOBS.inputs(SnrJob),
    output:
        SnrJob.pattern,
    log:
        "logs/{experiment}/measure_snr/{backend}/{job}.log",
    group:
        JOBS.group(SnrJob)
    conda:
        JOBS.environment(SnrJob)
    threads: JOBS.threads(SnrJob)
    resources:
        **JOBS.resources(SnrJob),
    params:
        settings=JOBS.settings(SnrJob),
    shell:
        "snrbench job measure_snr {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule measure_cost:
    """Time a training step with each estimator, at each M and K."""
    input:
        JOBS.inputs(CostJob),
    output:
        CostJob.pattern,
    log:
        "logs/{experiment}/measure_cost.log",
    conda:
        JOBS.environment(CostJob)
    threads: JOBS.threads(CostJob)
    resources:
        **JOBS.resources(CostJob),
    params:
        settings=JOBS.settings(CostJob),
    shell:
        "snrbench job measure_cost {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule collect_snr:
    """Join the cells into one dataset, and fit their laws."""
    input:
        JOBS.inputs(CollectSnrJob),
    output:
        CollectSnrJob.pattern,
    log:
        "logs/{experiment}/collect_snr.log",
    conda:
        JOBS.environment(CollectSnrJob)
    resources:
        **JOBS.resources(CollectSnrJob),
    params:
        settings=JOBS.settings(CollectSnrJob),
    shell:
        "snrbench job collect_snr {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
