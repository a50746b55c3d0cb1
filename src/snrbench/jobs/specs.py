"""Kept for the workflows that release 140f9cd wrote, which import from here."""

# ruff: noqa: F401
from snrbench.plan.checks import CheckEstimatorJob, CheckModelJob
from snrbench.plan.compute import CostJob, EvaluateJob, ProbeJob, ReferenceJob, SnrJob, TrainJob
from snrbench.plan.setup import DataJob
