from snrbench.pipeline.kinds.collect_leaderboard import LeaderboardJob
from snrbench.pipeline.kinds.measure_gradients import GradientsJob
from snrbench.pipeline.kinds.render_leaderboard import LeaderboardPageJob
from snrbench.pipeline.kinds.train_tuned import TunedRunsJob
from snrbench.pipeline.kinds.tune_rates import TuningJob


rule measure_gradients:
    """Measure some estimators' bias and SNR on one task of the suite."""
    input:
        JOBS.inputs(GradientsJob),
    output:
        GradientsJob.pattern,
    log:
        "logs/{experiment}/measure_gradients/{backend}/{job}.log",
    conda:
        JOBS.environment(GradientsJob)
    threads: JOBS.threads(GradientsJob)
    resources:
        **JOBS.resources(GradientsJob),
    params:
        settings=JOBS.settings(GradientsJob),
    shell:
        "snrbench job measure_gradients {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule tune_rates:
    """Train at each learning rate, and score the runs on the validation points."""
    input:
        JOBS.inputs(TuningJob),
    output:
        TuningJob.pattern,
    log:
        "logs/{experiment}/tune_rates/{backend}/{job}.log",
    priority: 1
    conda:
        JOBS.environment(TuningJob)
    threads: JOBS.threads(TuningJob)
    resources:
        **JOBS.resources(TuningJob),
    params:
        settings=JOBS.settings(TuningJob),
    shell:
        "snrbench job tune_rates {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule train_tuned:
    """Train with other seeds at the best rate, and score the runs on the test points."""
    input:
        JOBS.inputs(TunedRunsJob),
    output:
        TunedRunsJob.pattern,
    log:
        "logs/{experiment}/train_tuned/{backend}/{job}.log",
    conda:
        JOBS.environment(TunedRunsJob)
    threads: JOBS.threads(TunedRunsJob)
    resources:
        **JOBS.resources(TunedRunsJob),
    params:
        settings=JOBS.settings(TunedRunsJob),
    shell:
        "snrbench job train_tuned {params.settings:q} --log {log:q} --gpus {resources.gpu} "
        "2>&1 | tee {log:q} >&2"


rule collect_leaderboard:
    """Join the tasks' results with the stored ones, if those hold on this machine."""
    input:
        JOBS.inputs(LeaderboardJob),
    output:
        LeaderboardJob.pattern,
    log:
        "logs/collect_leaderboard.log",
    conda:
        JOBS.environment(LeaderboardJob)
    resources:
        **JOBS.resources(LeaderboardJob),
    params:
        settings=JOBS.settings(LeaderboardJob),
    shell:
        "snrbench job collect_leaderboard {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"


rule render_leaderboard:
    """Write the leaderboard's page, and copy the dataset that it links to."""
    input:
        JOBS.inputs(LeaderboardPageJob),
    output:
        report(LeaderboardPageJob.pattern, category="Summary"),
        directory("reports/{board}"),
    log:
        "logs/render_{board}.log",
    conda:
        JOBS.environment(LeaderboardPageJob)
    resources:
        **JOBS.resources(LeaderboardPageJob),
    params:
        settings=JOBS.settings(LeaderboardPageJob),
    shell:
        "snrbench job render_leaderboard {params.settings:q} --log {log:q} 2>&1 | tee {log:q} >&2"
