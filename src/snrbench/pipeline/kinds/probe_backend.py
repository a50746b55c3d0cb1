"""Taking gradients and training steps on noise that the backends share, for the cross-check."""

from snrbench.core.estimators import PROBED, labelled, unbiased_estimator
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds.check_model import model_needs
from snrbench.pipeline.nominal import Work
from snrbench.pipeline.runs import Setup
from snrbench.pipeline.sizes import Sizes


class ProbeJob(Job):
    rule, pattern = "probe_backend", "results/{experiment}/jobs/probe/{backend}/{job}.nc"
    setup: Setup
    estimators: tuple[str, ...]
    trained: tuple[str, ...]  # those that also take training steps
    seed: int

    @property
    def needs(self) -> list[Job]:
        return model_needs(self.setup, self.seed)

    def is_heavy(self, grid: Grid) -> bool:
        return False

    def work(self, sizes: Sizes) -> Work:
        return Work(traces=len(self.trained) + len(self.estimators) / 2)

    def memory(self, sizes: Sizes) -> int:
        return 4 * self.disk(sizes)

    def disk(self, sizes: Sizes) -> int:
        return 8 * len(self.estimators) * (4 * sizes.coordinates + sizes.parameters)

    def run(self) -> Dataset:
        from snrbench.measurement.crosscheck.probe import probe

        loaded = self.setup.load()
        backend, estimators = loaded.backend, loaded.estimators(self.estimators, None)
        result = probe(backend, loaded.model, loaded.data, estimators, self.seed, self.trained)
        return self.made(result, self.seed, backend)


def probe_jobs(grid: Grid) -> list[ProbeJob]:
    # A user's estimator exists on one backend only, so it can't be cross-checked.
    used = {label for label in grid.experiment.estimators if not labelled(label).own}
    estimators, seed = (*PROBED, *sorted(used.difference(PROBED))), grid.config.seed
    plainest = unbiased_estimator(grid.experiment.model.record.discrete, K=1)
    trained = tuple(sorted({*used, plainest.label}))
    return [
        grid.placed(ProbeJob(setup=setup, estimators=estimators, trained=trained, seed=seed))
        for setup in (one.model_copy(update={"dtype": "float64"}) for one in grid.setups)
    ]
