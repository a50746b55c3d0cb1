"""Writing the report's index."""

from pathlib import Path

from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.render_page import page_of


class IndexJob(Job):
    rule, pattern = "render_index", "reports/index.html"
    datasets: dict[str, tuple[str, ...]]  # each experiment's
    sweeps: dict[str, dict[str, str]]  # each member's swept values

    @property
    def sources(self) -> list[Path]:
        return [*map(page_of, self.datasets)]

    def run(self) -> str:
        from snrbench.pipeline.running.pages import published
        from snrbench.report.pages import index_page

        return index_page(map(published, self.sources, self.datasets.values()), self.sweeps)
