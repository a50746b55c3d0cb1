"""From a model and an estimator to gradients, for measuring and for training."""
