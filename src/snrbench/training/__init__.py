"""Training and evaluation, written once for all backends. NumPy only."""
