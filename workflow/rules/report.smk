rule render_page:
    """Write an experiment's page, and copy the datasets that it links to."""
    input:
        JOBS.inputs(results.PageJob),
    output:
        report(results.PageJob.pattern, category="Experiments", labels={"name": "{experiment}"}),
        directory("reports/{experiment}"),
    log:
        "logs/{experiment}/render_page.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(results.PageJob),
    params:
        settings=JOBS.settings(results.PageJob),
    shell:
        "snrbench job render_page {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"


rule render_sweep:
    """Write the page that compares a sweep's experiments."""
    input:
        JOBS.inputs(results.SweepPageJob),
    output:
        report(results.SweepPageJob.pattern, category="Sweeps", labels={"name": "{sweep}"}),
        directory("reports/{sweep}"),
    log:
        "logs/{sweep}/render_sweep.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(results.SweepPageJob),
    params:
        settings=JOBS.settings(results.SweepPageJob),
    shell:
        "snrbench job render_sweep {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"


rule render_index:
    """Write the index."""
    input:
        JOBS.inputs(results.IndexJob),
    output:
        report(results.IndexJob.pattern, category="Summary"),
    log:
        "logs/render_index.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(results.IndexJob),
    params:
        settings=JOBS.settings(results.IndexJob),
    shell:
        "snrbench job render_index {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
