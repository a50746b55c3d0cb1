"""Everything that replaces or sets a private member of Snakemake or of its plugins, and why.

A new version of those may break only this package, so pyproject.toml caps their versions.
"""

from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from snrbench.pipeline.workflow.overrides.generic import GenericExecutor
from snrbench.pipeline.workflow.overrides.slurm import SlurmExecutor


def mend_executors() -> None:
    """Put ours in place of the plugins', which may hang, or take a lost job for a success.

    Call this while the Snakefile is read. The names stay, so any profile gets them.
    """
    registry = ExecutorPluginRegistry()
    registry.get_plugin("slurm").executor = SlurmExecutor
    registry.get_plugin("cluster-generic").executor = GenericExecutor
