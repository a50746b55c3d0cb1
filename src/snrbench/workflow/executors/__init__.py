"""Snakemake's cluster executors, mended where they would hang or take a lost job for a success."""

from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from snrbench.workflow.executors.generic import GenericExecutor
from snrbench.workflow.executors.slurm import SlurmExecutor


def mend_executors() -> None:
    """Call this while the Snakefile is read. The names stay, so it holds for every profile."""
    registry = ExecutorPluginRegistry()
    registry.get_plugin("slurm").executor = SlurmExecutor
    registry.get_plugin("cluster-generic").executor = GenericExecutor
