"""Measure the signal-to-noise ratio of variational gradient estimators."""
