"""Does the advice hold? python -m benchmarks.advice [problems] [command] [--mnist FOLDER]

On each problem it calls `snrbench.advise` with a plain training loop. It then trains every choice
at every rate with a fresh seed, and the leaders with more. `command` times `snrbench advise`.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn import datasets
from torch import Tensor

import snrbench
from benchmarks.race import duration, seconds, table
from examples.conv_vae import ConvVae
from snrbench.backends.torch.models.built_in import Categorical, Sbn, Vae
from snrbench.compare.trial.state import RATES
from snrbench.data.sources import Source

LEADERS, FRESH_SEEDS = 6, (101, 102, 103)  # how many train again, and with which seeds
TOLERANCE = 0.05  # nats


class Problem(NamedTuple):
    model: Callable[[], torch.nn.Module]
    data: str
    sizes: tuple[int, int, int]  # of the training, validation and test points
    epochs: int
    batch: int = 20
    cosine: bool = False  # AdamW, with clipping and a cosine schedule


_REAL = partial(Vae, likelihood="gaussian")
# The trial's rules were tuned on the first five. The others were fixed before they were run.
PROBLEMS = {
    "cancer": Problem(partial(_REAL, 30, 4, [32]), "cancer", (381, 68, 120), 40),
    "digits": Problem(partial(Vae, 64, 8, [64]), "digits", (1275, 225, 297), 40, 50),
    "mnist": Problem(partial(Vae, 784, 16, [64]), "mnist", (680, 120, 200), 16),
    "conv": Problem(partial(ConvVae, 64, 4, 4), "digits", (340, 60, 200), 16),
    "belief": Problem(partial(Sbn, 64, [16]), "digits", (1275, 225, 297), 24, 50),
    "diabetes": Problem(partial(_REAL, 10, 3, [24]), "diabetes", (260, 90, 92), 30, 32, True),
    "two layers": Problem(
        partial(Vae, 64, 6, [32], 3, [12]), "digits", (800, 300, 300), 20, 50, True
    ),
    "categorical": Problem(partial(Categorical, 64, 4, 6, [32]), "digits", (800, 300, 300), 20, 50),
}


def splits(problem: Problem, mnist: str | None) -> list[Tensor]:
    random = np.random.default_rng(0)
    if problem.data in ("digits", "mnist"):
        grey = np.concatenate(
            Source(problem.data, path=mnist if problem.data == "mnist" else None).read()[:2]
        )[:2000]
        x = random.random(grey.shape) < grey
    else:
        x = (
            datasets.load_diabetes if problem.data == "diabetes" else datasets.load_breast_cancer
        )().data
        x = (x - x.mean(0)) / x.std(0)
    points = torch.tensor(random.permutation(x)[: sum(problem.sizes)], dtype=torch.float32)
    return [*points.split([*problem.sizes])]


def train(problem: Problem, x: Tensor, loss: Any, rate: float, epochs: int, seed: int) -> Any:
    torch.manual_seed(seed)
    parameters = [*(model := problem.model()).parameters()]
    optimiser = torch.optim.AdamW(parameters, rate, weight_decay=0.01 * problem.cosine, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(problem.batch):
            optimiser.zero_grad()
            loss(model, x[rows]).backward()
            if problem.cosine:
                torch.nn.utils.clip_grad_norm_(parameters, 5)
            optimiser.step()
        if problem.cosine:
            schedule.step()
    return model


def run_problem(name: str, mnist: str | None) -> list[str]:
    x, validation, test = splits(problem := PROBLEMS[name], mnist)
    start, fit = time.process_time(), partial(train, problem, x)
    advice = snrbench.advise(fit, validation, 16, problem.epochs, test=test).isel(budget=0)
    middle, rows = time.process_time(), advice.to_dataframe()
    choices = [*rows[["estimator", "M", "K"]].itertuples(index=False, name=None)]
    followed = (
        choices[rows["recommended"].argmax()],
        rows["learning_rate"][rows["recommended"]].item(),
    )

    def score(run: Any, seed: int, points: Tensor) -> float:
        (label, M, K), rate = run
        try:
            model = fit(
                partial(snrbench.loss, estimator=label, M=M, K=K), rate, problem.epochs, seed
            )
            return float(snrbench.evaluate(model, points, 1000).log_p)
        except ValueError:  # it diverged
            return -np.inf

    field = {run: score(run, 100, validation) for run in product(choices, RATES)}
    share = (middle - start) / (time.process_time() - middle)
    baseline = max(product(choices[:1], RATES), key=field.__getitem__)
    leaders = {*sorted(field, key=field.__getitem__)[-LEADERS:], followed, baseline}
    scores = {run: np.array([score(run, seed, test) for seed in FRESH_SEEDS]) for run in leaders}
    best = max(scores, key=lambda run: scores[run].mean())

    def regret(run: Any) -> tuple[float, float]:
        gaps = scores[best] - scores[run]
        return gaps.mean(), gaps.std(ddof=1) / len(gaps) ** 0.5

    gap, error = regret(followed)
    return [
        name,
        *("`{}`, K = {}, {:g}".format(*run[0][::2], run[1]) for run in (best, followed)),
        *("{:.3f} ± {:.3f}".format(*regret(run)) for run in (followed, baseline)),
        "yes" if gap <= max(TOLERANCE, 2 * error) else "no",
        duration(middle - start),
        f"{share:.2f}",
    ]


def command() -> str:
    """Both train the convolutional example on the digits, in batches of 20."""
    problem = Problem(partial(ConvVae, 64), "digits", (1275, 225, 297), 10)
    x, validation, test = splits(problem, None)
    call = seconds(
        partial(snrbench.advise, partial(train, problem, x), validation, 16, 10, test=test)
    )
    with TemporaryDirectory() as folder:
        words = "advise examples/conv_vae.py:ConvVae --data digits --samples 16 --epochs 10"
        whole = [sys.executable, "-m", "snrbench", *words.split(), "--directory", folder]
        taken = seconds(partial(subprocess.run, whole, check=True))
    return f"The call takes {duration(call)} on one core, and the command {duration(taken)} on all"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.advice", description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PROBLEMS, "command"])
    parser.add_argument("--mnist", help="a folder with MNIST. Default: download it")
    given = parser.parse_args()
    if unknown := set(given.parts) - {*PROBLEMS, "command"}:
        parser.error(f"there is no problem {min(unknown)!r}. Choose from {', '.join(PROBLEMS)}")
    torch.set_num_threads(1)
    header = ["problem", "the best", "advised", "regret", "baseline's", "met", "time", "share"]
    print(table(header, []))
    for name in given.parts:
        row = (
            command() if name == "command" else f"| {' | '.join(run_problem(name, given.mnist))} |"
        )
        print(row, flush=True)


if __name__ == "__main__":
    main()
