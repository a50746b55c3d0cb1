"""A pretend GPU: tensors that report another device, hold CPU values, and obey CUDA's rules.

It finds tensors on the wrong device, and counts the waits for the device. It knows nothing of
kernels, streams, graphs or CUDA's generators.
"""

import sys
import traceback
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from snrbench.backends.torch import backend

DEVICE = torch.device("meta")  # the one other device whose autograd a CPU build has
aten = torch.ops.aten

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_COPIES = {aten._to_copy, aten.copy_}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_TAKE_A_NUMBER = {aten.fill_, aten.masked_fill, aten.masked_fill_, aten.where}
# The host needs their result, or its size, or whether they failed.
_READS = {aten._local_scalar_dense, aten.equal, aten.allclose, aten.nonzero, aten.masked_select}
_READS |= {aten._unique2, aten._linalg_check_errors}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        with torch.inference_mode(held.is_inference()):
            shape = held.shape, held.stride(), held.storage_offset()
            made = cls._make_wrapper_subclass(cls, *shape, dtype=held.dtype, device=DEVICE)
        made.held = held
        return made

    def __repr__(self):
        return f"OnDevice({self.held!r})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return Rules().__torch_dispatch__(func, types, args, kwargs)


class Rules(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []  # the operation and the place of each

    def wait(self, what):
        places = ((f.f_code.co_filename, line) for f, line in traceback.walk_stack(sys._getframe()))
        file, line = next(p for p in places if p[0] != __file__ and "site-packages" not in p[0])
        self.waits.append(f"{what} at {file}:{line}")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.overloadpacket
        tensors = []
        _map_tensors(tensors.append, (args, kwargs))
        there = {id(one.held): one for one in tensors if isinstance(one, OnDevice)}
        wanted = kwargs.get("device") and torch.device(kwargs["device"])
        if not there and wanted != DEVICE:
            return func(*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            with self:  # inference mode leaves these whole
                return func._op_dk(_COMPOSITE, *args, **kwargs)

        here = [one for one in tensors if not isinstance(one, OnDevice)]
        stays = wanted == DEVICE if wanted else name is not aten.copy_ or args[0].is_meta
        if name in _COPIES:
            unawaited = kwargs.get("non_blocking") or args[2:] == (True,)
            if not unawaited and (here or not stays):
                self.wait("a copy")
        elif name in _INDEXING and isinstance(args[0], OnDevice):
            indices = [one for one in args[1] if one is not None]
            if any(one.is_cpu or one.dtype == torch.bool for one in indices):
                self.wait("an index")
            _refuse(func, [one for one in args[2:3] if one.is_cpu and one.dim()])
        elif there:
            numbers = torch.Tag.pointwise in func.tags or name in _TAKE_A_NUMBER
            written = [
                a for a in args[:1] if func._schema.is_mutable and isinstance(a, torch.Tensor)
            ]
            _refuse(func, [one for one in here if one.dim() or not numbers])
            _refuse(func, [one for one in written if one.is_cpu])
        if name in _READS:
            self.wait(name.__name__)

        kwargs |= {"device": torch.device("cpu")} if wanted else {}
        args, kwargs = _map_tensors(lambda one: getattr(one, "held", one), (args, kwargs))
        found = func(*args, **kwargs)

        def placed(value):
            own = there.get(id(value)) if func._schema.is_mutable else None
            if own is None:
                return OnDevice(value)
            if (own.shape, own.stride()) != (value.shape, value.stride()):
                with torch._C._DisableTorchDispatch():
                    torch.Tensor.as_strided_(own, value.shape, value.stride())
            return own

        return _map_tensors(placed, found) if stays else found


def _map_tensors(change, value):
    """Every operation comes here, and PyTorch's `tree_map` would take a third of a test's time."""
    if type(value) in (list, tuple):
        return type(value)([_map_tensors(change, one) for one in value])
    if type(value) is dict:
        return {name: _map_tensors(change, one) for name, one in value.items()}
    return change(value) if isinstance(value, torch.Tensor) else value


def _refuse(func, misplaced):
    if misplaced:
        shapes = [list(one.shape) for one in misplaced]
        raise RuntimeError(
            f"Expected all tensors on one device, but {func} got {shapes} on the CPU"
        )


class Literals(TorchFunctionMode):
    """Tensors that are made from Python's values pass by the dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            kwargs = {"dtype": args[0].dtype, "device": DEVICE} | kwargs
            func, args = torch.tensor, args[1:]
        if func in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")) == str(DEVICE):
            given = isinstance(args[0], OnDevice)
            return func(*args, **kwargs | {"device": DEVICE if given else "cpu"}).to(DEVICE)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(one) if isinstance(one, list) else one for one in parts)
            rest = [
                torch.full((), v, dtype=args[0].dtype, device=DEVICE)
                if isinstance(v, int | float)
                else v
                for v in args[2:]
            ]
            args = (args[0], index, *rest)
        return func(*args, **kwargs)


@contextmanager
def pretend_gpu():
    """Within this, `device="cuda"` is the pretend one. Gives the list of waits."""
    generator = torch.Generator
    with pytest.MonkeyPatch.context() as patch, Literals(), Rules() as rules:
        patch.setattr(backend, "use_cuda", lambda device, *_: device != "cpu")
        patch.setattr(backend, "first_gpu", lambda: DEVICE)
        patch.setattr(backend, "choose_kernels", lambda **_: None)  # a job's is for good
        patch.setattr(backend.TorchBackend, "_new_generator", staticmethod(lambda _: generator()))
        patch.setattr(torch.cuda, "get_device_name", lambda _: "pretend")
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (2**30, 2**30))
        patch.setattr(backend, "DEVICE_CHUNK", backend.CHUNK)  # so that it draws the CPU's noise
        yield rules.waits
