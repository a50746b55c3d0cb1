"""Does the advice hold? python -m benchmarks.advice [problems] [--mnist FOLDER]

For each problem it runs the default trial at 16 samples a point. It then trains the whole field,
every choice at every rate, with fresh seeds, and prints the tables of docs/advice.md.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn import datasets

from benchmarks.race import duration, table
from snrbench.compare.race import racing
from snrbench.compare.trial.decisions import DECIDING
from snrbench.compare.trial.state import Stage
from snrbench.data.sources import Source
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.advance_trial import final_stages
from snrbench.pipeline.kinds.train_trial_run import TrialRunJob
from snrbench.pipeline.running.run import run_job
from snrbench.store.files import read_dataset

FRESH_SEEDS = 100, 101, 102
TOLERANCE = 0.05  # nats
_CONV = str(Path(__file__).parents[1] / "examples" / "conv_vae.py:ConvVae")
_REAL = {"name": "vae", "latent": 4, "hidden": [32], "likelihood": "gaussian"}
_LIGHT = {"epochs": 16, "score_samples": 200}
# The model, the data, and the trial's keys that are not the default.
PROBLEMS = {
    "cancer": (_REAL, {"path": "cancer.npy", "test": 120}, {}),
    "digits": ({"name": "vae", "latent": 8, "hidden": [64]}, "digits", {}),
    "mnist": ({"name": "vae", "latent": 16, "hidden": [64]}, "subset.npz", _LIGHT),
    "conv": (
        {"name": _CONV, "latent": 4, "channels": 4},
        {"path": "subset.npz", "binarize": True},
        _LIGHT,
    ),
    "belief": ({"name": "sbn", "layers": [16]}, "digits", {"epochs": 24, "batch_size": 50}),
}


def write_data(name: str, mnist: str | None) -> None:
    if name == "mnist":
        train, test, *_ = Source("mnist", path=mnist).read()
        np.savez("subset.npz", train=train[:800], test=test[:200])
    elif name == "conv":
        train, test, *_ = Source("digits").read()
        np.savez("subset.npz", train=train[:400], test=test[:200])
    elif name == "cancer":
        x = datasets.load_breast_cancer().data
        np.save("cancer.npy", (x - x.mean(0)) / x.std(0))


def make(job: Job) -> int:
    """Run the job and what it needs, in this process. Gives the number of jobs that ran."""
    if job.output.exists():
        return 0
    count = make(job.awaits) if job.awaits else 0
    count += sum(map(make, job.needs))
    run_job(job.rule, job.to_json())
    return count + 1


def run_problem(name: str, mnist: str | None) -> tuple[list[str], list[str]]:
    """The problem's row of regrets, and its row of costs."""
    model, data, keys = PROBLEMS[name]
    with TemporaryDirectory() as folder, chdir(folder):
        write_data(name, mnist)
        experiment = {"model": model, "data": data, "advice": {"samples": 16, "trial": keys}}
        study = load_study(
            {"backends": "torch", "device": "cpu", "experiments": {name: experiment}}
        )
        (final,) = final_stages(Grid(study.config))
        first = final.model_copy(update={"stage": Stage.FORM})
        import torch  # noqa: F401, so that neither side's time has the import

        start = time.process_time()
        trial_jobs = make(final)
        middle, choices = time.process_time(), final.stored_state()

        # The last stage's runs, had every choice got there with all its rates.
        fresh = final.model_copy(update={"trial": replace(final.trial, seeds=FRESH_SEEDS)})
        runs: list[TrialRunJob] = fresh.runs(racing(first.stored_state()))
        field_jobs, field_seconds = sum(map(make, runs)), time.process_time() - middle
        scores: dict[tuple[str, float], list[list[float]]] = {}
        for run in runs:
            found, recipe = read_dataset(run.output), run.training.recipe
            both = [float(found[key]) for key in ("validation_log_likelihood", "log_likelihood")]
            scores.setdefault(
                (f"{recipe.estimator}-M{recipe.M}-K{recipe.K}", recipe.learning_rate), []
            ).append(both)
        # A longer run goes on from a shorter one, so each counts once, at its most epochs.
        stages = (final.model_copy(update={"stage": stage}) for stage in DECIDING)
        tried = (run for one in stages for run in one.runs(one.awaits.stored_state()))
        trial_epochs = sum({run.training.recipe: run.epochs[-1] for run in tried}.values())
        early = final.model_copy(update={"stage": Stage.EARLY}).stored_state()

    means = {key: np.nan_to_num(np.mean(values, 0), nan=-np.inf) for key, values in scores.items()}

    def tuned(choice: str) -> tuple[str, float]:
        return max((key for key in scores if key[0] == choice), key=lambda key: means[key][0])

    best = max((tuned(choice) for choice, _ in scores), key=lambda key: means[key][1])

    def regret(key: tuple[str, float]) -> tuple[float, float]:
        gaps = np.subtract(scores[best], scores[key])[:, 1]
        return gaps.mean(), gaps.std(ddof=1) / len(gaps) ** 0.5

    def shown(key: tuple[str, float]) -> str:
        return "{:.3f} ± {:.3f} ({}, {:g})".format(*regret(key), *key)

    (winner,) = (one for one in choices if one.outcome == "recommended")
    followed = winner.name, winner.rates[0]
    leader = max(racing(early), key=lambda one: one.values["validation_log_likelihood"])
    gap, error = regret(followed)
    regrets = [
        name,
        "{}, {:g}".format(*best),
        shown(followed),
        "yes" if gap <= max(TOLERANCE, 2 * error) else "**no**",
    ]
    regrets += [
        shown(tuned(choices[0].name)),
        shown((leader.name, leader.rates[-1])),
    ]
    dropped = [one for one in choices if one.outcome in ("dominated", "behind early")]
    nearest = min((regret(tuned(one.name))[0] for one in dropped), default=np.nan)
    share = (middle - start) / field_seconds
    costs = [
        name,
        f"{len(dropped)} of {len(choices)}",
        f"{nearest:.3f}",
        f"{trial_epochs / (len(runs) * final.trial.epochs):.2f}",
        duration(middle - start),
        duration(field_seconds),
        f"{share:.2f}",
        f"{trial_jobs} and {field_jobs}",
    ]
    print(*regrets, *costs[1:], sep=" | ", flush=True)
    return regrets, costs


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.advice", description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"any of {', '.join(PROBLEMS)}. Default: all")
    parser.add_argument(
        "--mnist", type=os.path.abspath, help="a folder with MNIST. Default: download it"
    )
    given = parser.parse_args()
    if unknown := set(given.problems).difference(PROBLEMS):
        parser.error(f"there is no problem {min(unknown)!r}. Choose from {', '.join(PROBLEMS)}")
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        rows = list(pool.map(partial(run_problem, mnist=given.mnist), given.problems or PROBLEMS))
    regrets, costs = zip(*rows, strict=True)
    header = [
        "problem",
        "the best",
        "recommendation",
        "met",
        "always the baseline",
        "early leader",
    ]
    print("", table(header, regrets), sep="\n")
    header = [
        "problem",
        "dropped before a full run",
        "least regret of those",
        "share of the epochs",
        "trial",
        "whole field",
        "share of the time",
        "jobs",
    ]
    print("", table(header, costs), sep="\n")


if __name__ == "__main__":
    main()
