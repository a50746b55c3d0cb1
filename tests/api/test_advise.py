"""`snrbench.advise`, on a training function of the caller's."""

import functools

import losses
import pytest
import torch

import snrbench
from snrbench import UserError

X = (torch.rand(60, 6, generator=torch.Generator().manual_seed(0)) < 0.2).float()
QUICK = {"samples": 4, "epochs": 4, "learning_rates": [0.01, 0.03], "score_samples": 64, "seeds": 2}


def training(calls, hook=lambda *_: None):
    def train(loss, learning_rate, epochs, seed):
        calls.append((getattr(loss, "keywords", {}).get("estimator"), learning_rate, epochs, seed))
        hook(*calls[-1])
        torch.manual_seed(seed)
        optimiser = torch.optim.SGD((model := losses.Vae()).parameters(), learning_rate)
        for _ in range(epochs):
            optimiser.zero_grad()
            loss(model, X[:30]).backward()
            optimiser.step()
        return model

    return train


def advised(train, **options):
    return snrbench.advise(train, X[30:], **QUICK | {"estimators": ["dreg"]} | options)


@pytest.mark.slow
def test_its_code_runs_and_gives_the_score_that_it_reports():
    found = advised(train := training([]), test=X[:9], score_samples=5000)
    assert found.recommended.dims == ("budget", "choice") and str(found).startswith("Within 4")
    names = {"train": train, "functools": functools, "snrbench": snrbench}
    code, scores = str(found).splitlines()[-1].strip(), []
    for seed in (0, 1):
        exec(code.replace(", 0)", f", {seed})"), names)
        scores.append(snrbench.evaluate(names["model"], X[:9]).log_p.item())
    reported = found.log_likelihood.values[found.recommended.values].item()
    assert reported == pytest.approx(sum(scores) / 2, abs=0.05)


def test_a_run_that_raises_loses_and_a_folder_trains_nothing_twice(tmp_path):
    def hook(estimator, *_):
        if estimator == "dreg":
            raise ValueError("no luck")

    found = advised(training(calls := [], hook), samples=1, folder=tmp_path)
    assert found.outcome.values.tolist() == [["recommended", "diverged"]]
    assert "ValueError: no luck" in str(found) and len(set(calls)) == len(calls)
    assert (found.attrs["validation_points"], found.attrs["evaluation_points"]) == (20, 10)
    again = advised(training(calls := [], hook), samples=1, folder=tmp_path)
    assert again.equals(found.assign(seconds=again.seconds))
    assert [estimator for estimator, *_ in calls] == [None, "dreg"]


def test_an_interrupt_gives_what_is_known():
    def hook(estimator, *_):
        if estimator == "dreg":
            raise KeyboardInterrupt

    found = advised(training([], hook), samples=1)
    assert found.outcome.values.tolist() == [["recommended", "unfinished"]]
    assert "was interrupted" in str(found)


@pytest.mark.parametrize(
    ("train", "options", "said"),
    [
        (lambda *_: losses.Vae(), {}, "never called the loss"),
        (lambda loss, *_: loss(losses.Vae(), X) and None, {}, "must return the model"),
        (
            lambda loss, *_: loss(losses.Vae(), X) / "2",
            {"samples": 1},
            "every run failed.*TypeError",
        ),
        (training([]), {"estimators": ["dregg"]}, "dreg"),
        (training([]), {"learning_rates": [-1]}, "learning_rate"),
    ],
)
def test_a_mistake_is_named(train, options, said):
    with pytest.raises(UserError, match=said):
        advised(train, **options)
