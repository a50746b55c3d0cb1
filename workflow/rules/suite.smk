rule measure_gradients:
    """Measure some estimators' bias and SNR on one task of the suite."""
    input:
        JOBS.inputs(suite.GradientsJob),
    output:
        suite.GradientsJob.pattern,
    log:
        "logs/{experiment}/measure_gradients/{backend}/{job}.log",
    conda:
        JOBS.environment(suite.GradientsJob)
    threads: JOBS.threads(suite.GradientsJob)
    resources:
        **JOBS.resources(suite.GradientsJob),
    params:
        settings=JOBS.settings(suite.GradientsJob),
    shell:
        "snrbench job measure_gradients {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule tune_rates:
    """Train at each learning rate, and score the runs on the validation points."""
    input:
        JOBS.inputs(suite.TuningJob),
    output:
        suite.TuningJob.pattern,
    log:
        "logs/{experiment}/tune_rates/{backend}/{job}.log",
    priority: 1
    conda:
        JOBS.environment(suite.TuningJob)
    threads: JOBS.threads(suite.TuningJob)
    resources:
        **JOBS.resources(suite.TuningJob),
    params:
        settings=JOBS.settings(suite.TuningJob),
    shell:
        "snrbench job tune_rates {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule train_tuned:
    """Train with other seeds at the best rate, and score the runs on the test points."""
    input:
        JOBS.inputs(suite.TunedRunsJob),
    output:
        suite.TunedRunsJob.pattern,
    log:
        "logs/{experiment}/train_tuned/{backend}/{job}.log",
    conda:
        JOBS.environment(suite.TunedRunsJob)
    threads: JOBS.threads(suite.TunedRunsJob)
    resources:
        **JOBS.resources(suite.TunedRunsJob),
    params:
        settings=JOBS.settings(suite.TunedRunsJob),
    shell:
        "snrbench job train_tuned {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule collect_leaderboard:
    """Join the tasks' results with the stored ones, if those hold on this machine."""
    input:
        JOBS.inputs(suite.LeaderboardJob),
    output:
        suite.LeaderboardJob.pattern,
    log:
        "logs/collect_leaderboard.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(suite.LeaderboardJob),
    params:
        settings=JOBS.settings(suite.LeaderboardJob),
    shell:
        "snrbench job collect_leaderboard {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"


rule render_leaderboard:
    """Write the leaderboard's page, and copy the dataset that it links to."""
    input:
        JOBS.inputs(suite.LeaderboardPageJob),
    output:
        report(suite.LeaderboardPageJob.pattern, category="Summary"),
        directory("reports/{board}"),
    log:
        "logs/render_{board}.log",
    conda:
        "../../envs/report.yaml"
    resources:
        **JOBS.resources(suite.LeaderboardPageJob),
    params:
        settings=JOBS.settings(suite.LeaderboardPageJob),
    shell:
        "snrbench job render_leaderboard {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
