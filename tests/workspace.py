"""A study's folder, run by Snakemake or in this process."""

import re
import subprocess
import sys
from contextlib import chdir

import yaml
from helpers import DATA, ROOT
from stored import run_study

from snrbench.config.load import load_study


class Workspace:
    """A working directory, and the config to run in it."""

    def __init__(self, path):
        self.path = path
        self.config = yaml.safe_load((DATA / "tiny.yaml").read_text())

    def start(self, *arguments):
        """Snakemake, in a process group of its own."""
        file = self.path / "my.yaml"
        file.write_text(yaml.safe_dump(self.config, sort_keys=False))
        command = [sys.executable, "-m", "snakemake", *arguments, "--cores", "all"]
        return subprocess.Popen(
            [*command, "--configfile", file, "--directory", self.path],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def snakemake(self, *arguments, succeeds=True):
        with self.start(*arguments) as process:
            output, _ = process.communicate()
        assert (process.returncode == 0) == succeeds, output
        return output

    def run_here(self):
        """Run every job in this process, which has the frameworks loaded already."""
        with chdir(self.path):
            run_study(load_study(self.config))

    def pending(self):
        """How many jobs of each rule would run, but for those that only report."""
        table = self.snakemake("--dry-run").partition("Job stats:")[2].partition("\ntotal")[0]
        counts = {rule: int(n) for rule, n in re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)}
        return {
            r: n for r, n in counts.items() if r not in ("all", "check_agreement", "render_index")
        }
