"""Finding the log p(x) of a user's model as it is given, in an experiment that trains nothing."""

from typing import Self

from snrbench.pipeline.config.own_model import OwnModel
from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds.check_model import model_needs
from snrbench.pipeline.kinds.prepare_data import read_data
from snrbench.pipeline.nominal import Work
from snrbench.pipeline.runs import Setup
from snrbench.pipeline.sizes import Sizes


class EvaluateWeightsJob(Job):
    rule, pattern = "evaluate_weights", "results/{experiment}/evaluation.nc"
    setup: Setup
    K: int | None = None
    tolerance: float | None = None
    points: int | None = None
    seed: int

    @classmethod
    def of_experiment(cls, config: Config, name: str) -> Self | None:
        grid = Grid(config.only(name))
        if (asked := grid.experiment.evaluate) is None or grid.experiment.train:
            return None
        settings = asked.model_dump(include={"K", "tolerance", "points"})
        return cls(setup=grid.fastest, seed=config.seed, **settings)

    @property
    def needs(self) -> list[Job]:
        return model_needs(self.setup, self.seed)

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.setup.data.experiment}

    def work(self, sizes: Sizes) -> Work:
        """With no K, it may go on to the limit on the effort."""
        points = min(self.points or sizes.test, sizes.test)
        return Work(traces=2, scored=points * (self.K or 5500) + (0 if self.K else 5e7))

    def run(self) -> Dataset:
        from snrbench.backends import load_backend
        from snrbench.backends.own_model import as_model, data_of
        from snrbench.measurement.evaluation import Settings, evaluation_dataset, score
        from snrbench.pipeline.running.models import construct_own

        setup, data = self.setup, read_data(self.setup.data.output)
        assert isinstance(setup.model, OwnModel)
        backend = load_backend(setup.backend, setup.device, setup.dtype)
        own = as_model(inspector := construct_own(backend, setup.model, data, self.seed))
        settings = Settings(self.K, self.tolerance or Settings().tolerance, seed=self.seed)
        scored = score(backend, inspector, own, data_of(own, data).test[: self.points], settings)
        return self.made(evaluation_dataset([scored], settings), self.seed, backend)
