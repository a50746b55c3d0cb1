"""Catching a model's linear, convolutional and embedding layers as it runs.

Such a layer's gradient follows from its input and from the slope at its output, for any weighting
of the rows. So one backward pass serves every replicate and estimator.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from snrbench.backends.torch.gradients.linear import over_samples, select

# From the rows' weights [r, E, T], the slope and the input [r, T, ...] and the kept indices, to a
# parameter's gradient [r, E, C].
Rule = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]


class Caught(NamedTuple):
    """One call of a layer."""

    inputs: Tensor
    output: GradientEdge  # unlike the tensor, it survives an activation that works in place
    lead: int  # how many axes hold the rows
    rules: dict[str, Rule]  # by parameter


def _linear_weight(a: Tensor, slope: Tensor, inputs: Tensor, index: Tensor | None) -> Tensor:
    if slope.dim() > 3:  # a row has several positions, as in a sequence
        a = a.repeat_interleave(slope.shape[2:-1].numel(), -1)
    return over_samples(a, slope.flatten(1, -2), inputs.flatten(1, -2), index)


def _bias(axis: int, a: Tensor, slope: Tensor, _: Tensor, index: Tensor | None) -> Tensor:
    others = [i for i in range(2, slope.dim()) if i != axis % slope.dim()]
    return select(a @ (slope.sum(others) if others else slope), index)


def _linear(weight: Tensor, bias: Tensor | None = None) -> tuple[Rule, Rule] | None:
    return (_linear_weight, partial(_bias, -1)) if weight.dim() == 2 else None


def _kernel(
    weight: Tensor, settings: list[Any], a: Tensor, slope: Tensor, inputs: Tensor, index: Any
) -> Tensor:
    backward, found = torch.ops.aten.convolution_backward, []
    for rows, own, given in zip(a, slope, inputs, strict=True):
        for weighted in rows.view(*rows.shape, *[1] * (own.dim() - 1)) * own:
            found.append(
                backward(weighted, given, weight, None, *settings, [False, True, False])[1]
            )
    return select(torch.stack(found).reshape(*a.shape[:2], -1), index)


def _convolution(
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = None,
) -> tuple[Rule, Rule] | None:
    def each(value: Any) -> list[int]:
        return [value] * (weight.dim() - 2) if isinstance(value, int) else list(value)

    if padding == "same":
        spans = [d * (k - 1) for d, k in zip(each(dilation), weight.shape[2:], strict=False)]
        if any(span % 2 for span in spans):
            return None  # one side gets more padding than the other
        padding = [span // 2 for span in spans]
    settings: list[Any] = [*map(each, (stride, 0 if padding == "valid" else padding, dilation))]
    settings += [output_padding is not None, each(output_padding or 0), groups]
    return partial(_kernel, weight.detach(), settings), partial(_bias, 2)


def _transposed(
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> tuple[Rule, Rule] | None:
    return _convolution(weight, bias, stride, padding, dilation, groups, output_padding)


def _embedding(
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> tuple[Rule] | None:
    count, width = weight.shape

    def rule(a: Tensor, slope: Tensor, ids: Tensor, index: Tensor | None) -> Tensor:
        index = torch.arange(count * width, device=a.device) if index is None else index
        ids = ids.reshape(*ids.shape[:2], -1, 1)
        chosen = ids == index // width
        chosen &= padding_idx is None or ids != padding_idx % count
        return a @ (select(slope.reshape(*ids.shape[:3], width), index % width) * chosen).sum(2)

    return None if max_norm is not None or scale_grad_by_freq else (rule,)


# Each takes a call's arguments but the input, and gives the rules of the weight and the bias.
_LAYERS: dict[Any, Callable[..., tuple[Rule, ...] | None]] = {
    functional.linear: _linear,
    functional.embedding: _embedding,
    **dict.fromkeys((torch.conv1d, torch.conv2d, torch.conv3d), _convolution),
    **dict.fromkeys(
        (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d), _transposed
    ),
}


class Catching(TorchFunctionMode):
    """Runs each known layer on detached parameters. So one that has a gradient was used elsewhere.

    `rows` lists the shapes with which a layer's input may start. Any other call is left alone.
    """

    def __init__(self, parameters: Mapping[str, Tensor], rows: list[tuple[int, ...]]):
        super().__init__()
        self._names, self._rows = {id(value): name for name, value in parameters.items()}, rows
        self.caught: list[Caught] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _LAYERS or len(args) < 2 or not torch.is_grad_enabled():
            return func(*args, **kwargs)
        inputs, *rest = args
        rules = _LAYERS[func](*rest, **kwargs) or ()
        pairs = zip(map(id, rest), rules, strict=False)
        own = {self._names[key]: rule for key, rule in pairs if key in self._names}
        axes = inputs.dim() - (func is not functional.embedding) * (rest[0].dim() - 1)
        lead = next((len(one) for one in self._rows if inputs.shape[:axes][: len(one)] == one), 0)
        if not (own and lead) or (rest[0].dim() > 2 and (lead, axes) != (1, 1)):
            return func(*args, **kwargs)
        output = func(inputs, *(v.detach() if id(v) in self._names else v for v in rest), **kwargs)
        # Working in place is refused on a leaf, and rewrites the graph of a view.
        if not output.requires_grad or output._is_view():
            output = (output if output.requires_grad else output.detach().requires_grad_()).clone()
        self.caught.append(Caught(inputs.detach(), get_gradient_edge(output), lead, own))
        return output
