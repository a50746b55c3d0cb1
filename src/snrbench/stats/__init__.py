"""Moments, intervals and fitted laws. It knows no backend and no file."""
