"""What each other path gains over its backend's general path."""

from dataclasses import replace
from functools import partial

from benchmarks.problems import PAPER, burda, gaussian, measuring
from benchmarks.race import Work, duration, race, ratio, table
from snrbench.backends import load_backend
from snrbench.backends.own_model import as_model, built_in, inspect_model
from snrbench.data import Data

# The problem, K, and the replicates in a round.
CASES = {
    "Gaussian, 8 points, K = 100": (partial(gaussian, 8), 100, 200),
    "Burda's VAE, K = 8": (burda, 8, 10),
}


def contender(name: str, device: str, case: str, path: str) -> Work:
    fast = path == "fast"
    backend, (problem, K, R) = load_backend(name, device, "float32"), CASES[case]
    if not fast and name == "torch":
        from snrbench.backends.torch.gradients.paths import FAST_PATHS

        FAST_PATHS.clear()
        if path == "general":
            from snrbench.backends.torch.gradients.layer_path import LayerPath

            LayerPath._agreeing = lambda *_: set()
    elif not fast:  # it takes the built-in class for a user's own
        from snrbench.backends.tfp.models.built_in import MODELS

        made = problem()
        module, data = built_in(MODELS, made.model), Data(made.x, made.x, binarize=False)
        own = as_model(inspect_model(backend, module, data), lambda _: made.parameters)
        return measuring(backend, replace(made, model=own), PAPER, K, R)
    return measuring(backend, problem(), PAPER, K, R)


def tables(device: str) -> list[str]:
    rows = []
    for name in ("torch", "tfp"):
        for case in CASES:
            paths = ("general", "layer", "fast") if name == "torch" else ("general", "fast")
            found = race({one: partial(contender, name, device, case, one) for one in paths}, 5)
            gains = [
                ratio(found["general"], found[k]) if k in found else "" for k in ("layer", "fast")
            ]
            rows.append([case, name, duration(found["general"].seconds), *gains])
    header = ["a replicate", "backend", "general path", "gain: layer path", "gain: fast path"]
    return [table(header, rows)]
