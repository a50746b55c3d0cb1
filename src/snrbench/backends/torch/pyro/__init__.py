"""Pyro's models and guides, on the general path. Only this package imports Pyro."""
