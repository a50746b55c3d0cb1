"""Measure the signal-to-noise ratio of variational gradient estimators.

These names are the Python interface. The submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from snrbench.api.advising import advise as advise
    from snrbench.api.auditing import audit as audit
    from snrbench.api.charting import charts as charts
    from snrbench.api.evaluating import evaluate as evaluate
    from snrbench.api.losses import loss as loss
    from snrbench.api.measuring import measure as measure
    from snrbench.api.monitoring import Monitor as Monitor
    from snrbench.api.pyro_loss import PyroLoss as PyroLoss
    from snrbench.api.weights import load_weights as load_weights
    from snrbench.core.errors import UserError as UserError
    from snrbench.plugins.estimators import estimator as estimator
    from snrbench.plugins.pyro import from_pyro as from_pyro

_HOMES = {
    "Monitor": "api.monitoring",
    "PyroLoss": "api.pyro_loss",
    "UserError": "core.errors",
    "advise": "api.advising",
    "audit": "api.auditing",
    "charts": "api.charting",
    "estimator": "plugins.estimators",
    "evaluate": "api.evaluating",
    "from_pyro": "plugins.pyro",
    "load_weights": "api.weights",
    "loss": "api.losses",
    "measure": "api.measuring",
}
# Not PyroLoss, since `from snrbench import *` must work without Pyro.
__all__ = [name for name in _HOMES if name != "PyroLoss"]


def __getattr__(name: str) -> Any:
    # A call is imported on first use, so that the command and each job load only what they need.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    call = globals()[name] = getattr(import_module(f"snrbench.{_HOMES[name]}"), name)
    return call
