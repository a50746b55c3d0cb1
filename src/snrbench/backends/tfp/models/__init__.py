"""Running a TFP model, up to its log weights. Nothing here knows an estimator."""
