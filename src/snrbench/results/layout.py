"""The meaning and units of every stored variable."""

import xarray as xr

FORMAT_VERSION = 1

_NATS = "nat/point"
_GRADIENT = "nat/point per unit of the parameter"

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
    "replicates": ("replicates drawn (0 in a skipped cell)", "1"),
    # training.nc
    "train_bound": ("L_K at the run's own K, averaged over the epoch's batches", _NATS),
    "iwae_64_curve": ("IWAE-64 bound on up to 500 test points after each epoch", _NATS),
    "log_likelihood": ("final test log likelihood, by importance sampling", _NATS),
    "log_likelihood_se": ("standard error of log_likelihood over the test points", _NATS),
    "iwae_64": ("final test IWAE-64 bound", _NATS),
    "iwae_64_se": ("standard error of iwae_64 over the test points", _NATS),
    "checkpoint": ("file of the final parameters, from the working directory", "1"),
    # crosscheck.nc
    "check": ("kind of comparison", "1"),
    "verdict": ("agree, disagree, inconclusive, or empty where there is no such check", "1"),
    "gradient_error": ("relative difference of the backends' gradients on the same noise", "1"),
    "training_error": ("relative difference of the backends' parameters after training", "1"),
    "moments_statistic": ("largest standardised difference of a mean or a variance", "1"),
    "moments_verdict": ("agree, disagree, inconclusive, or empty where not measured", "1"),
    # between jobs
    "train": ("training points", "1"),
    "test": ("test points", "1"),
    "gradient": ("gradient estimate on shared noise, or the bound", "1"),
    "trained": ("parameter after training on shared noise, or the curve", "1"),
}


def describe(dataset: xr.Dataset) -> xr.Dataset:
    """Give each variable that has none its `long_name` and `units`."""
    for name, variable in dataset.variables.items():
        if "long_name" not in variable.attrs:
            variable.attrs["long_name"], variable.attrs["units"] = VARIABLES[str(name)]
    return dataset
