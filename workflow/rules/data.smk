rule prepare_data:
    """Turn a data set into arrays."""
    input:
        inputs(specs.DataJob),
    output:
        specs.DataJob.pattern,
    log:
        "logs/{experiment}/prepare_data/{job}.log",
    conda:
        "../../envs/report.yaml"
    params:
        settings=settings(specs.DataJob),
    shell:
        COMMAND
