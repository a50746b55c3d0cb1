"""What the checks ask of a user's PyTorch model, whether it is a module or a Pyro program.

It only ever runs on copies of its tensors, so it stays as it was.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from snrbench.backends.checks.inspector import Change
from snrbench.backends.torch.device import full_precision
from snrbench.backends.torch.models.adapter import Asked, Inferred
from snrbench.backends.torch.models.conditions import beyond_edges, changes, support_edges
from snrbench.backends.torch.models.copies import Copies, PaddingSeen
from snrbench.backends.torch.models.latents import linear_one_hots, usual_prior, validating
from snrbench.backends.torch.models.nans import Noted
from snrbench.backends.torch.models.state import Tensors, gradient_hooks, same, without_hooks
from snrbench.backends.torch.models.swap import Captured
from snrbench.backends.torch.models.their_loss import TheirLoss
from snrbench.backends.torch.seeds import seeded
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Parameters, Traits


class TorchInspector:
    model: Any
    names: tuple[str, str]
    points: Array | None = None
    noise_units = units = 0

    def __init__(
        self,
        tensor: Callable[[Array], Tensor],
        adapter: Any,
        originals: Tensors,
        x: Array,
        first_batch: Array,
    ):
        """A layer that sets itself up on its first call gets the `first_batch`."""
        self.tensor, self.adapter, self.originals = tensor, adapter, originals
        self.layout, self.x, self.missing = adapter.layout, x, bool(np.isnan(x).any())
        self._like, self._first_batch = tensor(np.zeros(())), first_batch
        self._trained = [*filter(self._trains, originals)]
        self._copy_state()

    def members(self, role: str) -> set[str] | None:
        return None

    def load(self, weights: Path) -> None:
        raise NotImplementedError

    def _trains(self, name: str) -> bool:
        return self.originals[name].requires_grad

    def _copy_state(self) -> None:
        """Copy the tensors, and find q's form and the tensors that the model holds elsewhere."""
        like, modules, found = self._like, self.adapter.modules.values(), list[Captured]()
        self._state = {
            name: value.detach().to(like if value.is_floating_point() else like.device, copy=True)
            for name, value in self.originals.items()
        }

        def finding(tensors: Tensors) -> Captured:
            found.append(Captured(self.originals, tensors, like))
            return found[0]

        buffers = {id(one) for module in modules for one in module.buffers(False)}
        copies = self.adapter.copies = Copies(
            self.originals,
            self._state,
            changing=[name for name, value in self.originals.items() if id(value) in buffers],
            device=like.device,
            reaching=finding,
            recurrent=[one for one in modules if isinstance(one, nn.RNNBase)],
        )
        self._noise_units = 1  # the sampler draws any more that it needs
        with self._running(self._first_batch) as (q, _):
            first = again = self.adapter.buffers()
        self._noise_units, self.half_precision = max(q.sampler.used, 1), found[0].half_precision
        self._of_q: dict[str, Any] = {"form": q.sampler.form, "no_path": q.sampler.no_path}
        self._of_q["kinds"] = tuple(q.sampler.kinds)
        copies.reaching = found[0].standing_in()
        if first:
            with self._running(self.x, first):
                again = self.adapter.buffers()
        self._changing = [k for k, v in first.items() if not same(v, self._state[k])]
        copies.changing = self._changing
        # Unlike a running mean, what only a first call changes is a part of the model's start.
        self._state |= {k: first[k] for k in self._changing if same(first[k], again[k])}

    def parameters(self) -> Parameters:
        return {name: self._state[name].cpu().numpy() for name in self._trained}

    def buffers(self) -> Parameters:
        return {name: self._state[name].double().cpu().numpy() for name in self._changing}

    def constants(self) -> Parameters:
        rest = (name for name in self._state if name not in {*self._trained, *self._changing})
        return {name: self._state[name].to_dense().cpu().numpy() for name in rest}

    def _with(self, traits: Traits, **settings: Any) -> Self:
        """The same, with an adapter of its own that has those `settings` for its copies."""
        other, copies = copy(self), replace(self.adapter.copies, **settings)
        other.adapter = replace(self.adapter, traits=traits, copies=copies)
        return other

    def evaluated(self) -> Self:
        return self._with(self.adapter.traits, evaluating=True)

    def normalisers(self) -> list[str]:
        evaluating = self.adapter.copies.evaluating
        return [
            name
            for name, layer in self.adapter.modules.items()
            if isinstance(layer, nn.modules.batchnorm._BatchNorm)
            and (layer.running_mean is None or (layer.training and not evaluating))
        ]

    @contextmanager
    def _running(
        self,
        x: Array,
        parameters: Tensors | None = None,
        *,
        samples: int = 1,
        cut: bool = False,
        validate: bool = False,
        seed: int | None = 0,
        score: bool = False,
        within: AbstractContextManager[Any] | None = None,
        **asked: Any,
    ) -> Iterator[tuple[Inferred, Tensor]]:
        """q's samples and log p, while the model holds the `parameters`.

        With `cut`, log p has no gradient through z.
        """
        # Each sample's noise repeats one value, so that it is the same on any device.
        eps = self.tensor(np.linspace(-1, 1, len(x) * samples).reshape(-1, samples, 1))
        points, first = self.tensor(x), eps[:1, :1]
        with (
            full_precision(),
            validating(validate),
            nullcontext() if seed is None else seeded(first, str(seed)),
            self.adapter.holding(parameters or {}),
        ):
            eps, wanted = eps.expand(-1, -1, self._noise_units), Asked(first, score, **asked)
            with within or nullcontext():
                q = self.adapter.infer(points, eps, wanted)
                z = [one.detach() for one in q.z] if cut else q.z
                log_p = self.adapter.joint(points, z, q.single, wanted).log_p
            yield q, log_p

    def _run(self, *args: Any, **options: Any) -> tuple[Inferred, Tensor]:
        with self._running(*args, **options) as found:
            return found

    def _replaying(
        self, x: Array, z: list[Any], parameters: Parameters, **options: Any
    ) -> AbstractContextManager[tuple[Inferred, Tensor]]:
        given = [torch.as_tensor(one, device=self._like.device) for one in z]
        return self._running(x, self._tensors(parameters), given=given, **options)

    def _tensors(self, parameters: Parameters) -> Tensors:
        return {name: self.tensor(value) for name, value in parameters.items()}

    def sample(self, x: Array) -> list[Array]:
        return [one.detach().cpu().numpy() for one in self._run(x, drawn=True)[0].drawn]

    def densities(
        self, x: Array, z: list[Any], parameters: Parameters | None = None, seed: int | None = None
    ) -> list[Array]:
        with linear_one_hots(), self._replaying(x, z, parameters or {}, seed=seed) as (q, log_p):
            return [values.detach().cpu().numpy() for values in (q.log_q, log_p)]

    def edges(self, z: list[Array], parameters: Parameters) -> list[Array]:
        with self._replaying(self.x, z, parameters) as (q, _):
            return support_edges(q.sampler)

    def transforms(self, parameters: Parameters) -> list[Change]:
        with self._running(self.x, self._tensors(parameters)) as (q, _):
            return [one for z in q.sampler.latents for one in changes(z, q.sampler.count)]

    def _leaves(self, parameters: Parameters | None = None) -> Tensors:
        values = self._state | self._tensors(parameters or {})
        return {name: values[name].detach().requires_grad_() for name in self._trained}

    def gradients(self, x: Array, through_z: bool = False) -> list[Parameters]:
        # While it holds the copies, a backward pass of the model's own can't write to its .grad.
        with self._running(x, leaves := self._leaves(), cut=not through_z) as (q, log_p):
            totals = sum((z.sum() for z in q.z), q.log_q.sum()), log_p.sum()
            return [_slopes(total, leaves) for total in totals]

    def disagreements(self, parameters: Parameters) -> list[str]:
        """Our copies must get all of the gradient, even once the model holds its own again."""
        own, leaves = {k: self.originals[k] for k in self._trained}, self._leaves(parameters)
        with self._running(self.x, leaves) as (q, log_p):
            at_once = _slopes((log_p - q.log_q).sum(), leaves)
        if written := [name for name, one in leaves.items() if one.grad is not None]:
            return written  # by a backward pass within the model's own
        q, log_p = self._run(self.x, leaves)
        total = (log_p - q.log_q).sum()
        with without_hooks(own.values()):
            if reached := _slopes(total, own):
                return [*reached]
        late = _slopes(total, leaves)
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
        modules = self.adapter.modules.values() if start else ()
        return TheirLoss(loss, self.originals, start, modules, self._like)

    def complaint(self, x: Array, z: list[Any]) -> str:
        try:
            with self._replaying(x, z, {}, validate=True):
                return ""
        except ValueError as error:
            return str(error).partition(", but found")[0]

    def first_nan(self, x: Array) -> str:
        with self._running(x, self._leaves(), within=(noted := Noted())) as (q, log_p):
            return noted.first_nan((log_p - q.log_q).sum())

    def covers(self) -> bool:
        with self._running(self.x, validate=True) as (q, _):
            for z in beyond_edges(q.sampler, q.z):
                with suppress(UserError, ValueError):  # a distribution refuses such a z
                    found = self.adapter.joint(self.tensor(self.x), z, q.single, Asked(z[0]))
                    if found.log_p.isfinite().any():
                        return False
        return True

    def usual_prior(self) -> Any:
        return [usual_prior(one.q, self._like) for one in self._run(self.x)[0].sampler.latents]

    def knowing(self, traits: Traits) -> Self:
        with PaddingSeen() as padding:
            q, _ = self._run(self.x)
        other = self._with(self.adapter.traits, vmap=not padding.seen)
        hooked = any(gradient_hooks(self.originals[name]) for name in self._trained)
        other.adapter.traits = other._completed(traits)._replace(**self._of_q, hooked=hooked)
        more: dict[str, Any] = {"own_draws": q.sampler.own_draws, "kl_weight": self.adapter.scale}
        other.adapter.traits = other.adapter.traits._replace(**more)
        other.noise_units, other.units = q.sampler.used, max(other._units(), self.x.shape[1])
        return other

    def _completed(self, traits: Traits) -> Traits:
        """With the reason, if there is one, why log q has no gradient at a fixed z."""
        with self._replaying(self.x, self.sample(self.x), {}) as (q, _):
            reason = "q knows the density of its own last sample only" * q.sampler.replay_failed
        try:
            with self._running(self.x, score=True) as (q, _):
                if not q.score.isfinite().all() and q.log_q.isfinite().all():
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

        score = not self.adapter.traits.no_score
        with (
            torch.autograd.graph.saved_tensors_hooks(note, lambda value: value),
            self._running(x, self._leaves(), samples=samples, score=score),
        ):
            return sum(saved)

    def _units(self) -> int:
        return (self._saved(self.x) - self._saved(self.x[:-1])) // 2  # most are saved twice


def _slopes(total: Tensor, tensors: Tensors) -> Parameters:
    """The gradient for each of the tensors that `total` depends on."""
    if not (total.requires_grad and tensors):
        return {}
    found = torch.autograd.grad(total, [*tensors.values()], allow_unused=True, retain_graph=True)
    pairs = zip(tensors, found, strict=True)
    return {name: one.to_dense().cpu().numpy() for name, one in pairs if one is not None}
