"""Watching the SNR from inside a caller's training loop."""

import json
import math
import warnings
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from snrbench.backends import backend_beside, framework
from snrbench.backends.given import Given, batch_data, check_counts, given_weight
from snrbench.backends.live import TURN, check_choice, runnable, weighted
from snrbench.backends.own_model import borrowed, check_size, data_of
from snrbench.core.errors import UserError
from snrbench.core.models import Array
from snrbench.core.streams import stream_key
from snrbench.measurement.glance import MEANINGS, glance
from snrbench.measurement.problem import Cell, Problem
from snrbench.plugins.estimators import parse_estimator
from snrbench.report.evaluation_text import collapse
from snrbench.stats.intervals import FEWEST_REPLICATES
from snrbench.store.layout import describe
from snrbench.store.provenance import provenance
from snrbench.training.evaluation import COLLAPSED_KL, Evaluator

if TYPE_CHECKING:
    import altair as alt


class Monitor:
    """Measures the SNR of a model while it trains, without changing the run.

    Call `step(x)` once in each training step.

    Args:
        model: As for `measure`.
        estimator: The estimator to measure: a built-in name or a function of your own.
        M: The number of groups, which are averaged outside the log.
        K: The number of importance samples in a group.
        every: The number of steps between measurements. The first step is measured.
        replicates: How many gradients a measurement draws. Each costs about one training step.
        seed: Seeds the monitor's own noise.
    """

    def __init__(
        self,
        model: Any,
        estimator: Given = "dreg",
        M: int = 1,
        K: int = 8,
        *,
        every: int = 100,
        replicates: int = 100,
        seed: int = 0,
    ):
        framework(model)
        check_choice(estimator, M, K)
        check_counts(every=every)
        check_counts(FEWEST_REPLICATES, replicates=replicates)
        check_counts(0, seed=seed)
        if isinstance(estimator, str):
            parse_estimator(estimator)
        self._model, self._estimator, self._every, self._seed = model, estimator, every, int(seed)
        self._cell, self._calls = Cell(int(M), int(K), int(replicates)), 0
        self._rows: dict[int, dict[str, float]] = {}
        self._attributes: dict[str, Any] = {}
        self._kl: dict[int, Array] = {}
        self._warned = False

    def step(
        self, x: Any = None, step: int | None = None, kl_weight: Any = 1.0
    ) -> dict[str, float]:
        """Count one training step, and measure the gradient on `x` if a measurement is due.

        Args:
            x: The batch of this step.
            step: The step's number, counted from 0. Pass it in a resumed run. By default, the
                monitor counts its calls.
            kl_weight: That of this step's loss. The SNRs and the bound then have it too.

        Returns:
            Numbers for a logger: `snr_theta` and `snr_phi` with their intervals, the effective
                sample size `ess`, the `bound`, and the share of `zero_weights`. A model that gives
                its prior apart has `kl_total` and `collapsed_units` too. The dict is empty if no
                measurement is due.
        """
        step, self._calls = self._calls if step is None else int(step), self._calls + 1
        if step % self._every:
            return {}
        kl_weight = given_weight(kl_weight)
        try:
            self._rows[step] = self._measure(x, step, kl_weight)
        except UserError as error:
            if not self._rows:
                raise
            # The model ran before, so it has diverged, and the monitor must not end its run.
            warnings.warn(f"the monitor has no numbers at step {step:,}: {error}", stacklevel=2)
            self._rows[step] = dict.fromkeys(next(iter(self._rows.values())), math.nan)
        if (found := self._rows[step])["bound"] == -math.inf:
            warnings.warn(
                f"at step {step:,} the bound is −∞: the model gives no density to "
                f"{found['zero_weights']:.0%} of the samples, and to all those of some rows. The "
                "SNRs are those of the other rows",
                stacklevel=2,
            )
        return dict(found)

    def _measure(self, x: Any, step: int, kl_weight: float) -> dict[str, float]:
        backend = backend_beside(self._model, x)
        data, (M, K) = batch_data(backend.live_batch(x)), self._cell[:2]
        with TURN, borrowed(backend, self._model, data, check=not self._rows) as (_, own):
            check_size(own)
            estimator = runnable(backend, own, self._estimator, M, K, own.features)
            estimator = weighted(own, estimator, kl_weight * own.traits.kl_weight)
            data = data_of(own, data)
            problem = Problem.on(own, own.initial(data.train, 0), data, None, self._seed)
            found = glance(
                backend, problem, estimator, self._cell, stream_key(self._seed, "monitor", step)
            )
            kl = Evaluator(backend, own, self._seed).unit_kl(problem.parameters, problem.x)
        if kl.size:
            found |= {
                "kl_total": float(kl.sum()),
                "collapsed_units": float((kl < COLLAPSED_KL).sum()),
            }
            # q may start at the prior, so a collapse counts from the second measurement on.
            if self._kl and kl.max() < COLLAPSED_KL and not self._warned:
                warnings.warn(f"at step {step:,}: {collapse(kl)}", stacklevel=3)
                self._warned = True
            self._kl[step] = kl
        settings = {"estimator": estimator.label, "M": M, "K": K}
        config = json.dumps(
            settings | {"every": int(self._every), "replicates": self._cell.replicates}
        )
        self._attributes = self._attributes or provenance(config, self._seed, backend) | settings
        return found

    def history(self) -> xr.Dataset:
        """Every measurement so far, as a dataset along `step`, with each `unit`'s `kl`."""
        if not self._rows:
            raise UserError("the monitor has measured nothing yet. Call its step(x) first")
        steps, names = sorted(self._rows), next(iter(self._rows.values()))
        variables = {
            k: ("step", [self._rows[step].get(k, math.nan) for step in steps]) for k in names
        }
        found = xr.Dataset(variables, {"step": steps}, self._attributes)
        if self._kl:
            kl = pd.DataFrame(self._kl.values(), self._kl).reindex(steps).to_numpy()
            found["kl"], found.attrs["latents"] = (
                (("step", "unit"), kl),
                collapse(self._kl[max(self._kl)]),
            )
        return describe(found, MEANINGS)

    def chart(self) -> "alt.HConcatChart":
        """An Altair chart of the SNRs, the effective sample size and each unit's KL."""
        from snrbench.report.monitor_chart import monitor_chart

        return monitor_chart(self.history())
