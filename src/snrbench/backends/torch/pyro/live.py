"""An estimator as the loss of a Pyro program, on the parameters in Pyro's store."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

import pyro
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from snrbench.backends.given import Given, batch_data
from snrbench.backends.live import Known
from snrbench.backends.own_model import borrowed
from snrbench.backends.torch.backend import TorchBackend
from snrbench.backends.torch.callers import tensor_like
from snrbench.backends.torch.latents import generators_kept, validating
from snrbench.backends.torch.objective import in_turn, mean_bound
from snrbench.backends.torch.pyro.densities import Program, PyroDensities
from snrbench.backends.torch.pyro.survey import Arguments, Survey, arguments_of, subsampling
from snrbench.backends.torch.pyro.wrapped import Called, WrappedPyro, whole_program
from snrbench.core.errors import UserError
from snrbench.plugins.pyro import PyroPair

_NO_DATA = batch_data(None)
_MOST_FORMS = 256


class _Form(NamedTuple):
    """The program for arguments of one shape."""

    program: Program
    points: float  # how many rows the batch stands for


class LiveProgram:
    def __init__(self, pair: PyroPair):
        self.pair, self._modules = pair, list[nn.Module]()
        self._modes: dict[Hashable, Known] = {}
        self._forms: dict[Hashable, _Form] = {}

    def bound(self, batch: Any, estimator: Given, M: int, K: int) -> tuple[Tensor, float]:
        """The estimator's bound as a mean over the rows, and how many rows the whole plate has."""
        arguments = batch if isinstance(batch, Arguments) else arguments_of(self.pair, batch)
        like = tensor_like(self.pair, arguments)
        known = self._known(arguments, like)
        chosen, facts = known.estimator(estimator, M, K), known.facts
        program, points = self._form(arguments, like)
        if (program.rows is None) != (known.more.rows is None):
            raise UserError(
                "the Pyro model has other plates for these arguments than it had before"
            )
        program = replace(program, broadcasts=known.more.broadcasts, arguments=arguments)
        size, count = (program.rows.size, program.rows.full_size) if program.rows else (1, 1)
        order = torch.randperm if size < count else torch.arange
        rows = order(count, device=like.device)[:size, None]
        shown = rows
        if chosen.learns:
            shown = _matrix(arguments, count, like)[rows[:, 0]]
            chosen = known.learning(chosen, M, K, shown.shape[1])
        dtype = torch.promote_types(like.dtype, torch.float32)
        eps = torch.randn(size, M, K, facts.noise_units, dtype=dtype, device=like.device)
        densities = PyroDensities(program, facts.traits, {}, partial(in_turn, self._modules))
        with validating(False), pyro.validation_enabled(False):
            found = mean_bound(
                facts,
                densities,
                rows,
                eps,
                chosen,
                lambda: self._surveyed(arguments, like).tensors,
                lambda: shown,
            )
        return found, points

    def _mode(self, like: Tensor) -> Hashable:
        return like.device, like.dtype, *(one.training for one in self._modules)

    def _known(self, arguments: Arguments, like: Tensor) -> Known:
        if self._mode(like) not in self._modes:
            backend = TorchBackend.beside(self.pair, arguments)
            called = Called(self.pair.model, self.pair.guide, arguments)
            # SVI would take the check's copies for parameters to train.
            with (
                pyro.poutine.block(),
                borrowed(backend, called, _NO_DATA, not self._modes) as found,
            ):
                wrapped = cast(WrappedPyro, found[0])
                self._modules = list(wrapped.modules.values())
                program = replace(
                    wrapped.program, broadcasts=wrapped.broadcasts[False], arguments=None
                )
                self._modes[self._mode(like)] = Known(backend, found[1], program)
        return self._modes[self._mode(like)]

    def _surveyed(self, arguments: Arguments, like: Tensor) -> Survey:
        with pyro.poutine.block(), generators_kept(like):
            (survey := Survey()).run(self.pair, arguments)
        return survey

    def _form(self, arguments: Arguments, like: Tensor) -> _Form:
        """A short last batch has another plate. It is found by one more run, with no check."""
        key = tuple(map(_form_of, tree_leaves(arguments)))
        if key not in self._forms:
            if len(self._forms) == _MOST_FORMS:
                del self._forms[next(iter(self._forms))]
            survey = self._surveyed(arguments, like)
            program = whole_program(self.pair, _NO_DATA, survey, like.new_zeros(1, 1), arguments)
            points = program.rows.size * subsampling(survey.sites[-1]) if program.rows else 1
            self._forms[key] = _Form(replace(program, parameters=None, arguments=None), points)
        return self._forms[key]


def _matrix(arguments: Arguments, count: int, like: Tensor) -> Tensor:
    """The arguments that have a row for each of the plate's, side by side. Zeros if none has."""
    tensors = (one for one in tree_leaves(arguments) if isinstance(one, Tensor))
    fields = [one.reshape(count, -1).to(like) for one in tensors if one.shape[:1] == (count,)]
    return torch.cat(fields or [like.new_zeros(count, 1)], 1)


def _form_of(value: Any) -> Hashable:
    """What of an argument may decide a plate's size."""
    if isinstance(value, int | str | range):
        return value
    return tuple(value.shape) if hasattr(value, "shape") else type(value).__name__


# `from_pyro` may be called anew in each step, so a program is known by its two functions.
remembered = lru_cache(8)(LiveProgram)
