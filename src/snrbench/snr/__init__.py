"""Statistics of per-replicate gradients. NumPy only."""
