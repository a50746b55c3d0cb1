"""PyTorch: each sample's terms are computed once, and weighted by each estimator."""
