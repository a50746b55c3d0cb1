"""Kept for the workflows that release 140f9cd wrote, which import from here."""

from snrbench.jobs.gpus import visible_gpus as visible_gpus
