"""Trying a user's model on a few rows, to find its mistakes and its traits."""
