"""PyTorch and TFP, behind the protocol in protocol.py."""

from snrbench.backends.protocol import Backend
from snrbench.core.extras import require_backend


def load_backend(name: str, device: str, dtype: str) -> Backend:
    """Import one framework, and no other."""
    require_backend(name)
    if name == "torch":
        from snrbench.backends.torch.backend import TorchBackend

        return TorchBackend(device, dtype)
    from snrbench.backends.tfp.backend import TfpBackend

    return TfpBackend(device, dtype)
