"""Writing the leaderboard's page, which is the suite's last job."""

from pathlib import Path

from snrbench.compare.suite.stored import stored_contents
from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.grid import default_device
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.collect_leaderboard import LeaderboardJob

BOARD = "leaderboard"  # the name of its page


class LeaderboardPageJob(Job):
    # With a wildcard, the rule can't claim the page of an experiment that has this name.
    rule, pattern = "render_leaderboard", "reports/{board}.html"
    board: LeaderboardJob

    @property
    def needs(self) -> list[Job]:
        return [self.board]

    @property
    def wildcards(self) -> dict[str, str]:
        return {"board": BOARD}

    @property
    def sources(self) -> list[Path]:
        return [self.board.output, self.output.with_suffix("") / self.board.output.name]

    def run(self) -> str:
        from snrbench.pipeline.running.pages import export
        from snrbench.report.leaderboard import leaderboard_page

        page = leaderboard_page(BOARD, self.board.read())
        return export(page, self.output, [self.board.output])


def suite_page(config: Config) -> LeaderboardPageJob:
    suite = config.suite
    usable = suite and suite.stored and suite.size == "small" and default_device(config) == "cpu"
    stored = stored_contents() if usable else None
    return LeaderboardPageJob(board=LeaderboardJob(config=config, stored=stored))
