"""What the checks ask of a user's PyTorch model, whether it is a module or a Pyro program.

It only ever runs on copies of its tensors, so it stays as it was.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from snrbench.backends.protocol import Change, Facts
from snrbench.backends.torch.device import CPU, Defaulting, full_precision
from snrbench.backends.torch.gradients.network import Tensors
from snrbench.backends.torch.gradients.replicates import PaddingSeen, Runner, stacked
from snrbench.backends.torch.models.adapter import Asked, Densities, EachSample, Inferred
from snrbench.backends.torch.models.conditions import changes, support_edges
from snrbench.backends.torch.models.latents import (
    random_state,
    seeded,
    set_random_state,
    validating,
)
from snrbench.backends.torch.models.state import (
    evaluation,
    gradient_hooks,
    same,
    without_cudnn,
    without_hooks,
    without_recomputing,
)
from snrbench.backends.torch.models.swap import Captured, Swapped
from snrbench.backends.torch.models.their_loss import TheirLoss
from snrbench.core.batches import Layout
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Parameters, Traits

T = TypeVar("T")


def unpacked(layout: Layout, x: Tensor) -> Any:
    return layout.unpack(
        x,
        lambda values, shape: values.reshape(shape).contiguous(),
        lambda values, dtype: values.to(getattr(torch, dtype)),
        texts_at,
    )


def texts_at(texts: Array, rows: Tensor) -> list[Any]:
    """As a list, which is how a DataLoader gives them."""
    return list(texts[rows.tolist()].tolist())


class TorchInspector:
    """A subclass finds the tensors, and says how to run the model on others."""

    model: Any
    names: tuple[str, str]
    points: Array | None = None

    def __init__(self, tensor: Callable[[Array], Tensor], layout: Layout, x: Array):
        self.tensor, self.layout, self.x = tensor, layout, x
        self.first_batch, self.missing = x, bool(np.isnan(x).any())
        self.modules: dict[str, nn.Module] = {}
        self.originals: Tensors = {}  # the user's own parameters and buffers, by `stored_name`
        self._traits, self._evaluating, self._changing = Traits(), False, list[str]()
        self._looping: set[str] = set()  # the work that vmap has refused

    def _using(self, tensors: Tensors) -> AbstractContextManager[Any]:
        """Within this, the model reads `tensors` in place of its own."""
        raise NotImplementedError

    def _densities(self, buffers: Tensors, each_sample: EachSample) -> Densities:
        raise NotImplementedError

    def members(self, role: str) -> set[str] | None:
        return None

    def load(self, weights: Path) -> None:
        raise NotImplementedError

    def _trains(self, name: str) -> bool:
        return self.originals[name].requires_grad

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
        self._first_pass()

    def _first_pass(self) -> None:
        """Find q's form, and the tensors that `_using` misses. A layer may set itself up now."""
        found: list[Captured] = []

        def finding(tensors: Tensors) -> Captured:
            found.append(Captured(self.originals, tensors, self.tensor(np.zeros(()))))
            return found[0]

        self._reaching: Callable[[Tensors], AbstractContextManager[Any]] = finding
        self._noise_units = 1  # the sampler draws any more that it needs
        first, sampler = self._run(self.first_batch, {}, lambda m, q, _: (m.buffers(), q.sampler))
        self._noise_units, self.half_precision = max(sampler.used, 1), found[0].half_precision
        self._of_q: dict[str, Any] = {"form": sampler.form, "no_path": sampler.no_path}
        self._reaching = partial(_standing_in, found[0].found)
        again = self._run(self.x, first, lambda model, *_: model.buffers()) if first else {}
        self._changing = [k for k, v in first.items() if not same(v, self._state[k])]
        # Unlike a running mean, what only a first call changes is a part of the model's start.
        self._state |= {k: first[k] for k in self._changing if same(first[k], again[k])}

    def bind(self, work: Callable[[Densities], T], given: Tensors) -> T:
        buffers = {
            name: given.get(name, own).detach().to(own.dtype).clone()
            for name in self._changing
            for own in [self._state[name]]
        }
        model = self._densities(buffers, partial(self._each_sample, buffers))
        tensors = self._state | {k: v for k, v in given.items() if k in self._state} | buffers
        with (
            evaluation(self.modules.values()) if self._evaluating else nullcontext(),
            without_cudnn() if self._recurrent and self._in_evaluation() else nullcontext(),
            # The user's `torch.zeros(n)` must be where we have put the parameters.
            nullcontext() if self._device == CPU else Defaulting(self._device),
            without_recomputing(),
            self._reaching(tensors),
            self._using(tensors),
        ):
            return work(model)

    def _in_evaluation(self) -> bool:
        return not all(layer.training for layer in self._recurrent)

    def _each_sample(
        self, buffers: Tensors, key: str, work: Callable[..., Sequence[Tensor]], *inputs: Tensor
    ) -> Sequence[Tensor]:
        """`work` on each slice of the inputs' first axis, with copies of the buffers for each."""

        def one(own: Tensors, *rows: Tensor) -> tuple[Tensor, ...]:
            with self._using(own) if own else nullcontext():
                return tuple(work(*rows))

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
        """Each sample repeats one value, so that it is the same on any device."""
        values = self.tensor(np.linspace(-1, 1, rows * samples).reshape(rows, samples, 1))
        return values.expand(-1, -1, self._noise_units)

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

    def sample(self, x: Array) -> list[Array]:
        drawn = self._run(x, {}, lambda _, found, __: found.drawn, drawn=True)
        return [one.detach().cpu().numpy() for one in drawn]

    def _replay(
        self, x: Array, z: list[Any], parameters: Parameters, then: Callable[..., T], **options: Any
    ) -> T:
        given = [torch.as_tensor(one, device=self._device) for one in z]
        return self._run(x, self._tensors(parameters), then, given=given, **options)

    def _tensors(self, parameters: Parameters) -> Tensors:
        return {name: self.tensor(value) for name, value in parameters.items()}

    def densities(
        self, x: Array, z: list[Any], parameters: Parameters | None = None, seed: int | None = None
    ) -> list[Array]:
        both = self._replay(x, z, parameters or {}, lambda _, q, p: (q.log_q, p), seed=seed)
        return [values.detach().cpu().numpy() for values in both]

    def edges(self, z: list[Array], parameters: Parameters) -> list[Array]:
        return self._replay(self.x, z, parameters, lambda _, q, __: support_edges(q.sampler))

    def transforms(self, parameters: Parameters) -> list[Change]:
        def of(_: Densities, q: Inferred, __: Tensor) -> list[Change]:
            return [one for z in q.sampler.latents for one in changes(z, q.sampler.count)]

        return self._run(self.x, self._tensors(parameters), of)

    def _leaves(self, parameters: Parameters | None = None) -> Tensors:
        values = self._state | self._tensors(parameters or {})
        return {name: values[name].detach().requires_grad_() for name in self._trained}

    def gradients(self, x: Array, through_z: bool = False) -> list[Parameters]:
        def sums(_: Densities, found: Inferred, log_p: Tensor) -> list[Tensor]:
            return [sum((z.sum() for z in found.z), found.log_q.sum()), log_p.sum()]

        leaves = self._leaves()
        totals = self._run(x, leaves, sums, cut=not through_z)
        return [slopes(total, leaves) for total in totals]

    def disagreements(self, parameters: Parameters) -> list[str]:
        """Our copies must get all of the gradient, even once the model holds its own again."""
        own, leaves = {k: self.originals[k] for k in self._trained}, self._leaves(parameters)
        at_once = self._run(self.x, leaves, lambda *both: slopes(log_weight_sum(*both), leaves))
        if written := [name for name, one in leaves.items() if one.grad is not None]:
            return written  # by a backward pass within the model's own
        total = self._run(self.x, leaves, log_weight_sum)
        with without_hooks(own.values()):
            if reached := slopes(total, own):
                return [*reached]
        late = slopes(total, leaves)
        size = max((np.nan_to_num(abs(one)).max(initial=0) for one in at_once.values()), default=0)
        return [
            name
            for name in leaves
            if not np.allclose(late.get(name, 0), at_once.get(name, 0), 1e-3, 1e-4 * size, True)
        ]

    def loss_of(self, loss: Callable[[], Tensor]) -> TheirLoss:
        ours = {name: self._state[name].to(own) for name, own in self.originals.items()}
        start = {
            name: value
            for name, value in ours.items()
            if name in self._changing or not same(value, self.originals[name])
        }
        modules = self.modules.values() if start else ()
        return TheirLoss(loss, self.originals, start, modules, self.tensor(np.zeros(())))

    def complaint(self, x: Array, z: list[Any]) -> str:
        try:
            self._replay(x, z, {}, lambda *_: None, validate=True)
        except ValueError as error:
            return str(error).partition(", but found")[0]
        return ""

    def facts(self, traits: Traits) -> Facts:
        runs = copy(self)
        hooks = [(k, f) for k in self._trained for f in gradient_hooks(self.originals[k]).values()]
        runs._traits = runs._completed(traits)._replace(**self._of_q, hooked=bool(hooks))
        with PaddingSeen() as padding:
            sampler = self._run(self.x, {}, lambda _, found, __: found.sampler)
        runner = Runner(runs.bind, not padding.seen, hooks)
        return Facts(runner, sampler.used, runs._units(), runs._traits)

    def _completed(self, traits: Traits) -> Traits:
        """With the reason, if there is one, why log q has no gradient at a fixed z."""
        replayed = self._replay(self.x, self.sample(self.x), {}, lambda _, q, __: q.sampler)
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


def _standing_in(
    captured: Sequence[tuple[Tensor, Callable[[Mapping[str, Tensor]], Tensor]]], tensors: Tensors
) -> AbstractContextManager[Any]:
    """Swapping slows every operation, so only a model that needs it has it."""
    return Swapped((held, make(tensors)) for held, make in captured) if captured else nullcontext()
