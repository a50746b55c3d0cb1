rule prepare_data:
    """Turn a data set into arrays. It may download, and compute nodes are often offline."""
    input:
        JOBS.inputs(setup.DataJob),
    output:
        setup.DataJob.pattern,
    log:
        "logs/{experiment}/prepare_data/{job}.log",
    priority: 2
    localrule: True
    conda:
        "../../envs/report.yaml"
    params:
        settings=JOBS.settings(setup.DataJob),
    shell:
        "snrbench job prepare_data {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
