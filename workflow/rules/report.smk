rule render_page:
    """Write an experiment's page, and copy the datasets that it links to."""
    input:
        inputs(plan.PageJob),
    output:
        plan.PageJob.pattern,
        directory("reports/{experiment}"),
    log:
        "logs/{experiment}/render_page.log",
    conda:
        "../../envs/report.yaml"
    params:
        settings=settings(plan.PageJob),
    shell:
        "snrbench job render_page {params.settings:q} 2>&1 | tee {log:q} >&2"


rule render_sweep:
    """Write the page that compares a sweep's experiments."""
    input:
        inputs(plan.SweepPageJob),
    output:
        plan.SweepPageJob.pattern,
    log:
        "logs/{sweep}/render_sweep.log",
    conda:
        "../../envs/report.yaml"
    params:
        settings=settings(plan.SweepPageJob),
    shell:
        "snrbench job render_sweep {params.settings:q} 2>&1 | tee {log:q} >&2"


rule render_index:
    """Write the index."""
    input:
        inputs(plan.IndexJob),
    output:
        plan.IndexJob.pattern,
    log:
        "logs/render_index.log",
    conda:
        "../../envs/report.yaml"
    params:
        settings=settings(plan.IndexJob),
    shell:
        "snrbench job render_index {params.settings:q} 2>&1 | tee {log:q} >&2"
