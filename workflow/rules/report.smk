from snrbench.pipeline.kinds.render_index import IndexJob
from snrbench.pipeline.kinds.render_page import PageJob
from snrbench.pipeline.kinds.render_sweep import SweepPageJob


rule render_page:
    """Write an experiment's page, and copy the datasets that it links to."""
    input:
        JOBS.inputs(PageJob),
    output:
        report(PageJob.pattern, category="Experiments", labels={"name": "{experiment}"}),
        directory("reports/{experiment}"),
    log:
        "logs/{experiment}/render_page.log",
    conda:
        JOBS.environment(PageJob)
    resources:
        **JOBS.resources(PageJob),
    params:
        settings=JOBS.settings(PageJob),
    shell:
        "snrbench job render_page {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"


rule render_sweep:
    """Write the page that compares a sweep's experiments."""
    input:
        JOBS.inputs(SweepPageJob),
    output:
        report(SweepPageJob.pattern, category="Sweeps", labels={"name": "{sweep}"}),
        directory("reports/{sweep}"),
    log:
        "logs/{sweep}/render_sweep.log",
    conda:
        JOBS.environment(SweepPageJob)
    resources:
        **JOBS.resources(SweepPageJob),
    params:
        settings=JOBS.settings(SweepPageJob),
    shell:
        "snrbench job render_sweep {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"


rule render_index:
    """Write the index."""
    input:
        JOBS.inputs(IndexJob),
    output:
        report(IndexJob.pattern, category="Summary"),
    log:
        "logs/render_index.log",
    conda:
        JOBS.environment(IndexJob)
    resources:
        **JOBS.resources(IndexJob),
    params:
        settings=JOBS.settings(IndexJob),
    shell:
        "snrbench job render_index {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
