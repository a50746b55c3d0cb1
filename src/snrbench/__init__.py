"""Measure the signal-to-noise ratio of variational gradient estimators.

These three names are the Python interface. The submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snrbench.call import measure
    from snrbench.plugins.rules import estimator
    from snrbench.report.notebook import charts

__all__ = ["charts", "estimator", "measure"]
_HOMES = {"charts": "report.notebook", "estimator": "plugins.rules", "measure": "call"}


def __getattr__(name: str) -> Any:
    # On first use, so that the command and each job import only what they need.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
