"""PyTorch and TFP, behind the protocol in protocol.py."""

import sys
from typing import Any

from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.extras import require_backend
from snrbench.plugins.pyro import as_pair


def backend_class(name: str) -> Any:
    """Import one framework, and no other."""
    require_backend(name)
    if name == "torch":
        from snrbench.backends.torch.backend import TorchBackend

        return TorchBackend
    from snrbench.backends.tfp.backend import TfpBackend

    return TfpBackend


def load_backend(name: str, device: str, dtype: str) -> Backend:
    """The backend of a job or a command, which may change the process's settings for good."""
    backend: Backend = backend_class(name)(device, dtype)
    backend.take_process()
    return backend


def framework(model: Any) -> str:
    """The name of the backend for a model that was given in a Python call."""
    torch = sys.modules.get("torch")
    if torch and (isinstance(model, torch.nn.Module) or as_pair(model)):
        return "torch"
    if "tensorflow" in sys.modules and not isinstance(model, type | str):
        return "tfp"
    raise UserError(
        f"model must be a torch.nn.Module, a TFP model or from from_pyro, not {model!r:.60}"
    )


def backend_beside(model: Any, x: Any) -> Backend:
    """The backend with the device and dtype that the caller's model has."""
    backend: Backend = backend_class(framework(model)).beside(model, x)
    return backend
