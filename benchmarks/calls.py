"""The whole `snrbench.measure` call on a user's model, against a plain loop for each estimator."""

import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal

import snrbench
from benchmarks.autograd import OBJECTIVES
from benchmarks.loss import Vae
from benchmarks.race import Work, duration, gigabytes, race, ratio, table
from benchmarks.snr import FIVE
from snrbench.backends import load_backend
from snrbench.backends.noise import Noise
from snrbench.core.streams import stream, stream_key

K, POINTS, REPLICATES = 8, 20, 300


def conv_vae() -> nn.Module:
    return runpy.run_path(str(Path(__file__).parents[1] / "examples/conv_vae.py"))["ConvVae"](64)


CASES = {
    "784-400-50, `iwae`": (Vae, 784, FIVE[:1]),
    "784-400-50, five estimators": (Vae, 784, FIVE),
    "784-400-50 with softplus, `iwae`": (partial(Vae, nn.Softplus), 784, FIVE[:1]),
    "784-400-50 with softplus, five estimators": (partial(Vae, nn.Softplus), 784, FIVE),
    "`examples/conv_vae.py`, five estimators": (conv_vae, 64, FIVE),
}


def _problem(device: str, make: Callable[[], nn.Module], features: int) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    torch.distributions.Distribution.set_default_validate_args(False)  # as snrbench has it
    return make().to(device), (torch.rand(POINTS, features) < 0.13).float().to(device)


def _objective(model: nn.Module, x: Tensor, label: str, eps: Tensor) -> Tensor:
    q = model.q(x)
    z = q.loc[:, None] + q.scale[:, None] * eps
    held = (one.detach() if label in ("dreg", "stl") else one for one in (q.loc, q.scale))
    log_p = model.log_joint(x.repeat_interleave(K, 0), z.flatten(0, 1)).view(-1, K)
    log_w = log_p - Normal(*(one[:, None] for one in held)).log_prob(z).sum(-1)
    if label == "dreg":  # v for θ, and v² for φ
        z.register_hook(lambda slope: slope * log_w.detach().softmax(-1)[..., None])
    return OBJECTIVES["stl" if label == "dreg" else label](log_w, log_w).mean()


def loop(
    device: str, make: Callable[[], nn.Module], features: int, labels: tuple[str, ...]
) -> Work:
    """It calls `backward`, and keeps two running sums. Its result is on the call's own noise."""
    model, x = _problem(device, make, features)
    own, shape = dict(model.named_parameters()), (POINTS, K, model.q(x).loc.shape[1])

    def sums(label: str, draw: Callable[[int], Tensor], count: int) -> list[list[Tensor]]:
        found = [[torch.zeros_like(one) for one in own.values()] for _ in range(2)]
        for i in range(count):
            model.zero_grad()
            _objective(model, x, label, draw(i)).backward()
            for first, second, one in zip(*found, own.values(), strict=True):
                first.add_(one.grad)
                second.addcmul_(one.grad, one.grad)
        return found

    def run() -> None:
        for label in labels:
            sums(label, lambda _: torch.randn(shape, device=device), REPLICATES)[0][0].cpu()

    noise = Noise(load_backend("torch", device, "float32"), stream_key(0, "snr noise", 1, K))
    eps, means = noise.read(0, (4, *shape)), []
    for label in labels:
        parts = []
        for name, total in zip(own, sums(label, eps.__getitem__, 4)[0], strict=True):
            size = total.numel()
            kept = np.sort(stream(0, "coordinates", name).choice(size, min(size, 1024), False))
            parts.append(total.flatten().cpu().numpy()[kept] / 4)
        means.append(np.concatenate(parts))
    return Work(run, 1, np.array(means))


def call(
    device: str, make: Callable[[], nn.Module], features: int, labels: tuple[str, ...]
) -> Work:
    model, x = _problem(device, make, features)
    measure = partial(snrbench.measure, model, x, labels, K=K, reference_K=None, device=device)
    means = measure(replicates=4).grad_mean.values.reshape(len(labels), -1)
    return Work(partial(measure, replicates=REPLICATES), 1, means)


def tables(device: str) -> list[str]:
    rows = []
    for title, case in CASES.items():
        ways = {way.__name__: partial(way, device, *case) for way in (loop, call)}
        slow, fast = race(ways, rounds=3, warm=False).values()
        times = [duration(one.seconds) for one in (slow, fast)]
        rows.append([title, *times, ratio(slow, fast), gigabytes(fast)])
    return [table(["300 replicates", "the loops", "the call", "gain", "its peak memory"], rows)]
