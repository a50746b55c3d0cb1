"""Measuring the SNR with plain autograd, as a careful user would.

Only the coordinates that snrbench keeps are summed.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.func import functional_call, vjp, vmap

from benchmarks.modules import module_for
from benchmarks.problems import shared_noise
from benchmarks.race import Work
from snrbench.backends.protocol import Backend
from snrbench.measurement.problem import Problem

# From log w [n, K], and the same with q held, to a value for each point.
OBJECTIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "iwae": lambda total, path: total.logsumexp(-1),
    "ciwae": lambda total, path: (total.mean(-1) + total.logsumexp(-1)) / 2,
    "dreg": lambda total, path: (path.detach().softmax(-1).square() * path).sum(-1),
    "vae": lambda total, path: total.mean(-1),
    "stl": lambda total, path: path.logsumexp(-1),
}


class Baseline:
    """`labels` starts with iwae, whose gradient for θ is also that of dreg."""

    def __init__(self, backend: Backend, problem: Problem, labels: Sequence[str], K: int):
        self.x, self.labels = backend.tensor(problem.x), labels
        self.module = module_for(problem, self.x.device)
        self.parameters = dict(self.module.named_parameters())
        self.phi = {k: v for k, v in self.parameters.items() if problem.model.role(k) == "phi"}
        self.kept = {k: torch.tensor(v, device=self.x.device) for k, v in problem.kept.items()}
        self.checked = shared_noise(backend, problem, 2, K)

    def _flat(self, found: list[dict[str, Tensor]]) -> Tensor:
        rows = [[one[k].flatten()[index] for k, index in self.kept.items()] for one in found]
        return torch.stack([torch.cat(row) for row in rows])

    def passes(self, eps: Tensor) -> Tensor:
        """The gradients [1, E, C] of one replicate, with both passes made for each estimator."""
        found: list[dict[str, Tensor]] = []
        for label in self.labels:
            log_w = self.module(self.x, eps[0], held=label in ("dreg", "stl"))
            found.append(self._backward(label, log_w, log_w, found))
        return self._flat(found)[None]

    def _backward(
        self, label: str, total: Tensor, path: Tensor, found: list[dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        own = self.phi if label == "dreg" else self.parameters
        target = OBJECTIVES[label](total, path).mean()
        slopes = torch.autograd.grad(target, list(own.values()), retain_graph=True)
        return (found[0] if found else {}) | dict(zip(own, slopes, strict=True))

    def backward_passes(self, eps: Tensor) -> Tensor:
        """The same, with one forward pass that the estimators share."""
        log_w, found = self.module(self.x, eps[0]), []
        for label in self.labels:
            found.append(self._backward(label, *log_w, found))
        return self._flat(found)[None]

    def vmapped(self, eps: Tensor) -> Tensor:
        """The gradients [r, E, C], from eps [r, n, K, L]."""
        parameters = {name: value.detach() for name, value in self.parameters.items()}

        def one(eps: Tensor) -> Tensor:
            log_w, pull = vjp(lambda p: functional_call(self.module, p, (self.x, eps)), parameters)
            found: list[dict[str, Tensor]] = []
            for label in self.labels:
                value, to_weights = vjp(OBJECTIVES[label], *log_w)
                (slopes,) = pull(to_weights(torch.full_like(value, 1 / len(value))))
                found.append(
                    found[0] | {k: slopes[k] for k in self.phi} if label == "dreg" else slopes
                )
            return self._flat(found)

        return vmap(one)(eps)

    def work(self, gradients: Callable[[Tensor], Tensor], R: int, at_once: int) -> Work:
        def run() -> None:
            first = second = torch.zeros((), dtype=torch.float64)
            for _ in range(R // at_once):
                eps = torch.randn(at_once, *self.checked.shape[1:], device=self.x.device)
                values = gradients(eps).double()
                first, second = first + values.sum(0), second + values.square().sum(0)
            second.cpu()

        result = torch.cat([gradients(eps[None]) for eps in self.checked])
        return Work(run, R // at_once * at_once, result.cpu().numpy())
