"""Kept for the workflows that release 140f9cd wrote, which import from here."""

# ruff: noqa: F401
from snrbench.plan.results import (
    CollectSnrJob,
    CollectTrainingJob,
    CompareJob,
    IndexJob,
    PageJob,
    SweepPageJob,
    VerdictJob,
)
