"""Failing if the backends disagree. This job is last, so the results and the report are kept."""

from pathlib import Path

from snrbench.core.errors import UserError
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.compare_backends import CompareJob
from snrbench.pipeline.kinds.render_index import IndexJob
from snrbench.store.files import read_dataset


class VerdictJob(Job):
    rule, pattern = "check_agreement", "results/.backends-agree"
    experiments: tuple[str, ...]  # those that were cross-checked

    @property
    def sources(self) -> list[Path]:
        return [Path(CompareJob.pattern.format(experiment=name)) for name in self.experiments]

    def run(self) -> str:
        from snrbench.measurement.crosscheck.compare import disagreements

        datasets = zip(self.experiments, map(read_dataset, self.sources), strict=True)
        lines = [
            f"  {name} (model {crosscheck.attrs['model']}), estimator {found.estimator}, "
            f"{found.check}: {', '.join(found.parameters)}"
            for name, crosscheck in datasets
            for found in disagreements(crosscheck)
        ]
        if lines:
            heading = f"the backends disagree. The results are kept; see {IndexJob.pattern}"
            raise UserError("\n".join([heading, *lines]))
        return "".join(f"{name}\n" for name in self.experiments)
