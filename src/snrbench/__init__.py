"""Measure the signal-to-noise ratio of variational gradient estimators.

These names are the Python interface. The submodules are internal.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snrbench.api.charting import charts
    from snrbench.api.measuring import measure
    from snrbench.api.ranking import rank
    from snrbench.plugins.estimators import estimator
    from snrbench.plugins.pyro import from_pyro

__all__ = ["charts", "estimator", "from_pyro", "measure", "rank"]


def __getattr__(name: str) -> Any:
    # A call is imported on first use, so that the command and each job load only what they need.
    if name == "charts":
        from snrbench.api.charting import charts as call
    elif name == "estimator":
        from snrbench.plugins.estimators import estimator as call  # type: ignore[assignment]
    elif name == "from_pyro":
        from snrbench.plugins.pyro import from_pyro as call  # type: ignore[assignment]
    elif name == "measure":
        from snrbench.api.measuring import measure as call  # type: ignore[assignment]
    elif name == "rank":
        from snrbench.api.ranking import rank as call
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return call
