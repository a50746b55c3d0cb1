"""Checking a user's estimator and testing its twin, before any job computes with it."""

import json
from collections.abc import Iterable, Mapping

from snrbench.pipeline.config.own import Code
from snrbench.pipeline.job import Job
from snrbench.pipeline.runs import Setup
from snrbench.plugins.estimators import own_name


class CheckEstimatorJob(Job):
    rule, pattern = "check_estimator", "results/{experiment}/jobs/estimator/{backend}/{job}.txt"
    experiment: str
    estimator: str
    code: Code

    @property
    def estimators_code(self) -> dict[str, Code]:
        return {str(own_name(self.estimator)): self.code}

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.experiment, "backend": self.code.backend, "job": self.digest}

    def run(self) -> str:
        from snrbench.backends import load_backend
        from snrbench.measurement.twins import check_own_estimator, verdicts
        from snrbench.pipeline.running.loading import open_estimators

        backend = load_backend(self.code.backend, "cpu", "float64")
        (estimator,) = open_estimators(backend, [self.estimator], self.estimators_code)
        print(summary := check_own_estimator(backend, estimator))
        return json.dumps({"summary": summary, "refusal": verdicts(backend).get(estimator)}) + "\n"


def estimator_checks(
    setup: Setup, labels: Iterable[str], code: Mapping[str, Code] | None
) -> list[CheckEstimatorJob]:
    """One for each of the user's estimators among `labels`."""
    return [
        CheckEstimatorJob(experiment=setup.data.experiment, estimator=label, code=code[str(named)])
        for label in labels
        if code and (named := own_name(label))
    ]
