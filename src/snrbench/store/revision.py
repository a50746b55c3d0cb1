"""The revision of each kind of job's results, by the job's rule."""

# Raise a rule's number when the same settings give it other results, beyond rounding. Its jobs then
# run again, and so do those that are made from them. A change to shared code may raise several.
REVISIONS = {
    "prepare_data": 1,
    "check_model": 2,
    "check_estimator": 1,
    "train_model": 1,
    "evaluate_model": 1,
    "measure_reference": 1,
    "measure_snr": 2,
    "measure_cost": 2,
    "probe_backend": 1,
    "collect_snr": 1,
    "collect_training": 1,
    "train_trial_run": 1,
    "advance_trial": 1,
    "collect_advice": 3,
    "measure_gradients": 1,
    "tune_rates": 1,
    "train_tuned": 1,
    "collect_leaderboard": 1,
    "compare_backends": 1,
    "check_agreement": 1,
    "render_page": 1,
    "render_sweep": 1,
    "render_index": 1,
    "render_leaderboard": 1,
}

# Nothing is made from check_model here, so that a stricter check trains nothing again. Nor is
# measure_gradients made from measure_snr, since few fixes touch the suite's fixed tasks. The pages
# and the verdict hold a fingerprint of their datasets, and follow them by that.
_MADE_FROM = {
    "check_model": ("prepare_data",),
    "train_model": ("prepare_data",),
    "evaluate_model": ("train_model",),
    "measure_reference": ("train_model",),
    "measure_snr": ("measure_reference", "check_estimator"),
    "measure_cost": ("prepare_data",),
    "probe_backend": ("prepare_data",),
    "collect_snr": ("measure_snr",),
    "collect_training": ("evaluate_model",),
    "train_trial_run": ("evaluate_model",),
    "advance_trial": ("train_trial_run", "measure_snr"),
    "collect_advice": ("advance_trial",),
    "measure_gradients": ("train_model", "check_estimator"),
    "tune_rates": ("evaluate_model",),
    "train_tuned": ("tune_rates",),
    "collect_leaderboard": ("measure_gradients", "train_tuned"),
    "compare_backends": ("probe_backend", "collect_snr"),
}


def revision(rule: str) -> int:
    """A number that rises with the rule's own, and with that of any rule that it is made from."""
    return REVISIONS[rule] + sum(revision(earlier) - 1 for earlier in _MADE_FROM.get(rule, ()))
