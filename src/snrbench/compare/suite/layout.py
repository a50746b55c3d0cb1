"""The meaning and units of each variable of leaderboard.nc."""

from snrbench.store.layout import VARIABLES

_NATS = "nat/point"
_TARGET = "that of log p(x) for theta, and that of L_K for phi"

LEADERBOARD_VARIABLES = VARIABLES | {
    "task": ("task of the suite", "1"),
    "split": ("how a point's samples are split into M groups of K", "1"),
    "settings": ("fingerprint of the task's settings", "1"),
    "baseline": ("estimator that gains are measured from", "1"),
    "epochs": ("epochs that each run trains for", "1"),
    "replicates": ("gradients drawn for each estimator and split", "1"),
    "yours": ("whether the estimator is listed in suite.estimators", "1"),
    "stored": ("whether all but the times come from the package's stored results", "1"),
    "check_shift": ("largest change from the stored seed_log_likelihood of the baseline", _NATS),
    "declined": ("why the estimator can't train here, or empty", "1"),
    "unmeasured": ("why the estimator's gradients were not measured, or empty", "1"),
    "bad_weights": ("whether the weights collapse or are heavy-tailed, which voids intervals", "1"),
    "snr": ("signal-to-noise ratio on a fixed batch, averaged over the coordinates", "1"),
    "snr_exact": ("exact value of snr", "1"),
    "snr_total": ("as snr, with a fresh batch in each replicate", "1"),
    "bias": ("norm of the mean gradient less that of L_K, over the norm of the latter", "1"),
    "own_bias": ("as bias, but against the ELBO if the estimator follows that", "1"),
    "biased": ("whether the bias can be told from zero", "1"),
    "cosine": (f"cosine between the mean gradient and a target: {_TARGET}", "1"),
    "error": (f"root mean squared error over the norm of a target gradient: {_TARGET}", "1"),
    "learning_rates": ("learning rates that were tried", "1"),
    "tuning_log_likelihood": ("validation log likelihood, averaged over the tuning seeds", _NATS),
    "learning_rate": ("learning rate with the best tuning_log_likelihood", "1"),
    "at_edge": ("whether learning_rate is the lowest or the highest that was tried", "1"),
    "seed_log_likelihood": ("test log likelihood of each seed", _NATS),
    "seed_validation_log_likelihood": ("validation log likelihood of each seed", _NATS),
    "seed_elbo_gap": ("seed_log_likelihood less the test ELBO", _NATS),
    "diverged_seeds": ("seeds with no finite score, or all if no learning rate had one", "1"),
    "log_likelihood": ("test log likelihood, averaged over the seeds", _NATS),
    "gain": ("log_likelihood less that of the baseline's chosen split, paired by seed", _NATS),
    "chosen": ("whether this is the estimator's best split on the validation points", "1"),
    "place": ("place by the chosen split's log_likelihood, shared in a tie, or 0 if none", "1"),
    "standing": (
        "ahead of, level with or behind the baseline, or unstable, declined or diverged",
        "1",
    ),
}
