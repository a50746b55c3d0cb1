"""The table of the kinds of job, and the revision of each one's results."""

# By rule, in an order in which they can run: the kind's own number, and the kinds that it is made
# from. Raise a number when the same settings give that kind other results, beyond rounding. Its
# jobs then run again, and so do those that are made from them. Shared code may raise several.
#
# Nothing is made from check_model here, so that a stricter check trains nothing again. Nor is
# measure_gradients made from measure_snr, since few fixes touch the suite's fixed tasks. The pages
# and the verdict hold a fingerprint of their datasets, and follow them by that. A change to a run's
# L_K must raise train_trial_run and tune_rates too, which score their own runs.
KINDS: dict[str, tuple[int, list[str]]] = {
    "prepare_data": (1, []),
    "check_model": (2, ["prepare_data"]),
    "check_estimator": (1, []),
    "train_model": (1, ["prepare_data"]),
    "evaluate_model": (2, ["train_model"]),
    "evaluate_weights": (1, ["prepare_data"]),
    "measure_reference": (2, ["train_model"]),
    "measure_snr": (2, ["measure_reference", "check_estimator"]),
    "collect_snr": (1, ["measure_snr"]),
    "measure_cost": (2, ["prepare_data"]),
    "collect_training": (1, ["evaluate_model"]),
    "train_trial_run": (2, ["train_model"]),
    "advance_trial": (1, ["train_trial_run", "measure_snr"]),
    "collect_advice": (3, ["advance_trial"]),
    "measure_gradients": (1, ["train_model", "check_estimator"]),
    "tune_rates": (1, ["train_model"]),
    "train_tuned": (1, ["tune_rates"]),
    "collect_leaderboard": (1, ["measure_gradients", "train_tuned"]),
    "render_leaderboard": (2, []),
    "probe_backend": (1, ["prepare_data"]),
    "compare_backends": (1, ["probe_backend", "collect_snr"]),
    "check_agreement": (1, []),
    "render_page": (2, []),
    "render_sweep": (2, []),
    "render_index": (2, []),
}


def revision(rule: str) -> int:
    """A number that rises with the rule's own, and with that of any rule that it is made from."""
    own, made_from = KINDS[rule]
    return own + sum(revision(earlier) - 1 for earlier in made_from)
