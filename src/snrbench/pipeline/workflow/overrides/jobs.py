"""How Snakemake groups and retries jobs, where a Snakefile has no directive for it."""

import threading
from collections.abc import Iterable
from typing import Any


def name_groups(workflow: Any, groups: Iterable[str], name: str) -> None:
    """Let a profile set all these groups by one name. It can't know how many there will be."""
    workflow.parent_groupids.update(dict.fromkeys(groups, name))


def keep_going(workflow: Any) -> None:
    """--keep-going doesn't reach a submission. Without it, one failure stops a bundle."""
    workflow.execution_settings.keep_going = True


def allow_retries(workflow: Any, rule: str, count: int) -> None:
    """`retries` is fixed when the Snakefile is read, but a run earns more by its progress."""
    found = workflow.get_rule(rule)
    found.restart_times = max(found.restart_times, count)


def default_resource(workflow: Any, name: str, wildcards: Any, **known: Any) -> Any:
    """The profile's default. Setting a resource on a rule hides that, so it comes from `all`."""
    default = workflow.get_rule("all").resources.get(name)
    return default.evaluate(wildcards, **known, async_run=workflow.async_run).value


def limit_resource(workflow: Any, name: str, most: int) -> None:
    """Set one of --resources. A submission gets none, and a profile can't count the GPUs."""
    given = workflow.global_resources.get(name).value
    workflow.register_resource(name, min(given, most) if isinstance(given, int) else most)


def keep_one_timer(scheduler: Any) -> None:
    """Each pass of the scheduler sets a timer for another, so every finished job adds a pass a
    second for good. After a hundred jobs, that takes a fifth of a core.
    """
    timers: list[threading.Timer] = []

    def later(seconds: float) -> None:
        for timer in timers:
            timer.cancel()
        timers[:] = [threading.Timer(seconds, scheduler._open_jobs.release)]
        timers[0].start()

    scheduler._schedule_reevalutation = later
