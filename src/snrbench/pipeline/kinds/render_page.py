"""Writing an experiment's page, and the folder with its figures and the copies of its datasets."""

import json
from pathlib import Path

from snrbench.pipeline.config.fields import Undigested
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.kinds._experiment import ExperimentJob
from snrbench.pipeline.nominal import MB, WRITTEN_BYTES, Work
from snrbench.pipeline.sizes import Sizes
from snrbench.store.files import read_dataset


class PageJob(ExperimentJob, Undigested):
    rule, pattern = "render_page", "reports/{experiment}.html"
    undigested = ("sweep",)
    sweep: str | None = None  # to link to

    @property
    def needs(self) -> list[Job]:
        return list(dataset_jobs(self.config, self.grid.name).values())

    @property
    def sources(self) -> list[Path]:
        # The copies count too, since the page links to them and the index reads them.
        datasets, folder = super().sources, self.output.with_suffix("")
        return [*datasets, *(folder / dataset.name for dataset in datasets)]

    def work(self, sizes: Sizes) -> Work:
        return Work(starts=3 + self.disk(sizes) / WRITTEN_BYTES)

    def disk(self, sizes: Sizes) -> int:
        return 3 * MB + sizes.snr_bytes

    def run(self) -> str:
        from snrbench.pipeline.running.pages import export, results_of
        from snrbench.report.pages import experiment_page

        paths = [job.output for job in self.needs]
        datasets = {path.stem: read_dataset(path) for path in paths}
        results = results_of(self.grid.name, json.loads(self.config.to_json()), datasets)
        return export(experiment_page(results, self.sweep), self.output, paths)


def page_of(experiment: str) -> Path:
    return Path(PageJob.pattern.format(experiment=experiment))
