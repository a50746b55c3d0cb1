"""What the checks ask of a user's PyTorch model, whether it is a module or a Pyro program.

It only ever runs on copies of its tensors, so it stays as it was.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from snrbench.backends.own_model import MOST_NOISE_UNITS
from snrbench.backends.protocol import Facts
from snrbench.backends.torch.densities import Asked, Densities, EachSample, Inferred
from snrbench.backends.torch.device import CPU, Defaulting, full_precision
from snrbench.backends.torch.latents import (
    random_state,
    seeded,
    set_random_state,
    validating,
)
from snrbench.backends.torch.network import Tensors
from snrbench.backends.torch.runner import PaddingSeen, Runner, stacked
from snrbench.backends.torch.their_loss import TheirLoss
from snrbench.core.batches import Layout
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Parameters, Traits

T = TypeVar("T")


def unpacked(layout: Layout, x: Tensor) -> Any:
    return layout.unpack(
        x,
        lambda values, shape: values.reshape(shape).contiguous(),
        lambda values, dtype: values.to(getattr(torch, dtype)),
    )


class TorchWrapped:
    """A subclass finds the tensors, and says how to run the model on others."""

    model: Any
    names: tuple[str, str]
    points: Array | None = None

    def __init__(self, tensor: Callable[[Array], Tensor], layout: Layout, x: Array):
        self.tensor, self.layout, self.x = tensor, layout, x
        self.modules: dict[str, nn.Module] = {}
        self.originals: Tensors = {}  # the user's own parameters and buffers, by `stored_name`
        self._traits, self._evaluating, self._changing = Traits(), False, list[str]()
        self._looping: set[str] = set()  # the work that vmap has refused

    def _using(self, tensors: Tensors, call: Callable[[], T]) -> T:
        """Call, with the model reading `tensors` in place of its own."""
        raise NotImplementedError

    def _densities(self, buffers: Tensors, each_sample: EachSample) -> Densities:
        raise NotImplementedError

    def members(self, role: str) -> set[str] | None:
        return None

    def load(self, weights: Path) -> None:
        raise NotImplementedError

    def _trains(self, name: str) -> bool:
        return self.originals[name].requires_grad

    def _find_captured(self) -> None:
        """Find the tensors that the model holds where `_using` would not reach them."""

    def copy_state(self) -> None:
        like = self.tensor(np.zeros(()))
        self._device = like.device
        self._recurrent = [one for one in self.modules.values() if isinstance(one, nn.RNNBase)]
        self._state = {
            name: value.detach().to(like if value.is_floating_point() else like.device, copy=True)
            for name, value in self.originals.items()
        }
        self._trained = [*filter(self._trains, self.originals)]
        buffers = {id(one) for module in self.modules.values() for one in module.buffers(False)}
        self._changing = [name for name, value in self.originals.items() if id(value) in buffers]
        self._find_captured()
        if self._changing:
            after = self._run(self.x, {}, lambda model, *_: model.buffers())
            self._changing = [k for k, v in after.items() if not _same(v, self._state[k])]

    def bind(self, work: Callable[[Densities], T], given: Tensors) -> T:
        buffers = {
            name: given.get(name, own).detach().to(own.dtype).clone()
            for name in self._changing
            for own in [self._state[name]]
        }
        model = self._densities(buffers, partial(self._each_sample, buffers))
        with (
            _evaluation(self.modules.values()) if self._evaluating else nullcontext(),
            _without_cudnn() if self._recurrent and self._in_evaluation() else nullcontext(),
            # The user's `torch.zeros(n)` must be where we have put the parameters.
            nullcontext() if self._device == CPU else Defaulting(self._device),
        ):
            known = {name: value for name, value in given.items() if name in self._state}
            return self._using(self._state | known | buffers, partial(work, model))

    def _in_evaluation(self) -> bool:
        return not all(layer.training for layer in self._recurrent)

    def _each_sample(
        self, buffers: Tensors, key: str, work: Callable[..., Sequence[Tensor]], *inputs: Tensor
    ) -> Sequence[Tensor]:
        """`work` on each slice of the inputs' first axis, with copies of the buffers for each."""

        def one(own: Tensors, *rows: Tensor) -> tuple[Tensor, ...]:
            return tuple(self._using(own, lambda: work(*rows)) if own else work(*rows))

        count = len(inputs[0])
        if count > 1 and key not in self._looping:
            before = random_state(inputs[0])
            each = {k: value.expand(count, *value.shape).clone() for k, value in buffers.items()}
            try:
                return tuple(torch.vmap(one, randomness="different")(each, *inputs))
            except (RuntimeError, UserError) as error:
                if torch.OutOfMemoryError in (type(error), type(error.__context__)):
                    raise
                set_random_state(inputs[0], before)
        results = [work(*rows) for rows in zip(*inputs, strict=True)]
        if count > 1:  # only now is it sure that this vmap was at fault, and not an outer one
            self._looping.add(key)
        return [stacked(parts, 0) for parts in zip(*results, strict=True)]

    def parameters(self) -> Parameters:
        return {name: self._state[name].cpu().numpy() for name in self._trained}

    def buffers(self) -> Parameters:
        return {name: self._state[name].double().cpu().numpy() for name in self._changing}

    def constants(self) -> Parameters:
        rest = (name for name in self._state if name not in {*self._trained, *self._changing})
        return {name: self._state[name].to_dense().cpu().numpy() for name in rest}

    def evaluated(self) -> Self:
        other = copy(self)
        other._evaluating = True
        return other

    def normalisers(self) -> list[str]:
        return [
            name
            for name, layer in self.modules.items()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm)
            and (layer.running_mean is None or (layer.training and not self._evaluating))
        ]

    def _noise(self, rows: int, samples: int = 1) -> Tensor:
        # A sample's number of normals is not known yet, so each repeats one value many times.
        values = self.tensor(np.linspace(-1, 1, rows * samples).reshape(rows, samples, 1))
        return values.expand(-1, -1, MOST_NOISE_UNITS)

    @full_precision()
    def _run(
        self,
        x: Array,
        parameters: Tensors,
        then: Callable[[Densities, Inferred, Tensor], T],
        *,
        samples: int = 1,
        cut: bool = False,
        validate: bool = False,
        seed: int | None = 0,
        score: bool = False,
        **asked: Any,
    ) -> T:
        """`then(model, inferred, log p)`. With `cut`, log p has no gradient through z."""
        points, eps = self.tensor(x), self._noise(len(x), samples)
        first = eps[:1, :1, :1]

        def work(model: Densities) -> T:
            found = model.infer(points, eps, Asked(first, score, **asked))
            z = [one.detach() for one in found.z] if cut else found.z
            return then(model, found, model.log_p(points, z, found.single, first))

        with validating(validate), nullcontext() if seed is None else seeded(first, str(seed)):
            return self.bind(work, parameters)

    def sample(self, x: Array) -> list[Any]:
        return self._run(x, {}, lambda _, found, __: found.drawn, drawn=True)

    def densities(
        self, x: Array, z: list[Any], parameters: Parameters | None = None, seed: int | None = None
    ) -> list[Array]:
        given = {name: self.tensor(value) for name, value in (parameters or {}).items()}
        both = self._run(x, given, lambda _, found, log_p: (found.log_q, log_p), seed=seed, given=z)
        return [values.detach().cpu().numpy() for values in both]

    def _leaves(self) -> Tensors:
        return {name: self._state[name].detach().requires_grad_() for name in self._trained}

    def gradients(self, x: Array) -> list[Parameters]:
        def sums(_: Densities, found: Inferred, log_p: Tensor) -> list[Tensor]:
            return [sum((z.sum() for z in found.z), found.log_q.sum()), log_p.sum()]

        leaves = self._leaves()
        totals = self._run(x, leaves, sums, cut=True)
        return [slopes(total, leaves) for total in totals]

    def disagreements(self) -> list[str]:
        """Our copies must get all of the gradient, and so the user's own parameters none."""
        own = {name: self.originals[name] for name in self._trained}
        return [*slopes(self._run(self.x, self._leaves(), log_weight_sum), own)]

    def loss_of(self, loss: Callable[[], Tensor]) -> TheirLoss:
        changing = self.modules.values() if self._changing else ()
        return TheirLoss(loss, self.originals, changing, self.tensor(np.zeros(())))

    def complaint(self, x: Array, z: list[Any]) -> str:
        try:
            self._run(x, {}, lambda *_: None, validate=True, given=z)
        except ValueError as error:
            return str(error).partition(", but found")[0]
        return ""

    def facts(self, traits: Traits) -> Facts:
        runs = copy(self)
        runs._traits = runs._completed(traits)
        with PaddingSeen() as padding:
            sampler = self._run(self.x, {}, lambda _, found, __: found.sampler)
        runner = Runner(runs.bind, vmap=not padding.seen)
        return Facts(runner, sampler.used, runs._units(), sampler.discrete, runs._traits)

    def _completed(self, traits: Traits) -> Traits:
        """With the reason, if there is one, why log q has no gradient at a fixed z."""
        replayed = self._run(self.x, {}, lambda _, q, __: q.sampler, given=self.sample(self.x))
        reason = "q knows the density of its own last sample only" * replayed.replay_failed
        try:
            pair = self._run(self.x, {}, lambda _, q, __: (q.log_q, q.score), score=True)
            if not pair[1].isfinite().all() and pair[0].isfinite().all():
                reason = "that is not finite here, as when a transform's inverse overflows"
        except Exception as error:
            reason = reason or f"that fails here: {str(error) or type(error).__name__:.200}"
        return traits._replace(no_score=reason)

    def _saved(self, x: Array, samples: int = 1) -> int:
        """How many values autograd keeps."""
        saved: list[int] = []

        def note(value: Tensor) -> Tensor:
            saved.append(value.numel())
            return value

        with torch.autograd.graph.saved_tensors_hooks(note, lambda value: value):
            score = not self._traits.no_score
            self._run(x, self._leaves(), lambda *_: None, samples=samples, score=score)
        return sum(saved)

    def _units(self) -> int:
        # Autograd saves most activations twice.
        return max((self._saved(self.x) - self._saved(self.x[:-1])) // 2, int(self.x.shape[1]))


def slopes(total: Tensor, tensors: Tensors) -> Parameters:
    """The gradient for each of the tensors that `total` depends on."""
    if not (total.requires_grad and tensors):
        return {}
    found = torch.autograd.grad(total, [*tensors.values()], allow_unused=True, retain_graph=True)
    pairs = zip(tensors, found, strict=True)
    return {name: one.to_dense().cpu().numpy() for name, one in pairs if one is not None}


def log_weight_sum(_: Densities, found: Inferred, log_p: Tensor) -> Tensor:
    return (log_p - found.log_q).sum()


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """cuDNN refuses the backward pass of a recurrent layer that is in evaluation mode."""
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool(((first == second) | (first != first)).all())


@contextmanager
def attributes_kept(objects: Iterable[Any]) -> Iterator[None]:
    """Put back what a run changes, such as a flow's cache of its last sample."""
    before = [(vars(one), dict(vars(one))) for one in objects]
    try:
        yield
    finally:
        for attributes, saved in before:
            attributes.clear()
            attributes.update(saved)


@contextmanager
def _evaluation(modules: Iterable[nn.Module]) -> Iterator[None]:
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
