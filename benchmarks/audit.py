"""How often the audit calls a right loss biased, and how often it finds a mistake.

    python -m benchmarks.audit [SEEDS]

The model and the losses are those of the tests. Each seed has its own model, batch and noise, and
an audit stops at 2000 gradients.
"""

import runpy
import sys
from pathlib import Path

import snrbench
from benchmarks.race import table

LOSSES = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "losses.py"))
RIGHT = ("iwae", "summed", "dreg")
WRONG = ("stl", "weights_attached", "batch_inside_the_log", "squared_weights_for_theta")


def row(names: tuple[str, ...], repeatable: bool, seeds: int) -> list[str]:
    """The seeds take the losses in turn."""
    biased = unresolved = 0
    for seed in range(seeds):
        loss = LOSSES[names[seed % len(names)]]
        loss = loss if repeatable else LOSSES["with_other_noise"](loss)
        verdict = snrbench.audit(*LOSSES["small"](seed), loss, replicates=2000, seed=seed).verdict
        biased += "biased" in verdict
        unresolved += "biased" not in verdict and "unresolved" in verdict.sel(part=["theta", "phi"])
    noise = "the loss's own" if repeatable else "other"
    kind = "right" if names == RIGHT else "wrong"
    return [kind, noise, *map(str, (seeds, biased, unresolved))]


if __name__ == "__main__":
    most = int(sys.argv[1]) if sys.argv[1:] else 60
    print(table(["losses", "noise", "audits", "biased", "unresolved"], []))
    for names, seeds in ((RIGHT, most), (WRONG, most // 3)):
        for repeatable in (True, False):
            print(f"| {' | '.join(row(names, repeatable, seeds))} |", flush=True)
