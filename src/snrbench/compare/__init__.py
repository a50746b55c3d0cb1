"""Comparing estimators by training them. The trial and the suite are two users of one race."""
