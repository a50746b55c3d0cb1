"""The jobs that check the user's own code, before any job computes with it."""

from collections.abc import Iterable, Mapping

from snrbench.config.own import Code
from snrbench.plan.job import Job
from snrbench.plan.setup import Setup, SetupJob
from snrbench.plugins.estimators import own_name


class CheckModelJob(SetupJob):
    """Checks a user's model, and stores the parameters that its constructor draws."""

    rule, pattern = "check_model", "results/{experiment}/jobs/model/{backend}/{job}.nc"
    seed: int

    @property
    def first(self) -> "CheckModelJob":
        """The job whose parameters every backend starts from."""
        setup = self.setup.model_copy(update={"backend": self.setup.model.backends[0]})
        return CheckModelJob(setup=setup, seed=self.seed)

    @property
    def needs(self) -> list[Job]:
        return [self.setup.data, *([self.first] if self.first != self else [])]


class CheckEstimatorJob(Job):
    rule, pattern = "check_estimator", "results/{experiment}/jobs/estimator/{backend}/{job}.txt"
    experiment: str
    estimator: str
    code: Code

    @property
    def name(self) -> str:
        return str(own_name(self.estimator))

    @property
    def estimators_code(self) -> dict[str, Code]:
        return {self.name: self.code}

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.experiment, "backend": self.code.backend, "job": self.digest}


def estimator_checks(
    setup: Setup, labels: Iterable[str], code: Mapping[str, Code] | None
) -> list[CheckEstimatorJob]:
    """One for each of the user's estimators among `labels`."""
    return [
        CheckEstimatorJob(experiment=setup.data.experiment, estimator=label, code=code[str(named)])
        for label in labels
        if code and (named := own_name(label))
    ]


def model_needs(setup: Setup, seed: int) -> list[Job]:
    """The jobs whose outputs it takes to open the model at that seed's start."""
    checked = setup.model.record.users_code
    return [setup.data, *([CheckModelJob(setup=setup, seed=seed)] if checked else [])]
