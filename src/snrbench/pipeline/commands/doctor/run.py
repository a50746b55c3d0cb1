"""From a profile and a config to the doctor's jobs, and from their findings to its report."""

import shutil
import socket
import subprocess
import sys
import textwrap
from collections.abc import Sequence
from contextlib import chdir, suppress
from pathlib import Path

from filelock import FileLock
from snakemake.cli import parse_args

from snrbench.core.errors import UserError
from snrbench.pipeline.commands.doctor import files
from snrbench.pipeline.commands.doctor.files import Finding, Kind, Orders
from snrbench.pipeline.commands.estimate import plan_study
from snrbench.pipeline.grid import default_device
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.running.attempts import lock_directory
from snrbench.pipeline.workflow.conda import environment

_OPTIONS = (
    *("--snakefile", str(Path(__file__).with_name("Snakefile"))),
    *("--retries", "0", "--keep-going", "--nolock", "--rerun-incomplete", "--scheduler", "greedy"),
    *("--seconds-between-status-checks", "3", "--slurm-init-seconds-before-status-checks", "2"),
)
_VERDICTS = {True: "works", False: "FAILS", None: "unchecked"}


def doctor(
    profile: str,
    configfiles: Sequence[Path],
    overrides: Sequence[str],
    directory: Path | None,
    minutes: float,
) -> tuple[str, bool]:
    """The report, and whether all works."""
    if not 0 < minutes <= 10**6:
        raise UserError(f"--minutes is {minutes:g}. Give a time to wait, such as 15")
    here, words = Path.cwd(), [f"--profile={profile}"]
    # A profile may set these three too, and the command line replaces what it sets.
    _, asked = parse_args(words)
    folder = Path(directory or asked.directory or ".").resolve()
    configfiles = configfiles or [Path(file) for file in asked.configfile or []]
    with chdir(here):  # planning moves into the study's folder
        planned = plan_study(configfiles, overrides or asked.config or [], folder)
        orders = orders_for(planned, here, minutes)
        with lock_directory():
            shutil.rmtree(files.FOLDER, ignore_errors=True)
            files.FOLDER.mkdir(parents=True)
            files.write_orders(orders)
            with FileLock(files.HELD_LOCK):
                interrupted = _submit(orders, [*words, f"--directory={folder}"], here)
        return report(orders, interrupted)


def orders_for(planned: Plan, study: Path, minutes: float) -> Orders:
    config = planned.study.config
    backends = {one: None for grid in planned.grids.values() for one in grid.config.backends}
    devices = {False: "cuda" if config.device == "cuda" and not config.gpu else "cpu"}
    if config.gpu:
        devices[True] = default_device(config)
    kinds = [
        Kind(one, gpu, device, environment(one, device, study))
        for gpu, device in devices.items()
        for one in backends
    ]
    asked = {"gpu_model": config.cluster.gpu_type, "slurm_partition": config.cluster.gpu_partition}
    resources = {name: value for name, value in asked.items() if value}
    named = {kind.name: kind for kind in kinds}
    return Orders(named, config.dtype, resources, minutes, socket.gethostname())


def _submit(orders: Orders, words: list[str], start_in: Path) -> bool:
    """Run the jobs to their end. Gives whether the user interrupted them."""
    print(
        f"Submitting {', '.join(orders.kinds)}, and waiting up to {orders.minutes:g} minutes…",
        file=sys.stderr,
    )
    with files.CONSOLE.open("w") as console:
        command = [sys.executable, "-m", "snakemake", *words, *_OPTIONS]
        process = subprocess.Popen(command, cwd=start_in, stdout=console, stderr=console)
    with suppress(KeyboardInterrupt):
        process.wait()
        return False
    process.wait()  # Ctrl-C has reached Snakemake too, which cancels the jobs
    return True


def report(orders: Orders, interrupted: bool = False) -> tuple[str, bool]:
    lines, failures = [], 0
    for kind in orders.kinds.values():
        lines.append(f"A job for {kind.backend} that asks for {'a' if kind.gpu else 'no'} GPU")
        for check, (works, text) in _findings(kind, orders, interrupted).items():
            lines.append(f"  {check:<7}{_VERDICTS[works]:<10}{text}")
            failures += works is False
    lines.append("")
    if not any(kind.gpu for kind in orders.kinds.values()):
        lines.append("This study asks for no GPU. To check one, add --config gpu=true.")
    if failures:
        lines.append(f"Checks that fail: {failures}. Snakemake's log is {files.CONSOLE.resolve()}")
    else:
        lines.append("No check fails.")
    return "\n".join(lines), not failures


def _findings(kind: Kind, orders: Orders, interrupted: bool) -> dict[str, Finding]:
    for suffix in ("json", "failure.json"):
        if found := files.read_findings(kind.file(suffix)):
            return found
    if interrupted:
        text = "The job had not started at Ctrl-C"
    elif files.TIMED_OUT.exists():
        text = (
            f"The job didn't start in {orders.minutes:g} minutes, and was cancelled. The queue may "
            "be busy, closed or down. To wait longer, raise --minutes"
        )
    else:
        last = files.CONSOLE.read_text(errors="replace").strip().splitlines()[-8:]
        text = "Snakemake didn't run the job:\n" + textwrap.indent("\n".join(last), "    ")
    return {"queue": Finding(False, text)}
