"""Writing the page that compares a sweep's experiments."""

from pathlib import Path

from snrbench.pipeline.config.export import as_yaml, swept
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.render_page import page_of


class SweepPageJob(Job):
    rule, pattern = "render_sweep", "reports/{sweep}.html"
    name: str
    members: dict[str, str]  # each experiment's swept values
    datasets: tuple[str, ...]

    @property
    def wildcards(self) -> dict[str, str]:
        return {"sweep": self.name}

    @property
    def sources(self) -> list[Path]:
        return [*map(page_of, self.members)]

    def run(self) -> str:
        from snrbench.pipeline.running.pages import export, published, published_settings
        from snrbench.report.pages import sweep_page

        pages = {values: page_of(name) for name, values in self.members.items()}
        config = swept(self.name, {values: published_settings(p) for values, p in pages.items()})
        members = ((values, published(page, self.datasets)) for values, page in pages.items())
        return export(sweep_page(self.name, as_yaml(config), members), self.output)
