"""The meaning and units of every stored variable."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from xarray import Dataset

FORMAT_VERSION = 1
METHODS = ("none", "plugin", "twin")  # the values of snr_method, by position
MISSING = {"f": np.nan, "i": 0, "b": False, "O": "", "U": ""}  # by the kind of dtype

_NATS = "nat/point"
_GRADIENT = "nat/point per unit of the parameter"

_SCORES = {
    "log_likelihood": (
        "test L_K at K = evaluation_samples, which papers report as log p(x)",
        _NATS,
    ),
    "iwae_64": ("test IWAE-64 bound", _NATS),
    "elbo": ("test evidence lower bound", _NATS),
    "iwae_64_gap": ("log likelihood less the IWAE-64 bound", _NATS),
    "elbo_gap": ("log likelihood less the ELBO, which estimates KL(q, posterior)", _NATS),
    "ess": ("mean effective sample size of a group of importance samples", "1"),
    "shortfall": ("amount by which L_K may lie below log p(x), to judge by the weights", _NATS),
    "active_units": ("number of latent units whose posterior mean varies with x", "1"),
    "top_active_units": ("number of active units in the second stochastic layer", "1"),
    "validation_log_likelihood": ("validation log likelihood, or NaN without that split", _NATS),
}

VARIABLES: dict[str, tuple[str, str]] = {
    "backend": ("backend", "1"),
    "estimator": ("gradient estimator", "1"),
    "M": ("groups averaged outside the log", "1"),
    "K": ("importance samples in a group", "1"),
    "parameter": ("parameter tensor", "1"),
    "index": ("row-major index within the parameter", "1"),
    "role": ("theta (generative model) or phi (inference network)", "1"),
    "run": ("training run", "1"),
    "seed": ("seed of the training run", "1"),
    "epoch": ("epochs trained", "1"),
    "learning_rate": ("initial learning rate", "1"),
    "train_backend": ("backend that trained the model", "1"),
    "train_estimator": ("estimator that trained the model", "1"),
    "train_M": ("M in training", "1"),
    "train_K": ("K in training", "1"),
    "train_learning_rate": ("initial learning rate in training", "1"),
    # snr.nc
    "grad_mean": ("mean of the gradient estimate over the replicates", _GRADIENT),
    "grad_std": ("standard deviation of the gradient estimate over the replicates", _GRADIENT),
    "grad_skewness": ("skewness of the gradient estimate", "1"),
    "grad_kurtosis": ("kurtosis of the gradient estimate (3 if normal)", "1"),
    "snr_plugin": ("signal-to-noise ratio, abs(grad_mean) / grad_std", "1"),
    "bound": ("importance-weighted bound L_K", _NATS),
    "bound_se": ("standard error of the bound over the replicates", _NATS),
    "bound_gap": ("log p(x) less the bound", _NATS),
    "replicates": ("replicates drawn (0 in a skipped cell)", "1"),
    "stopped_by": (
        "why drawing stopped: count, precision, cap, or a run that diverged or was declined",
        "1",
    ),
    "snr": ("signal-to-noise ratio, with the mean from the twin where that is quieter", "1"),
    "snr_method": ("which mean snr uses", "1"),
    "snr_resolved": ("whether snr can be told from zero", "1"),
    "declined": ("why the estimator can't run here, or empty", "1"),
    "twin_reason": ("why snr has no twin's mean to use, or empty", "1"),
    "short_groups": ("groups left out for having too few finite log weights", "1"),
    "fit_steps": ("steps that fitted the estimator's own parameters, with the model still", "1"),
    "zero_weights": ("share of the log weights that are minus infinity", "1"),
    "snr_exact": ("exact signal-to-noise ratio", "1"),
    "snr_exact_reason": ("why snr_exact is NaN, or empty", "1"),
    "snr_leading": ("signal-to-noise ratio from the theorem's leading terms", "1"),
    "grad_mean_exact": ("exact mean of the gradient estimate", _GRADIENT),
    "grad_std_exact": ("exact standard deviation of the gradient estimate", _GRADIENT),
    "snr_total": ("signal-to-noise ratio with a fresh batch in each replicate", "1"),
    "snr_total_mean": ("mean of snr_total over a part's coordinates", "1"),
    "noise_total": ("as noise, with a fresh batch in each replicate", _GRADIENT),
    "part": ("role or parameter tensor", "1"),
    "quantile": ("quantile over a part's coordinates", "1"),
    "snr_mean": ("mean of snr over a part's coordinates", "1"),
    "snr_quantile": ("quantile of snr over a part's coordinates", "1"),
    "signal": ("mean of snr's numerator over a part's coordinates", _GRADIENT),
    "noise": ("mean of grad_std over a part's coordinates", _GRADIENT),
    "dsnr": ("directional signal-to-noise ratio", "1"),
    "dsnr_chance": ("directional signal-to-noise ratio of isotropic noise", "1"),
    "histogram": ("density of the gradient estimate at a part's first coordinate", "1/gradient"),
    "histogram_centre": ("centre of each bin of histogram", _GRADIENT),
    "target": ("whose gradient is the target: L_K, log_p, or the estimator's own objective", "1"),
    "target_norm": ("norm of the target gradient", _GRADIENT),
    "bias": ("norm of the mean gradient estimate less the target", _GRADIENT),
    "cosine": ("cosine between the mean gradient estimate and the target", "1"),
    "mse": ("mean squared distance of one gradient estimate from the target", f"({_GRADIENT})^2"),
    "largest_weight": ("mean largest normalised weight of a group", "1"),
    "validation_points": ("log likelihood of each validation point", "nat"),
    "test_points": ("log likelihood of each test point", "nat"),
    "pareto_k": ("Pareto shape of the weights' tail, median over points", "1"),
    "quantity": ("what an exponent is of: snr_mean, signal or noise", "1"),
    **{
        f"{axis}_exponent{end}": (meaning.format(axis), "1")
        for axis in "KM"
        for end, meaning in {
            "": "fitted exponent in {}",
            "_first": "smallest {} in the fit",
            "_last": "largest {} in the fit",
            "_theory": "exponent in {} that the theory predicts",
            "_verdict": "in {}: agrees, disagrees, not yet asymptotic, unresolved or no prediction",
        }.items()
    },
    # cost.nc
    "seconds": ("median time of a training step on the measured batch", "s"),
    "seconds_q1": ("lower quartile of the step's time", "s"),
    "seconds_q3": ("upper quartile of the step's time", "s"),
    "seconds_reason": ("why seconds is NaN, or empty", "1"),
    # training.nc
    "train_bound": (
        "L_K at the run's own K and KL weight, averaged over the epoch's batches",
        _NATS,
    ),
    "iwae_64_curve": ("IWAE-64 bound on up to 500 test points after each epoch", _NATS),
    **{
        name + end: (form.format(meaning), units)
        for name, (meaning, units) in _SCORES.items()
        for end, form in {
            "": "{}",
            "_se": "standard error over the points of the {}",
            "_sd": "standard deviation over the seeds of the {}",
            "_at": "{}, at each evaluated epoch",
            "_at_se": "standard error over the points of the {}, at each evaluated epoch",
            "_difference": "{}: the run's less the baseline's, averaged over the paired seeds",
            "_difference_se": "standard error over the points of the difference in the {}",
        }.items()
    },
    "point_log_likelihood": ("final log likelihood of each test point", "nat"),
    "point_iwae_64": ("final IWAE-64 bound of each test point", "nat"),
    "kl": ("KL of a latent unit's q from its prior, averaged over the points", _NATS),
    "evaluated_epoch": ("epochs trained", "1"),
    "baseline": ("training run that is subtracted", "1"),
    "paired_seeds": ("seeds with which neither the run nor the baseline diverged", "1"),
    "selected": ("whether the run's learning rate is its only one, or the best in validation", "1"),
    "diverged_step": ("step at which the run was found not finite, or 0 if it never was", "1"),
    "distance": ("Euclidean distance of a parameter from its optimum", "1"),
    "checkpoint": ("file of the final parameters, from the working directory", "1"),
    "images": ("images of each kind that were made, or 0 if the run has none", "1"),
    "test_image": ("test point as an image, from 0 to 255", "1"),
    "reconstructed_image": ("mean of p(x|z) at a z from q(z|test_image), from 0 to 255", "1"),
    "sampled_image": ("mean of p(x|z) at a z from the prior, from 0 to 255", "1"),
    # crosscheck.nc
    "check": ("kind of comparison", "1"),
    "verdict": ("agree, disagree, inconclusive, or empty where there is no such check", "1"),
    "gradient_error": ("relative difference of the backends' gradients on the same noise", "1"),
    "twin_error": ("relative difference of the backends' twins on the same noise", "1"),
    "training_error": ("relative difference of the backends' parameters after training", "1"),
    "moments_statistic": ("largest standardised difference of a mean or a variance", "1"),
    "moments_verdict": ("agree, disagree, inconclusive, or empty where not measured", "1"),
    # between jobs
    "train": ("training points", "1"),
    "test": ("test points", "1"),
    "validation": ("validation points", "1"),
    "gradient_sizes": ("entries of each tensor in gradient and twin", "1"),
    "trained_sizes": ("entries of each tensor in trained", "1"),
    "gradient": ("gradient estimate on shared noise, or the bound", "1"),
    "twin": ("the twin's gradient estimate on shared noise, or the bound", "1"),
    "log_p": ("log p(x) of the batch", _NATS),
    "log_p_se": ("standard error of log_p", _NATS),
    "log_p_gradient": ("gradient of log_p", _GRADIENT),
    "log_p_deviations": ("each replicate's share in the error of log_p_gradient", _GRADIENT),
    "was_trained": ("whether the estimator took the training steps", "1"),
    "trained": ("parameter after training on shared noise, or the curve", "1"),
}

# advice.nc. Where a name is also in VARIABLES, this is its meaning in that file.
ADVICE_VARIABLES = VARIABLES | {
    "budget": ("samples a point or seconds a step, as budget_unit says", "1"),
    "budget_unit": ("samples or seconds", "1"),
    "choice": ("estimator, M, K and, if it was trained, its best learning rate", "1"),
    "recommended": ("whether this is the choice to use within the budget", "1"),
    "is_baseline": ("whether this is the plain choice that gains are measured from", "1"),
    "outcome": (
        "recommended, tied, behind, dominated, diverged, too slow, unfinished, declined with "
        "its reason, or empty if the choice is not in this budget",
        "1",
    ),
    "beaten_by": ("the choice that put it out, or empty", "1"),
    "cosine": ("cosine between theta's mean gradient and that of log p(x)", "1"),
    "snr_theta": ("mean total signal-to-noise ratio of theta", "1"),
    "snr_phi": ("mean total signal-to-noise ratio of phi", "1"),
    "bias_phi": ("phi's bias over the norm of L_K's gradient, or 0 if none was found", "1"),
    "regret_high": ("how far another finalist could still lead the recommended choice", _NATS),
    "points_error": ("half interval that the validation points give its gap to the next", _NATS),
    "epochs": ("epochs that the choice was trained for", "1"),
    "seeds": ("seeds that the choice was trained with", "1"),
    "validation_log_likelihood": ("validation log likelihood, averaged over the seeds", _NATS),
    "validation_gain": ("validation_log_likelihood less the baseline's, on the same seeds", _NATS),
    "gain": ("test log likelihood less the baseline's, averaged over the seeds", _NATS),
}

# What `snrbench.evaluate` gives, and evaluation.nc.
EVALUATION_VARIABLES = VARIABLES | {
    "log_p": ("log p(x), averaged over the points, or L_K if K was given", _NATS),
    "log_p_se": ("standard error over the points of log_p", _NATS),
    "point_log_p": ("log p(x) of each point, in the data's order", "nat"),
    "method": ("importance sampling, annealing, or a sum over the states", "1"),
    "converged": ("whether log_p is settled to within the tolerance. If not, it is a bound", "1"),
    "reason": ("why log_p is not settled, or empty", "1"),
    "elbo": ("evidence lower bound", _NATS),
}

_ENDS = {"low": "lower", "high": "upper"}


def describe(dataset: "Dataset", known: Mapping[str, tuple[str, str]] = VARIABLES) -> "Dataset":
    """Give each variable its `long_name` and `units`."""
    for key, variable in dataset.variables.items():
        name = str(key)
        stem, _, end = name.rpartition("_")
        if name in known:
            variable.attrs |= dict(zip(("long_name", "units"), known[name], strict=True))
        elif end in _ENDS:
            meaning = f"{_ENDS[end]} end of the 95% interval of {stem}"
            variable.attrs = {"long_name": meaning, "units": known[stem][1]}
        if name == "snr_method":
            flags = np.arange(len(METHODS), dtype=np.int8)
            variable.attrs |= {"flag_values": flags, "flag_meanings": " ".join(METHODS)}
    return dataset
