"""Exact and asymptotic values for the linear Gaussian model. NumPy and SciPy only."""
