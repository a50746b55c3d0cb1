"""A study's folder, run by Snakemake or in this process."""

import multiprocessing
import os
import re
import subprocess
import sys
from contextlib import chdir
from tempfile import NamedTemporaryFile

import yaml
from helpers import DATA, ROOT
from stored import run_study

from snrbench.pipeline.config.load import load_study

# Importing takes most of a short Snakemake call, so each call is forked from a process that has.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["snakemake.cli", "snrbench.pipeline.workflow.rules", "netCDF4", "xarray", "workspace"]
)


def _snakemake(words, folder, environment, console):
    from snakemake.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(console, os.O_WRONLY | os.O_APPEND), stream)
    main(words)


def snakemake(*words, folder=ROOT, succeeds=True):
    """Run Snakemake to its end in `folder`. Gives all that it printed."""
    with NamedTemporaryFile("r") as console:
        given = [*map(str, words)], folder, dict(os.environ), console.name
        process = _FORKS.Process(target=_snakemake, args=given)
        process.start()
        process.join()
        output = console.read()
    assert (process.exitcode == 0) == succeeds, output
    return output


class Workspace:
    """A working directory, and the config to run in it."""

    def __init__(self, path):
        self.path, self.config = path, yaml.safe_load((DATA / "tiny.yaml").read_text())

    def options(self):
        file = self.path / "my.yaml"
        file.write_text(yaml.safe_dump(self.config, sort_keys=False))
        return "--cores", "all", "--configfile", file, "--directory", self.path

    def start(self, *arguments):
        """Snakemake, in a process group of its own."""
        return subprocess.Popen(
            [sys.executable, "-m", "snakemake", *arguments, *self.options()],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def snakemake(self, *arguments, succeeds=True):
        """The folder's own workflow, if `snrbench init` wrote one there, or the checkout's."""
        folder = self.path if (self.path / "profiles").exists() else ROOT
        return snakemake(*arguments, *self.options(), folder=folder, succeeds=succeeds)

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
