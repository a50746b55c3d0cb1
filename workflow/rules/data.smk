from snrbench.pipeline.kinds.prepare_data import DataJob


rule prepare_data:
    """Turn a data set into arrays. It may download, and compute nodes are often offline."""
    input:
        JOBS.inputs(DataJob),
    output:
        DataJob.pattern,
    log:
        "logs/{experiment}/prepare_data/{job}.log",
    priority: 2
    localrule: True
    conda:
        JOBS.environment(DataJob)
    params:
        settings=JOBS.settings(DataJob),
    shell:
        "snrbench job prepare_data {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
